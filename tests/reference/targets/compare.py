"""Compares our verdict with the real vLLM and the real converter: compare.py BINARY ZOO FIXTURES [REGEX].

A folder that fails there must get an error, or have its fit for the target reported as not checked. A folder that works
there must get no error that it does not get without the target. Each repair must work there too.
"""

import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import oracles
import tiny_models
import tiny_tokenizers
from damage import CHANGES, edit_json
from experiments import FILLERS, TABLES, Save
from forked import map_forked
from table import read_records
from tiny_saves import with_text_settings
from vllm_table import adaptable_modules, save_adapter

BINARY, ZOO, FIXTURES = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
TARGETS = ("vllm", "llama.cpp")
CHANGES_PER_CLASS = 4
RECORDS = {target: read_records(TABLES / f"{target}.txt") for target in TARGETS}


def report_of(folder, *flags):
    done = subprocess.run([BINARY, "check", folder, "--format", "json", *flags], capture_output=True, check=False)
    return json.loads(done.stdout) if done.returncode < 2 else None


def errors_in(report, severities=("error",)):
    return [one["message"] for one in report["findings"] if one["severity"] in severities]


def judged(label, target, folder, failure, *flags):
    """A verdict on our report, and a line about it."""
    report = report_of(folder, "--target", target, *flags)
    if report is None:
        return target, "refused the flag", ""
    # A warning that names the flag to pass is enough for what fails only by default.
    errors = errors_in(report) + [one["message"] for one in report["findings"] if one["help"].startswith("serve with")]
    gaps = [one["why"] for one in report["checkpoints"][0]["unchecked"] if one["what"] == "targets"]
    # Nearly every folder has the gap that --run closes. It excuses only a token that a tiny tokenizer lacks.
    gaps = [why for why in gaps if "pre-tokenizer" not in why or re.match(r"KeyError: '[<\[]", failure)]
    if failure:
        verdict = "fails in both" if errors else "fails, not checked" if gaps else "MISSED"
    else:
        is_own = set(errors) - set(errors_in(report_of(folder, *flags), ("error", "warning")))
        verdict = "FALSE ALARM" if is_own else "works, not checked" if gaps else "works in both"
    return target, verdict, f"{label}: {failure or errors}"


def published(target, name, folder):
    """A copy of the plain save, with the fields and files that a published model has."""
    shutil.copytree(ZOO / "5.27" / name / "plain", folder)
    rows = [row.split("\t") for row in RECORDS[target].get(f"class {name}", [])]
    fields = {row[1]: (FILLERS | {"topk_method": "noaux_tc"}).get(row[1]) for row in rows if row[0] == "needs"}
    fields |= {row[1]: 0 for row in rows if row[0] == "counts"}
    edit_json(
        folder / "config.json",
        lambda config: with_text_settings(config, {k: v for k, v in fields.items() if v is not None}),
    )
    if ["needs-processor"] in rows:
        edit_json(folder / "preprocessor_config.json", lambda _: {"image_processor_type": "CLIPImageProcessor"})
    if target == "llama.cpp":
        tiny_tokenizers.save("sentencepiece", folder)
    return folder


def failure_in(target, folder, needed=()):
    """`needed` are the tensors that the converter made of the sound folder, which lies beside a changed one."""
    sound = folder.with_name("sound")
    if target == "vllm":
        return oracles.in_vllm(folder, sound if sound.exists() else None)
    return oracles.in_converter(folder, needed)[0]


def with_repair(label, target, folder, needed=()):
    failure = failure_in(target, folder, needed)
    yield judged(label, target, folder, failure)
    copy = shutil.copytree(folder, folder.with_name(f"{folder.name} repaired"))
    report = report_of(copy, "--target", target, "--fix", "--unsafe-fixes") if failure else None
    if report and report["checkpoints"][0]["verdict"] == "repaired":
        _, verdict, line = judged(f"{label}, repaired", target, copy, failure_in(target, copy, needed))
        yield target, f"repair: {verdict}", line


def of_adapters(name, base, chance):
    try:
        modules = adaptable_modules([Save.read(ZOO / "5.27" / name / "plain")])
    except KeyError:  # vLLM has put its own config class in the place of transformers'
        return
    for place, module in enumerate(chance.sample(sorted(modules), 2)):
        (adapter := base.with_name(f"adapter {place}")).mkdir()
        save_adapter(adapter, module, *modules[module])
        edit_json(adapter / "adapter_config.json", lambda config: config | {"peft_type": "LORA"})
        failure = oracles.with_adapter(base, adapter, 1)
        target, verdict, line = judged(f"{name} with a LoRA on {module}", "vllm", adapter, failure, "--base", base)
        yield target, f"adapter: {verdict}", line


def of_class(job):
    target, name = job
    chance = random.Random(f"{target} {name}")
    with tempfile.TemporaryDirectory() as scratch:
        sound = published(target, name, Path(scratch, "sound"))
        failure, needed = (oracles.in_vllm(sound), ()) if target == "vllm" else oracles.in_converter(sound)
        results = [judged(name, target, sound, failure)]
        if failure:
            return results
        needed = [one for one in needed if one != "output.weight"]
        labels = iter(chance.sample(sorted(CHANGES), len(CHANGES)))
        for _ in range(CHANGES_PER_CLASS):
            for label in labels:
                folder = shutil.copytree(sound, Path(scratch, label))
                if CHANGES[label](folder, ZOO / "5.27" / name):
                    results += with_repair(f"{name}, {label}", target, folder, needed)
                    break
        return results + (list(of_adapters(name, sound, chance)) if target == "vllm" else [])


def of_fixture(job):
    target, path = job
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(path, Path(scratch, "model"), symlinks=True)
        if not any(folder.glob("tokenizer*")):  # or most would fail for that alone
            config = json.loads((folder / "config.json").read_bytes())
            tiny_tokenizers.save("byte-fallback", folder, config.get("vocab_size"))
        failure = map_forked(lambda _: failure_in(target, folder), [path])[path]
        label = str(path.parent.relative_to(FIXTURES))
        _, verdict, line = judged(label, target, folder, "it crashes" if failure is None else failure)
        return [(target, f"fixture: {verdict}", line)]


def is_plain_model(path):
    """Fixtures with pickles that run code are not handed to a loader."""
    try:
        return "code-in" not in str(path) and isinstance(json.loads((path / "config.json").read_text()), dict)
    except (OSError, ValueError):
        return False


def main():
    tiny_models.quieten()
    only = sys.argv[4] if len(sys.argv) > 4 else ""
    names = sorted(path.parts[-2] for path in ZOO.glob("5.27/*/plain"))
    jobs = [(target, name) for target in TARGETS for name in names if re.search(only, f"{target} {name}")]
    results = map_forked(of_class, jobs)
    classes = Counter(job[0] for job, found in results.items() if found and len(found) > 1)
    folders = filter(is_plain_model, sorted(FIXTURES.glob("*/*/model")))
    jobs = [(target, path) for path in folders for target in TARGETS if re.search(only, f"{target} {path}")]
    results |= map_forked(of_fixture, jobs)
    verdicts = [one for job, found in results.items() for one in found or [(job[0], "CRASHED", job[1])]]
    wrong = [one for one in verdicts if re.search("[A-Z]", one[1])]
    for one in wrong:
        print(*one)
    for target in TARGETS:
        counts = Counter(verdict for own, verdict, _ in verdicts if own == target)
        print(f"{target}: {classes[target]} classes work and were damaged")
        print(*(f"  {count} {verdict}" for verdict, count in sorted(counts.items())), sep="\n")
    sys.exit(bool(wrong) or (not only and min(classes[target] for target in TARGETS) < 60))


if __name__ == "__main__":
    main()

"""Checks the models in models.txt as they were published, and repairs the faults of faults.py in copies of some.

A published model must get no error, and no warning that the real library does not bear out.
One that cannot be downloaded is reported as skipped.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import huggingface_hub
import tokenizers
import torch
import transformers
from faults import FAULTS
from subjects import SUBJECTS

SMALLEST = [
    "timm/resnet18.a1_in1k",
    "facebook/dinov2-small",
    "sentence-transformers/all-MiniLM-L6-v2",
    "Xenova/all-MiniLM-L6-v2",
    "openai/whisper-tiny",
]


def check(binary, folder, *flags):
    done = subprocess.run([binary, "check", folder, "--format", "json", *flags], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    return report["checkpoints"][0]["verdict"], [one for one in report["findings"] if one["severity"] != "note"]


def is_borne_out(finding, folder):
    """SmolLM2 names GPT-2's class over a pipeline of its own. The warning quotes a text that shows the difference."""
    quoted = re.match(r'The file cuts (".*?") into', "".join(finding["details"]))
    if finding["severity"] != "warning" or not quoted:
        return False
    text = json.loads(quoted[1])
    as_filed = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    as_loaded = transformers.AutoTokenizer.from_pretrained(folder)
    return as_filed.encode(text).ids != as_loaded(text)["input_ids"]


def require_no_alarm(binary, folder, *flags):
    alarms = [finding for finding in check(binary, folder, *flags)[1] if not is_borne_out(finding, folder)]
    assert not alarms, f"{alarms[0]['severity']}[{alarms[0]['rule']}]: {alarms[0]['message']}"


def require_repair(binary, published, subject, fault, wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(published, Path(scratch, "model"), ignore=shutil.ignore_patterns("model.safetensors"))
        rule = fault(subject.load_weights(published), folder)
        _, findings = check(binary, folder)
        assert rule in [finding["rule"] for finding in findings], f"{rule} is not reported"
        verdict, _ = check(binary, folder, "--fix")
        assert verdict == "repaired", f"--fix ends as {verdict}"
        assert not list(folder.glob("pytorch_model*")), "a pickle is left"
        require_no_alarm(binary, folder, "--deep")
        assert torch.equal(subject.output(folder), wanted), "the outputs differ"


def attempt(tally, kind, label, test, *arguments):
    try:
        test(*arguments)
    except AssertionError as error:
        print(f"FAILED {label}: {error}", flush=True)
        tally["failed"] += 1
    else:
        tally[kind] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--smallest", action="store_true", help="only five models, of 480 MB in all")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    names = SMALLEST if options.smallest else Path(__file__).with_name("models.txt").read_text().split()
    tally = Counter()
    for name in names:
        try:
            published = Path(huggingface_hub.snapshot_download(name))
        except Exception as error:  # The client has no one class for a network that is not there.
            print(f"SKIPPED {name}: it could not be downloaded ({type(error).__name__})", flush=True)
            tally["skipped"] += 1
            continue
        for flags in ([], ["--deep"]):
            attempt(tally, "checks", " ".join([name, *flags]), require_no_alarm, options.binary, published, *flags)
        if subject := SUBJECTS.get(name):
            wanted = subject.output(published)
            for fault in FAULTS:
                label = f"{name}, {fault.__name__}"
                attempt(tally, "repairs", label, require_repair, options.binary, published, subject, fault, wanted)
    print(
        f"{len(names) - tally['skipped']} models: {tally['checks']} checks and {tally['repairs']} repairs passed, "
        f"{tally['failed']} failed. {tally['skipped']} of {len(names)} models were skipped."
    )
    return 0 if tally["checks"] and tally["repairs"] and not tally["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())

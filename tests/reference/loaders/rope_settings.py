"""Saves unusual RoPE settings with transformers 5, repairs each folder for an older release, and compares the results.

    rope_settings.py BINARY PYTHON_WITH_4.57 [PYTHON_WITH_4.39]    with tools/tables in PYTHONPATH

A folder that passes must compute in the older release what it did in 5, and one that is refused must not. The cases
are those below, and three settings for each model type that rope.json says was tried.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from rope_fields import MORE_SCALING, SECTIONS, TABLE
from tiny_models import agree, build, config_classes, model_class, quieten, result_of, tiny_settings
from verdicts import Tally, attempt

TARGETS = {"4.57": "transformers4", "4.39": "transformers4.39"}
LINEAR = {"rope_type": "linear", "factor": 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.2] * 8, "long_factor": [5.0] * 8}
LONGROPE |= {"original_max_position_embeddings": 16}


def plain(theta, **more):
    return {"rope_type": "default", "rope_theta": theta} | more


# The model type, its parameters, and the releases for which they have a fix.
CASES = [
    ("llama", plain(5e5), "4.57 4.39"),
    ("llama", plain(5e5) | LINEAR, "4.57 4.39"),
    ("llama", plain(50.0) | {"rope_type": "dynamic", "factor": 2.0}, "4.57 4.39"),
    ("llama", plain(5e5) | LLAMA3, "4.57"),
    ("llama", plain(1e4) | LONGROPE, "4.57"),
    ("llama", plain(1e4) | LONGROPE | {"factor": 2.0}, "4.57"),
    ("llama", plain(1e4) | LONGROPE | {"factor": 9.0}, ""),
    ("mixtral", plain(1e4), "4.57 4.39"),
    ("mixtral", plain(1e6) | LINEAR, "4.57"),
    ("nemotron", plain(1e4, partial_rotary_factor=0.5) | YARN, ""),
    ("nemotron", plain(50.0, partial_rotary_factor=0.25), "4.57"),
    ("qwen3", plain(1e6) | YARN, "4.57"),
    ("gpt_oss", plain(1e4), "4.57"),
    ("phi", plain(1e4, partial_rotary_factor=0.25), "4.57 4.39"),
    ("olmo2", plain(5e5) | LINEAR, "4.57"),
    ("olmo2", plain(5e5) | YARN, ""),
    ("phi3", plain(1e4) | LONGROPE, "4.57"),
    ("gpt_neox", plain(2e4, partial_rotary_factor=0.5) | LINEAR, "4.57 4.39"),
    ("gemma3_text", {"full_attention": plain(2e6) | LINEAR, "sliding_attention": plain(30.0)}, "4.57"),
    ("gemma3_text", {"full_attention": plain(1e6), "sliding_attention": plain(1e4) | LINEAR}, ""),
    ("olmo3", {"full_attention": plain(5e5) | YARN, "sliding_attention": plain(5e5)}, "4.57"),
    ("modernbert", {"full_attention": plain(20.0), "sliding_attention": plain(30.0)}, "4.57"),
]


def swept_cases(model_type, config_class):
    usual = config_class.from_dict(tiny_settings(config_class)).rope_parameters
    kept = {key: value for key, value in usual.get("full_attention", usual).items() if key == "partial_rotary_factor"}
    if model_type in SECTIONS:
        kept["mrope_section"] = [int(8 * kept.get("partial_rotary_factor", 1)) - 2, 1, 1]
    scaling = MORE_SCALING.get(model_type, {})
    for change in (LINEAR | scaling, YARN | scaling, {"partial_rotary_factor": 0.25}):
        main = plain(50.0, **kept) | change
        yield {"full_attention": main, "sliding_attention": plain(50.0)} if "full_attention" in usual else main


def result_in(folder, classes):
    """None if the folder does not load or run."""

    def run():
        config_class = classes[json.loads((folder / "config.json").read_text())["model_type"]]
        return result_of(model_class(config_class).from_pretrained(folder, attn_implementation="eager"))

    result = attempt(run)
    return None if isinstance(result, Exception) else result


def save(config_class, parameters, folder):
    """Returns what the model computes, or None for settings that transformers 5 does not take either."""

    def run():
        model = build(config_class, tiny_settings(config_class) | {"rope_parameters": parameters})
        model.save_pretrained(folder)
        return result_of(model)

    result = attempt(run)
    return None if isinstance(result, Exception) else result


def try_release(binary, python, release, tally):
    classes, table = config_classes(), json.loads(TABLE.read_text())[release]
    cases = [(name, parameters, release in fixed) for name, parameters, fixed in CASES if name in table]
    tried = [name for name, fields in table.items() if "obeys" in fields]
    cases += [(name, parameters, None) for name in tried for parameters in swept_cases(name, classes[name])]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(cases))]
        wanted = [save(classes[case[0]], case[1], folder) for case, folder in zip(cases, folders, strict=True)]
        flags = ["--fix", "--target", TARGETS[release]]
        passed = [
            subprocess.run([binary, "check", one, *flags], capture_output=True).returncode == 0 for one in folders
        ]
        subprocess.run([python, __file__, scratch], check=True)
        older = torch.load(Path(scratch, "results.pt"))
        for case, folder, right, passes in zip(cases, folders, wanted, passed, strict=True):
            if right is None and case[2] is None:
                continue
            faults = {
                "passes, and is wrong": passes and not agree(older.get(folder.name), right),
                "is refused, and is right": not passes and agree(older.get(folder.name), right),
                "changes in 5": passes and not agree(result_in(folder, classes), right),
                f"{'passes' if passes else 'is refused'} against the list": case[2] not in (None, passes),
            }
            found = [fault for fault, holds in faults.items() if holds]
            tally.expect(not found, f"in {release}, {case[:2]} {' and '.join(found)}")


def main():
    quieten()
    if len(sys.argv) == 2:
        classes, scratch = config_classes(), Path(sys.argv[1])
        torch.save({folder.name: result_in(folder, classes) for folder in scratch.iterdir()}, scratch / "results.pt")
        return 0
    tally = Tally(f"RoPE settings of transformers {transformers.__version__} in older releases")
    for release, python in zip(TARGETS, sys.argv[2:], strict=False):
        try_release(sys.argv[1], python, release, tally)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

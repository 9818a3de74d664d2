"""Loads the tiny saves of the other releases with the installed transformers: cross_loads.py ZOO BINARY.

What happened to each save goes into ZOO/loaded-by-RELEASE.json, which is kept for a later run. The program then checks
each save for this version, and repairs it. What is left goes into ZOO/left-for-RELEASE.json. Fails on a false alarm.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import tiny_models
import torch
import transformers
from forked import map_forked, reason_of
from globs import pattern_of
from safetensors.torch import load_file
from tiny_saves import result_of

RELEASE = ".".join(transformers.__version__.split(".")[:2])
TOLERANCE = 0.005  # the versions have other default kernels for attention
TROUBLES = ("raises", "makes-up", "differs")


def outcome_of(folder: Path) -> list[str]:
    """A word, and then its details."""
    config = json.loads((folder / "config.json").read_text())
    if not hasattr(transformers, config["architectures"][0]):
        return ["absent"]
    try:
        transformers.AutoConfig.from_pretrained(folder)
        model_class = getattr(transformers, config["architectures"][0])
        model, info = model_class.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    except Exception as error:
        return ["raises", reason_of(error).replace(str(folder), "FOLDER")]
    if info["missing_keys"]:
        return ["makes-up", *sorted(set(map(pattern_of, info["missing_keys"])))]
    if not folder.with_suffix(".result").exists():
        return ["loads"]
    wanted = load_file(folder.with_suffix(".result"))["result"]
    with contextlib.suppress(Exception):
        found = result_of(model)
        if not wanted.isfinite().all():
            return ["loads"]
        distance = float((found - wanted).norm() / wanted.norm())
        return ["same"] if distance < TOLERANCE else ["differs", f"{distance:.3f}"]
    return ["loads"]


def has_errors(binary: str, folder: Path, *flags: str) -> bool:
    """By the rules that need no differential."""
    command = [
        binary,
        "check",
        str(folder),
        "--target",
        f"transformers{RELEASE[0]}",
        "--ignore",
        "unsupported-by-target",
    ]
    return subprocess.run([*command, *flags], capture_output=True, check=False).returncode != 0


def left_after_repair(binary: str, folder: Path, outcome: list[str]) -> list[str]:
    is_trouble = outcome[0] in TROUBLES
    if outcome[0] in ("absent", "unknown") or not has_errors(binary, folder):
        return outcome
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, folder.name)))
        for result in folder.parent.glob(f"{folder.name}.result"):
            shutil.copy(result, scratch)
        if has_errors(binary, copy, "--fix", "--unsafe-fixes"):
            return ["reported"] if is_trouble or outcome[0] == "loads" or RELEASE == "5.17" else ["false-alarm"]
        return outcome_of(copy)


def for_each_class(saves: list[str], function: Callable[[str], list[str]]) -> dict[str, list[str]]:
    by_class: dict[str, list[str]] = {}
    for save in saves:
        by_class.setdefault(save.split("/")[1], []).append(save)
    results = map_forked(lambda name: {save: function(save) for save in by_class[name]}, by_class)
    return {save: (results[name] or {}).get(save, ["unknown"]) for name in by_class for save in by_class[name]}


def main() -> None:
    tiny_models.quieten()
    zoo, binary = Path(sys.argv[1]), sys.argv[2]
    record = zoo / f"loaded-by-{RELEASE}.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    saves = [str(path.parent.relative_to(zoo)) for path in sorted(zoo.glob("*/*/*/config.json"))]
    saves = [save for save in saves if not save.startswith(RELEASE)]
    known |= for_each_class([save for save in saves if save not in known], lambda save: outcome_of(zoo / save))
    record.write_text(json.dumps(known, indent=0))
    left = for_each_class(
        [save for save in saves if save in known], lambda save: left_after_repair(binary, zoo / save, known[save])
    )
    (zoo / f"left-for-{RELEASE}.json").write_text(json.dumps(left, indent=0))
    print(f"transformers {RELEASE}: as saved {dict(Counter(known[save][0] for save in left))}")
    print(f"after the repairs {dict(Counter(outcome[0] for outcome in left.values()))}")
    if alarms := [save for save, outcome in left.items() if outcome == ["false-alarm"]]:
        sys.exit(f"false alarms: {' '.join(alarms)}")


if __name__ == "__main__":
    main()

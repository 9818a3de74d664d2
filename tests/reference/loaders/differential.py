#!/usr/bin/env python3
"""Compare ckpt-doctor's verdicts on generated files with those of safetensors and torch.

A safetensors file must be called sound exactly when the library opens it. A torch file must be reported as refused
exactly when torch.load(weights_only=True) refuses one of its opcodes or globals.
"""

import argparse
import json
import pickle
import random
import re
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import torch
from odd_pickles import TABLES, torch_files
from odd_safetensors import safetensors_files

Finding = dict[str, Any]
UNSOUND = {"malformed-file", "truncated-file", "trailing-bytes", "unreadable-file", "lfs-pointer"}
REFUSED = {"unsupported-pickle-opcode", "unsupported-pickle-global"}


def library_opens(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except safetensors.SafetensorError:
        return False


def torch_loads(path: Path) -> bool:
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        return False
    return True


def installed_loader() -> str:
    """The name, in reports, of the transformers that goes with this torch."""
    unpickler = "torch-" + ".".join(torch.__version__.split(".")[:2])
    for loader in json.loads((TABLES / "loaders.json").read_text()):
        if loader["unpickler"] == unpickler and loader.get("default"):
            return loader["name"]
    sys.exit(f"no default loader is described as using {unpickler}")


def disagreements(
    binary: Path, name: str, files: list[bytes], reference: Callable[[Path], bool], objects: Callable[[Finding], bool]
) -> int:
    with tempfile.TemporaryDirectory() as root:
        paths = [Path(root, f"case{number}", name) for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.parent.mkdir()
            path.write_bytes(content)
        run = subprocess.run([binary, "check", root, "--format", "json"], capture_output=True, check=False)
        if run.returncode not in (0, 1):
            sys.exit(f"ckpt-doctor exited with {run.returncode}: {run.stderr.decode()}")
        objections = defaultdict(list)
        for finding in filter(objects, json.loads(run.stdout)["findings"]):
            objections[Path(finding["checkpoint"])].append(finding["message"])
        failed = accepted = 0
        for path, content in zip(paths, files, strict=True):
            is_accepted = reference(path)
            accepted += is_accepted
            if is_accepted == bool(objections[path.parent]):
                failed += 1
                verdict = f"accepted, but {objections[path.parent]}" if is_accepted else "refused, but not reported"
                print(f"{path.parent.name}/{name}: {verdict}: {content[:600]!r}")
    print(f"{name}: the reference accepts {accepted} of {len(files)}")
    if not len(files) / 5 < accepted < len(files) * 4 / 5:
        sys.exit("the cases are too one-sided to show agreement")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the ckpt-doctor to test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=4000, help="safetensors files; a tenth as many random pickles")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, loader = random.Random(options.seed), installed_loader()

    def is_refusal(finding: Finding) -> bool:
        names_loader = re.search(rf"{loader}(?!\.\d)", " ".join(finding["details"])) is not None
        return finding["rule"] in UNSOUND or (finding["rule"] in REFUSED and names_loader)

    print(f"safetensors {safetensors.__version__}, torch {torch.__version__}")
    headers, pickles = list(safetensors_files(rng, options.count)), list(torch_files(rng, options.count // 10))
    failed = disagreements(options.binary, "model.safetensors", headers, library_opens, is_refusal)
    failed += disagreements(options.binary, "pytorch_model.bin", pickles, torch_loads, is_refusal)
    print(f"{len(headers) + len(pickles) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

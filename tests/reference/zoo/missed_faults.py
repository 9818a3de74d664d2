#!/usr/bin/env python3
"""Damages a copy of every folder of some zoos in two ways, and counts the copies whose error names the damage."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path

from header import Shapes, read_header, write_header

LEAST_PERCENT_CAUGHT = 95


def one_matrix_of_each_layer(shapes: Shapes, seed: str) -> set[str]:
    """With all layers damaged alike, only the table can tell."""
    families = defaultdict(set)
    for name, shape in sorted(shapes.items()):
        if len(shape) >= 2 and 1 not in shape[:2]:
            families[re.sub(r"\b\d+\b", "#", name)].add(name)
    return list(families.values())[zlib.crc32(seed.encode()) % len(families)]


def names_in_errors(binary: str, original: Path, shapes: Shapes) -> set[str]:
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, "config.json").write_bytes(original.with_name("config.json").read_bytes())
        write_header(Path(copy, original.name), shapes)
        run = subprocess.run([binary, "check", copy, "--format", "json"], capture_output=True, timeout=60, check=False)
    errors = [finding for finding in json.loads(run.stdout)["findings"] if finding["severity"] == "error"]
    return {name for error in errors for name in error["tensors"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("zoos", nargs="+", type=Path)
    arguments = parser.parse_args()
    files = sorted(file for zoo in arguments.zoos for file in zoo.rglob("*model.safetensors"))
    caught = Counter(dropped=0, short=0)
    for file in files:
        shapes = read_header(file)
        chosen = one_matrix_of_each_layer(shapes, file.parent.name)
        copies = {
            "dropped": {name: shape for name, shape in shapes.items() if name not in chosen},
            "short": shapes | {name: [shapes[name][0] - 1, *shapes[name][1:]] for name in chosen},
        }
        for damage, copy in copies.items():
            if names_in_errors(arguments.binary, file, copy) & chosen:
                caught[damage] += 1
            else:
                print(f"{file.parent}: no error names the {damage} {min(chosen)}")
    print(f"{len(files)} checkpoints: {caught['dropped']} dropped and {caught['short']} short matrices caught")
    return 0 if files and 100 * min(caught.values()) >= LEAST_PERCENT_CAUGHT * len(files) else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Checks every folder of some zoos as it is, without reading its weights, and fails on any error."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("zoos", nargs="+", type=Path)
    arguments = parser.parse_args()
    folders = sorted(found.parent for zoo in arguments.zoos for found in zoo.rglob("*model.safetensors"))
    counts: Counter[str] = Counter()
    for folder in folders:
        command = [arguments.binary, "check", folder, "--format", "json"]
        report = json.loads(subprocess.run(command, capture_output=True, timeout=60, check=False).stdout)
        alarms = {finding["severity"] for finding in report["findings"]} & {"error", "warning"}
        gaps = [gap["why"] for gap in report["checkpoints"][0]["unchecked"] if gap["what"] == "architecture"]
        alarms |= {"partly compared" if why.startswith("the expected shape") else "undecided" for why in gaps}
        counts.update(alarms)
        if alarms:
            print(f"{folder}: {', '.join(sorted(alarms))}")
    print(
        f"{len(folders)} checkpoints: {counts['error']} false errors, {counts['warning']} false warnings, "
        f"{counts['undecided']} undecided, {counts['partly compared']} partly compared"
    )
    return 0 if folders and not counts["error"] else 1


if __name__ == "__main__":
    sys.exit(main())

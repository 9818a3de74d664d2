#!/usr/bin/env python3
"""Shows each fault of the fixtures in text/ in the installed transformers, and confirms each repair by behaviour.

A repaired folder must give the ids, the prompt, the logits and the end of generation that were recorded from the
sound model, whichever version recorded them.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import transformers
from behaviour import RECORD, differences, observe
from load_repairs import describe, quieten, read_json, repair

VERSION = int(transformers.__version__.split(".")[0])


def trouble_in(folder, wanted):
    try:
        found = observe(folder)
    except Exception as error:  # Whatever a loader raises is this folder's result.
        return describe(error)
    return ", ".join(f"{key} is {found[key]}" for key in differences(found, wanted)) if wanted else ""


def failure_of(binary, case, labels):
    wanted = read_json(case / "want" / RECORD) if (case / "want").exists() else None
    trouble = trouble_in(case / "model", wanted)
    if bool(trouble) != (VERSION in labels["shows_in"]):
        return f"against shows_in, {trouble or 'nothing is wrong'}"
    if wanted is None:
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(case / "model", Path(scratch, "model"))
        repair(binary, folder, labels)
        trouble = trouble_in(folder, wanted)
    return trouble and f"after the repair, {trouble}"


def main():
    binary, fixtures = map(Path, sys.argv[1:])
    quieten()
    cases = {path.parent: read_json(path) for path in sorted(fixtures.glob("text/*/case.json"))}
    results = {case.name: failure_of(binary, case, labels) for case, labels in cases.items() if "shows_in" in labels}
    failed = {name: failure for name, failure in results.items() if failure}
    for name, failure in failed.items():
        print(f"failed {name}: {failure}")
    print(f"behaviour in transformers {VERSION}: {len(results) - len(failed)} passed, {len(failed)} failed")
    return 0 if results and not failed else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Saves a folder with each of many libraries. None may get a false alarm, and each must work the same after any fix.

Usage: foreign_folders.py BINARY [SAVER...]

Without names it runs the savers of foreign_savers.py whose libraries are installed, and lists the others.
"""

import inspect
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import foreign_savers
import torch
import transformers
from verdicts import Tally, attempt, findings


def try_out(binary, saver, folder, tally):
    use = saver(folder)
    wanted = torch.as_tensor(use())
    done = subprocess.run([binary, "check", folder], capture_output=True, text=True, check=False)
    if "nothing to check" in done.stderr:
        return tally.expect(saver is foreign_savers.spacy, f"{saver.__name__} is taken for no model")
    # That weights are a pickle is as true of these folders as of any.
    alarms = [one["message"] for one in findings(binary, folder) if one["rule"] != "pickle-weights"]
    tally.expect(not alarms, f"{saver.__name__}: {alarms}")
    for flags in (["--fix"], ["--fix", "--unsafe-fixes"]):
        before = sorted((path, path.stat().st_mtime_ns) for path in folder.rglob("*"))
        findings(binary, folder, *flags)
        is_untouched = before == sorted((path, path.stat().st_mtime_ns) for path in folder.rglob("*"))
        result = wanted if is_untouched else attempt(use)
        is_same = not isinstance(result, Exception) and torch.equal(torch.as_tensor(result), wanted)
        tally.expect(is_same, f"{saver.__name__} after {' '.join(flags)}: {result!r}")


def main():
    binary, names = sys.argv[1], sys.argv[2:]
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tally = Tally("foreign folders")
    for name, saver in inspect.getmembers(foreign_savers, inspect.isfunction):
        if name.startswith("_") or (names and name not in names):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            try:
                try_out(binary, saver, Path(scratch, "model"), tally)
            except ModuleNotFoundError as error:
                if names:
                    raise
                print(f"skipped {name}: {error}")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

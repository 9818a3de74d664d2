"""Reads fixtures with both of mergekit's readers, and compares each result with the verdict for that target."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from mergekit.io import LazyTensorLoader

FIXTURES = Path(__file__).parents[3] / "fixtures"
# The details of a finding name each loader that it affects.
READERS = {"mergekit": False, "mergekit --lazy-unpickle": True}


def is_read_correctly(folder, is_lazy):
    try:
        loader = LazyTensorLoader.from_disk(str(folder), lazy_unpickle=is_lazy)
        found = {name: loader.get_tensor(name) for name in loader.index.tensor_paths}
        wanted = {}
        for path in folder.glob("pytorch_model*.bin"):
            wanted |= torch.load(path, weights_only=False)
    except Exception:  # Whatever the reader raises is its answer.
        return False

    def content(tensor):
        return tensor.shape, tensor.resolve_conj().resolve_neg().contiguous().flatten().view(torch.uint8).tolist()

    return all(name in found and content(found[name]) == content(value) for name, value in wanted.items())


def is_said_to_fail(binary, folder, reader):
    report = json.loads(subprocess.run([binary, "check", folder, "--format", "json"], capture_output=True).stdout)
    details = " ".join(detail for finding in report["findings"] for detail in finding["details"])
    # Where both readers fail, the report says only "mergekit".
    return "mergekit" in (details if READERS[reader] else details.replace("mergekit --lazy-unpickle", ""))


def main():
    warnings.simplefilter("ignore")
    names = [
        "pickle/sharded",
        "pickle/deflated",
        "pickle/legacy-format",
        "pickle/protocol-4",
        "pickle/tensor-attribute",
        "pickle/every-dtype",
        "pickle/lazy-views",
    ]
    failed = 0
    for name in names:
        for reader, is_lazy in READERS.items():
            folder = FIXTURES / name / "model"
            works = is_read_correctly(folder, is_lazy)
            if works == is_said_to_fail(sys.argv[1], folder, reader):
                print(f"{name}: {reader} {'reads' if works else 'does not read'} it, and the tool says otherwise")
                failed += 1
    print(f"{len(names) * len(READERS) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Repairs the saves that the scripts beside this one wrote, and compares each with the model that was trained.

Each case is a folder in OUT:

    model/              the save, as the trainer left it
    want/               the config and the tensors that must result, unless the save must be refused
    base/               the base of an adapter, or a folder for --base
    logits.safetensors  `input_ids`, and the `logits` of the trainer's live model
    case.json           about, written_with, outcome (sound, repaired, unsafe or refused), args and the logits'
                        tolerance. It may add `path`, the folder of model/ to repair, and `unexpected`, the wanted
                        tensors that transformers has no place for.
"""

import argparse
import hashlib
import itertools
import json
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


class Failure(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Failure(message)


def read_json(path):
    require(path.is_file(), f"there is no {path.name}")
    return json.loads(path.read_text())


def snapshot(folder):
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}


def read_tensors(folder, stem):
    """The dtype, shape and digest of each tensor in the files that a loader takes."""
    files, index = [f"{stem}.safetensors"], folder / f"{stem}.safetensors.index.json"
    if not (folder / files[0]).exists():
        require(index.exists(), f"there is no {files[0]}")
        files = set(read_json(index)["weight_map"].values())
    tensors = {}
    for file in files:
        data = (folder / file).read_bytes()
        start = 8 + struct.unpack_from("<Q", data)[0]
        for name, entry in json.loads(data[8:start]).items():
            if name != "__metadata__":
                first, last = (start + offset for offset in entry["data_offsets"])
                tensors[name] = entry["dtype"], entry["shape"], hashlib.sha256(data[first:last]).hexdigest()[:16]
    return tensors


def is_adapter(folder):
    return (folder / "adapter_config.json").exists()


def compare_tensors(folder, want):
    stem = "adapter_model" if is_adapter(want) else "model"
    got, wanted = read_tensors(folder, stem), read_tensors(want, stem)
    if stem == "model" and read_json(folder / "config.json").get("tie_word_embeddings", True):
        for tensors in (got, wanted):
            if tensors.get("lm_head.weight") in [one for name, one in tensors.items() if "embed" in name]:
                del tensors["lm_head.weight"]
    wrong = sorted(name for name in got.keys() | wanted.keys() if got.get(name) != wanted.get(name))
    if wrong:
        raise Failure(f"{len(wrong)} tensors differ: {wrong[0]} is {got.get(wrong[0])}, not {wanted.get(wrong[0])}")


def classes_of(folder):
    config = read_json(folder / "config.json")
    # transformers 4.57 moves the names of some classes into the text config.
    return config.get("architectures") or config.get("text_config", {}).get("architectures")


def compare_logits(folder, case, facts):
    import safetensors.torch
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    adapter = is_adapter(case / "want")
    whole = case / "base" if adapter else folder
    names = classes_of(whole)
    wanted = names if adapter else classes_of(case / "want") or names
    require(names and names == wanted, f"the config names the class {names}, not {wanted}")
    model, keys = getattr(transformers, names[0]).from_pretrained(whole, dtype=torch.float32, output_loading_info=True)
    keys["unexpected_keys"] = set(keys["unexpected_keys"]) - set(facts.get("unexpected", []))
    require(not any(keys.values()), f"from_pretrained reports {keys}")
    if adapter:
        import peft

        model = peft.PeftModel.from_pretrained(model, folder)
    live = safetensors.torch.load_file(case / "logits.safetensors")
    with torch.no_grad():
        logits = model.eval()(input_ids=live["input_ids"]).logits
    require(logits.shape == live["logits"].shape, f"the logits have the shape {list(logits.shape)}")
    distance = (logits - live["logits"]).abs().max().item()
    require(distance <= facts["tolerance"], f"the logits are {distance:.2g} from the live model's")


class Trial:
    """The program's runs on a copy of one case."""

    def __init__(self, binary, case, scratch):
        self.binary, self.case, self.facts = binary, case, read_json(case / "case.json")
        self.save, self.output = shutil.copytree(case / "model", scratch / "model"), scratch / "output"
        self.path = self.save / self.facts.get("path", "")
        self.before = snapshot(self.save)
        # An argument may name a folder of the case.
        folders = {prefix + one.name: one for one in case.iterdir() for prefix in ("", "../")}
        self.args = [folders.get(arg, arg) for arg in self.facts["args"]]
        # Some saves are at fault only for a target, so every check names it.
        self.targets = [f"{flag}={value}" for flag, value in itertools.pairwise(self.args) if flag == "--target"]

    def run(self, *args):
        return subprocess.run([self.binary, *args], capture_output=True, text=True, timeout=300)

    def check(self, path, *flags, statuses=(0, 1), severities=("error",)):
        done = self.run("check", path, "--format", "json", *flags)
        findings = json.loads(done.stdout)["findings"] if done.stdout.startswith("{") else []
        found = {one["rule"]: one["message"] for one in findings if one["severity"] in severities}
        words = " ".join(flag for flag in map(str, flags) if flag.startswith("--"))
        require(done.returncode in statuses, f"check {words} exits with {done.returncode}: {done.stderr or found}")
        return found

    def require_unchanged(self, step):
        require(snapshot(self.save) == self.before, f"the save is not as it was after {step}")

    def require_result(self, folder, load):
        want, severities = self.case / "want", ("error", "warning")
        compare_tensors(folder, want)
        left = self.check(folder, *self.targets, statuses=(0,), severities=severities)
        if left:
            # A warning that the wanted model also gets says nothing of the repair.
            for rule in self.check(want, *self.targets, severities=severities):
                left.pop(rule, None)
        require(not left, f"a check of the result finds {left}")
        if load:
            compare_logits(folder, self.case, self.facts)

    def judge(self, load):
        if self.facts["outcome"] == "sound":
            self.check(self.path, "--fix", statuses=(0,))
            self.require_unchanged("--fix on a sound save")
            self.require_result(self.path, load)
            return
        require(self.check(self.path, *self.targets, statuses=(1,)), "a plain check reports no error")
        self.require_unchanged("a plain check")
        fix = ["--fix", *self.args]
        if self.facts["outcome"] != "repaired":
            self.check(self.path, *fix, statuses=(1, 2))
            self.require_unchanged("--fix without --unsafe-fixes")
            fix.append("--unsafe-fixes")
        if self.facts["outcome"] == "refused":
            self.check(self.path, *fix, statuses=(1, 2))
            self.check(self.path, *fix, "--output", self.output, statuses=(1, 2))
            require(not list(self.output.glob("*")), "--output wrote files")
            self.require_unchanged("a refused repair")
            return
        self.check(self.path, *fix, statuses=(0,))
        self.require_result(self.path, load)
        self.run("undo", self.path)
        self.require_unchanged("undo")
        try:
            self.check(self.path, *fix, "--output", self.output, statuses=(0,))
            self.require_result(self.output, load)
        except Failure as failure:
            raise Failure(f"with --output, {failure}") from None
        self.require_unchanged("--output")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("glob", nargs="?", default="*")
    parser.add_argument("--no-load", action="store_true", help="skip what needs torch")
    options = parser.parse_args()
    cases = sorted(found.parent for found in options.out.resolve().glob(f"{options.glob}/case.json"))
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                Trial(options.binary.resolve(), case, Path(scratch)).judge(not options.no_load)
            except Exception as error:
                message = str(error) if isinstance(error, Failure) else repr(error)
                print(f"{case.name}: {' '.join(message.split())[:400]}", flush=True)
                failed += 1
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 0 if cases and not failed else 1


if __name__ == "__main__":
    sys.exit(main())

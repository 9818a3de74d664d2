"""Saves each kind of adapter as a distributed checkpoint, and compares the repair with PEFT's own save."""

import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import transformers
from adapter_kinds import KINDS, REFUSED_KINDS, build, state_as_peft_saves


def fault_of(binary, kind, is_whole, scratch):
    model, folder = build(kind, scratch / "base"), scratch / "model"
    wanted = {name: value.detach() for name, value in state_as_peft_saves(model).items()}
    # accelerate saves the whole wrapped model, and Trainer what PEFT picks from it.
    dcp.save({"model": model.state_dict() if is_whole else wanted}, checkpoint_id=folder / "pytorch_model_fsdp_0")
    model.active_peft_config.save_pretrained(folder)
    done = subprocess.run([binary, "check", folder, "--fix", "--strict"], capture_output=True, text=True)
    result = folder / "adapter_model.safetensors"
    if is_whole and kind in REFUSED_KINDS:
        return "" if done.returncode == 1 and not result.exists() else "it is not refused"
    if done.returncode != 0:
        return done.stdout + done.stderr
    found = safetensors.torch.load_file(result)
    if found.keys() != wanted.keys():
        return f"the names differ in {sorted(found.keys() ^ wanted.keys())}"
    return "" if all(torch.equal(found[name], wanted[name]) for name in wanted) else "the values differ"


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    cases = [(kind, is_whole) for kind in KINDS | REFUSED_KINDS for is_whole in (True, False)]
    failed = 0
    for kind, is_whole in cases:
        with tempfile.TemporaryDirectory() as scratch:
            if fault := fault_of(sys.argv[1], kind, is_whole, Path(scratch)):
                print(f"{kind}, saved {'whole' if is_whole else 'as an adapter'}: {fault}")
                failed += 1
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

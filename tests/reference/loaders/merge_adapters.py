#!/usr/bin/env python3
"""Compare merges of each kind of LoRA with the live model and with PEFT's: merge_adapters.py BINARY [KIND...]."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from lora_kinds import IS_5, KINDS, agree, load_base, load_whole, outputs_of, quieten, save_base, trained
from verdicts import Tally, attempt, findings


def merge(binary, folder, *flags):
    command = [binary, "merge", folder / "adapter", "--base", folder / "base", "--output", folder / "merged", *flags]
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr or [one["message"] for one in json.loads(done.stdout)["findings"]])
    return folder / "merged"


def units_apart(ours, theirs):
    """In the last place of bfloat16. Where the sum cancels, float32's own error is larger than that place."""
    unit = 2.0 ** (theirs.float().abs().clamp_min(2.0**-12).log2().floor() - 7)
    return ((ours.float() - theirs.float()).abs() / unit).max().item()


def gives_live_outputs(binary, kind, folder):
    save_base(kind, folder / "base", torch.float32, max_shard_size=12_000)
    live = trained(kind, folder / "base", torch.float32)
    live.save_pretrained(folder / "adapter")
    found = findings(binary, folder / "adapter", "--ignore", "model-card")
    # These adapters have no tokenizer, which is a fault of its own in one that was resized.
    found = [one for one in found if "PEFT needs resize_token_embeddings" not in one["message"]]
    if alarms := [one for one in found if not one["message"].startswith("under transformers 5") or IS_5]:
        return alarms[0]["message"]
    wanted = outputs_of(live)
    if agree(outputs_of(load_base(kind, folder / "base", torch.float32)), wanted):
        return "the adapter has no effect"
    return agree(outputs_of(load_whole(merge(binary, folder), torch.float32)), wanted)


def gives_values_of_peft(binary, kind, folder):
    save_base(kind, folder / "base", torch.bfloat16)
    live = trained(kind, folder / "base", torch.bfloat16)
    live.save_pretrained(folder / "adapter")
    ours = load_whole(merge(binary, folder), "auto").state_dict()
    theirs = live.merge_and_unload().state_dict()
    if ours.keys() != theirs.keys() or any(ours[name].dtype != theirs[name].dtype for name in ours):
        return "other names or dtypes"
    return [name for name in ours if units_apart(ours[name], theirs[name]) > 1] or True


def gives_live_outputs_when_widened(binary, kind, folder):
    save_base(kind, folder / "base", torch.bfloat16)
    live = trained(kind, folder / "base", torch.float32)
    live.save_pretrained(folder / "adapter")
    return agree(outputs_of(load_whole(merge(binary, folder, "--dtype", "float32"), "auto")), outputs_of(live))


def repairs_unmerged_save(binary, kind, folder, *, is_added):
    save_base(kind, folder / "base", torch.float32)
    live = trained(kind, folder / "base", torch.float32)
    wanted = outputs_of(live)
    if is_added:
        live.merge_adapter()
    live.base_model.model.save_pretrained(folder / "model")
    live.peft_config["default"].save_pretrained(folder / "model")
    command = [binary, "check", folder / "model", "--base", folder / "base", "--fix"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return (
        agree(outputs_of(load_whole(folder / "model", torch.float32)), wanted) if done.returncode == 0 else done.stdout
    )


def main():
    quieten()
    tally = Tally("merges")

    def run(test, name, **options):
        if sys.argv[2:] and name not in sys.argv[2:]:
            return
        with tempfile.TemporaryDirectory() as scratch:
            result = attempt(lambda: test(sys.argv[1], KINDS[name], Path(scratch), **options))
        tally.expect(result is True, f"{name}: {test.__name__} {options}: {result!r}")

    for name, kind in KINDS.items():
        run(gives_live_outputs, name)
        if kind.peft_merges_it:
            run(gives_values_of_peft, name)
    for name in ("linear", "embedding", "tied-head"):
        run(gives_live_outputs_when_widened, name)
    for name in ("linear", "dora", "conv1d", "saved-modules", "embedding", "tied", "lora-bias", "vision-language"):
        for is_added in (False, True):
            run(repairs_unmerged_save, name, is_added=is_added)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

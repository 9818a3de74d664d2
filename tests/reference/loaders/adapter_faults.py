#!/usr/bin/env python3
"""Damage adapters, and report an error exactly where PEFT fails or gives another model: adapter_faults.py BINARY."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
from lora_kinds import IS_5, KINDS, Kind, agree, load_base, outputs_of, quieten, save_base, targets, trained
from safetensors.torch import load_file, save_file
from verdicts import Tally, attempt, findings

ABSENT = object()
DEEP = Kind(targets("q_proj", "up_proj"), config={"num_hidden_layers": 4})
PLAIN = Kind({"task_type": "CAUSAL_LM"})


def setting(**changes):
    def change(folder):
        path = folder / "adapter_config.json"
        config = json.loads(path.read_text()) | changes
        path.write_text(json.dumps({key: value for key, value in config.items() if value is not ABSENT}))

    return change


def renaming(old, new):
    """Without a new part, the tensors are dropped."""

    def change(folder):
        path = folder / "adapter_model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items() if new or old not in name}
        save_file({name.replace(old, new): tensor for name, tensor in tensors.items()}, path)

    return change


def other_base(**config):
    return lambda folder: save_base(Kind(config=config), folder.parent / "base", torch.float32)


# Each has a kind, a change, and whether the adapter shows the outcome without its base.
CASES = {
    "no peft_type": (PLAIN, setting(peft_type=ABSENT), True),
    "miscased peft_type": (PLAIN, setting(peft_type="lora"), True),
    "alpha as a string": (PLAIN, setting(lora_alpha="7"), True),
    "alpha as a float": (PLAIN, setting(lora_alpha=7.0), True),
    "null alpha": (PLAIN, setting(lora_alpha=None), True),
    "rank as a float": (PLAIN, setting(r=3.0), True),
    "dropout as a string": (PLAIN, setting(lora_dropout="0.1"), True),
    "rslora as a string": (PLAIN, setting(use_rslora="false"), True),
    "unknown task": (PLAIN, setting(task_type="CHAT"), True),
    "unknown bias": (PLAIN, setting(bias="some"), True),
    "unknown field": (PLAIN, setting(trainer="mine"), True),
    "default targets": (PLAIN, setting(target_modules=None), True),
    "excluded": (PLAIN, setting(exclude_modules=["v_proj"]), True),
    "excluded by regex": (PLAIN, setting(exclude_modules=r".*\.1\..*"), True),
    "idle exclusion": (PLAIN, setting(exclude_modules=["k_proj"]), True),
    "one layer": (PLAIN, setting(layers_to_transform=0), True),
    "all layers": (PLAIN, setting(layers_to_transform=[0, 1], layers_pattern="layers"), True),
    "other list of layers": (PLAIN, setting(layers_to_transform=[0, 1], layers_pattern="h"), True),
    "layers_pattern alone": (PLAIN, setting(layers_pattern="layers"), True),
    "first pattern wins": (KINDS["patterns"], setting(rank_pattern={"v_proj": 5, "1.*": 2}), True),
    "first pattern loses": (KINDS["patterns"], setting(rank_pattern={"1.*": 2, "v_proj": 5}), True),
    "no DoRA vectors": (KINDS["dora"], renaming("magnitude", ""), True),
    "DoRA off": (KINDS["dora"], setting(use_dora=False), True),
    "no LoRA bias": (KINDS["lora-bias"], renaming("lora_B.bias", ""), True),
    "LoRA bias off": (KINDS["lora-bias"], setting(lora_bias=False), True),
    "unsaved head": (PLAIN, setting(modules_to_save=["lm_head"]), True),
    "unsaved norms": (KINDS["saved-modules"], renaming("1.post_attention", ""), False),
    "saved module that the base lacks": (PLAIN, setting(modules_to_save=["wte"]), True),
    "no classifier": (KINDS["classifier"], renaming("score", ""), True),
    "no token rows": (KINDS["tokens"], renaming("tokens_delta", ""), True),
    "more tokens": (KINDS["tokens"], setting(trainable_token_indices=[5, 3, 1]), True),
    "lost layer": (DEEP, renaming("layers.2.", ""), True),
    "lost last layer": (DEEP, renaming("layers.3.", ""), False),
    "deeper base": (PLAIN, other_base(num_hidden_layers=3), False),
    "shallower base": (PLAIN, other_base(num_hidden_layers=1), False),
    "wider base": (PLAIN, other_base(hidden_size=32), False),
    "text names": (KINDS["vision-language"], renaming("model.language_model.", "model."), False),
    "old names": (
        KINDS["vision-language"],
        renaming("model.model.language_model.", "model.language_model.model."),
        False,
    ),
    "tower of the other version": (
        KINDS["vision-language"],
        renaming("tower.", "tower.vision_model.") if IS_5 else renaming("tower.vision_model.", "tower."),
        False,
    ),
}


def behaves(kind, folder, wanted):
    def load():
        return peft.PeftModel.from_pretrained(
            load_base(kind, folder / "base", torch.float32), folder / "adapter"
        ).eval()

    return attempt(lambda: agree(outputs_of(load()), wanted)) is True


def try_case(binary, name, folder, tally):
    kind, change, shows_alone = CASES[name]
    save_base(kind, folder / "base", torch.float32)
    live = trained(kind, folder / "base", torch.float32)
    live.save_pretrained(folder / "adapter")
    wanted = outputs_of(live)
    change(folder / "adapter")
    is_sound = behaves(kind, folder, wanted)

    def errors():
        found = findings(binary, folder / "adapter", "--target", "transformers5" if IS_5 else "transformers4")
        return [one for one in found if one["severity"] == "error"]

    found = errors()
    tally.expect(is_sound != bool(found), f"{name}: sound in PEFT: {is_sound}; {found}")
    if shows_alone:
        shutil.move(folder / "base", folder / "away")
        tally.expect(is_sound != bool(errors()), f"{name}, without its base: sound in PEFT: {is_sound}; {errors()}")
        shutil.move(folder / "away", folder / "base")
    if any(one["fix"] for one in found):
        subprocess.run(
            [binary, "check", folder / "adapter", "--fix", "--unsafe-fixes"], capture_output=True, check=False
        )
        tally.expect(behaves(kind, folder, wanted) and not errors(), f"{name}: the repair")


def main():
    quieten()
    tally = Tally("damaged adapters")
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            try_case(sys.argv[1], name, Path(scratch), tally)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

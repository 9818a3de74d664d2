#!/usr/bin/env python3
"""Saves a small checkpoint of each of diffusers' model classes, with other widths, depths and switches.

A checkpoint is kept only if from_pretrained reloads it cleanly, so any error reported on one is false. A class that
stays too large to build is written from its state dict on the meta device, as a header over a sparse file.
"""

from __future__ import annotations

import argparse
import functools
import inspect
import json
import random
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import diffusers
import torch
from header import write_header

MOST_PARAMETERS = 20_000_000
# The share of fields to change, on each attempt.
RATES = (1.0, 0.8, 0.8, 0.6, 0.4, 0.2, 0.0)
STARTS = Path(__file__).parents[3] / "tools/tables/starting_configs.json"


def _defaults(model_class: Any) -> dict[str, Any]:
    _, *parameters = inspect.signature(model_class.__init__).parameters.values()
    stated = {one.name: one.default for one in parameters if one.default is not one.empty}
    return dict(stated | json.loads(STARTS.read_text()).get(model_class.__name__, {}))


def _other_value(name: str, value: Any, rng: random.Random) -> Any:
    if isinstance(value, list | tuple):
        return [_other_value(name, item, rng) for item in value]
    if type(value) is bool:
        return value != (rng.random() < 0.3)
    if type(value) is not int:
        return value
    if re.search(r"layers|depth|blocks", name) and value > 3:
        return rng.choice([1, 2, 3])
    if re.search(r"heads$", name) and value > 4:
        return rng.choice([2, 4])
    return rng.choice([64, 96, 128]) if value > 128 else value


def _save_once(model_class: Any, config: dict[str, Any], folder: Path) -> str:
    shutil.rmtree(folder, ignore_errors=True)
    with torch.device("meta"):
        model = model_class(**config)
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    if not any(len(shape) > 1 and 1 not in shape[:2] for shape in shapes.values()):
        raise ValueError("no matrix")
    if sum(parameter.numel() for parameter in model.parameters()) > MOST_PARAMETERS:
        model.save_config(folder)
        write_header(folder / "diffusion_pytorch_model.safetensors", shapes)
        return "sparse"
    model_class(**config).to(torch.bfloat16).save_pretrained(folder)
    _, info = model_class.from_pretrained(folder, output_loading_info=True)
    if any(info.values()):
        raise ValueError("does not reload cleanly")
    return "reloaded"


def save(model_class: Any, folder: Path, seed: int) -> str:
    rng = random.Random(f"{seed} {model_class.__name__}")
    change = functools.partial(_other_value, rng=rng)
    for rate in RATES:
        config = {
            name: change(name, one) if rng.random() < rate else one for name, one in _defaults(model_class).items()
        }
        try:
            return _save_once(model_class, config, folder)
        except Exception:  # Constructors reject configs with all sorts of exceptions.
            shutil.rmtree(folder, ignore_errors=True)
    return "skipped"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
    exported = (getattr(diffusers, name) for name in sorted(diffusers._import_structure["models"]))
    classes = [one for one in exported if isinstance(one, type) and issubclass(one, diffusers.ModelMixin)]
    results = [save(one, arguments.folder / one.__name__, arguments.seed) for one in classes]
    print(
        f"diffusers {diffusers.__version__}:", ", ".join(f"{results.count(one)} {one}" for one in sorted(set(results)))
    )


if __name__ == "__main__":
    main()

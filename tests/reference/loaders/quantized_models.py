#!/usr/bin/env python3
"""Loads the quantized fixtures with their quantizers, whole and damaged: quantized_models.py BINARY FIXTURES.

A damaged copy must get an error if the loader raises or gives other logits. One with the same logits may get an
error only if the loader itself reports tensors as missing.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy
import torch
import transformers
from builders import CONFIG, SINGLE, edited_json, edited_tensors, load_tensors
from load_repairs import quieten
from verdicts import Tally, attempt, findings

# ModelOpt's NVFP4 has no loader that runs on a CPU.
SCHEMES = ["nf4", "fp4-in-bfloat16", "int8", "gptq", "awq", "fp8", "compressed-int4", "compressed-fp8", "mlx"]
MODULE = "model.layers.0.mlp.down_proj."


def load(folder):
    """The logits, and whether the loader says that it lacks tensors."""
    if "mlx" in folder.parent.name:
        import mlx.core
        import mlx_lm.utils

        logits = mlx_lm.utils.load_model(folder)[0](mlx.core.arange(8)[None]).astype(mlx.core.float32)
        return torch.from_numpy(numpy.array(logits)), False
    model, info = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", output_loading_info=True)
    return model(torch.arange(8)[None]).logits.float(), bool(info["missing_keys"])


def lose_tensor(folder, name):
    with edited_tensors(folder / SINGLE) as tensors:
        del tensors[name]


def lose_settings(folder, _):
    with edited_json(folder / CONFIG) as config:
        for key in ("quantization_config", "quantization"):
            config.pop(key, None)


def main():
    binary, fixtures = sys.argv[1], Path(sys.argv[2], "quantized")
    quieten()
    tally = Tally("quantized models")
    for scheme in SCHEMES:
        source = fixtures / scheme / "model"
        wanted, _ = load(source)
        tally.expect(wanted.isfinite().all() and not findings(binary, source), scheme)
        damages = [(lose_tensor, name) for name in load_tensors(source / SINGLE) if name.startswith(MODULE)]
        for damage, name in [*damages, (lose_settings, "settings")]:
            with tempfile.TemporaryDirectory() as scratch:
                folder = shutil.copytree(source, Path(scratch, scheme, "model"))
                damage(folder, name)
                result = attempt(lambda folder=folder: load(folder))
                works = not isinstance(result, Exception) and torch.equal(result[0], wanted)
                has_error = any(one["severity"] == "error" for one in findings(binary, folder))
                tally.expect(has_error != works or (works and result[1]), f"{scheme} without {name}: {works=} {result}")
    with tempfile.TemporaryDirectory() as scratch:
        case = fixtures / "settings-in-side-file"
        folder = shutil.copytree(case / "model", Path(scratch, "model"))
        findings(binary, folder, "--fix")
        tally.expect(torch.equal(load(folder)[0], load(case / "want")[0]), "the repair of a side file")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

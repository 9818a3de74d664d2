#!/usr/bin/env python3
"""Compares the verdict on a diffusion model's LoRA file, and its repair, with diffusers: lora_files.py BINARY."""

import sys
import tempfile
from pathlib import Path

import diffusers
import peft
import torch
import transformers
from builders import prefixed, save_tensors
from load_repairs import quieten
from verdicts import Tally, attempt, findings

FILE = "pytorch_lora_weights.safetensors"
STARTS = [
    "unet.",
    "unet.module.",
    "module.unet.",
    "unet._orig_mod.",
    "unet.base_model.model.",
    "unet.unet.",
    "module.",
    "",
]
KOHYA_STARTS = ["lora_unet_", "lora_unet_module_", "module.lora_unet_", "lora_unet__orig_mod_"]


def new_pipeline():
    torch.manual_seed(0)
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    sizes = {"block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 2, "attention_head_dim": 2}
    unet = diffusers.UNet2DConditionModel(cross_attention_dim=8, **blocks, **sizes)
    text = transformers.CLIPTextConfig(hidden_size=8, intermediate_size=8, num_attention_heads=2, num_hidden_layers=1)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    encoder = transformers.CLIPTextModel(text)
    return diffusers.StableDiffusionPipeline(
        None, encoder, None, unet, scheduler, None, None, requires_safety_checker=False
    )


def output_of(pipeline):
    return pipeline.unet(torch.linspace(0, 1, 64).view(1, 4, 4, 4), 1, torch.linspace(0, 1, 16).view(1, 2, 8)).sample


def files(lora):
    """Each with whether it can be repaired."""
    halves = {"lora_A.weight": "lora_down.weight", "lora_B.weight": "lora_up.weight"}
    kohya = {f"{name[:-14].replace('.', '_')}.{halves[name[-13:]]}": value for name, value in lora.items()}
    yield from ((prefixed(start, lora), True) for start in STARTS)
    yield from ((prefixed(start, kohya), True) for start in KOHYA_STARTS)
    yield {f"unet.{name[:-6]}default.weight": value for name, value in lora.items()}, True
    yield {}, False
    for whole in (prefixed("unet.", lora), prefixed("lora_unet_", kohya)):
        down, up, *_ = whole
        yield from (({name: value for name, value in whole.items() if name != lost}, False) for lost in (down, up))
        yield whole | {down: whole[down][:1]}, False


def main():
    quieten()
    trained = new_pipeline()
    trained.unet.add_adapter(
        peft.LoraConfig(r=2, lora_alpha=2, target_modules=["to_q", "to_v"], init_lora_weights=False)
    )
    wanted = output_of(trained)

    def works(folder):
        pipeline = new_pipeline()
        failure = attempt(lambda: pipeline.load_lora_weights(folder, weight_name=FILE))
        return not failure and torch.allclose(output_of(pipeline), wanted, atol=1e-6)

    tally = Tally(f"LoRA files in diffusers {diffusers.__version__}")
    for tensors, is_repairable in files(peft.get_peft_model_state_dict(trained.unet)):
        with tempfile.TemporaryDirectory() as folder:
            save_tensors(tensors, Path(folder, FILE))
            case = f"{len(tensors)} tensors such as {next(iter(tensors), '')}"
            tally.expect(works(folder) != bool(findings(sys.argv[1], folder)), case)
            is_clean = not findings(sys.argv[1], folder, "--fix", "--unsafe-fixes") or not findings(sys.argv[1], folder)
            tally.expect(is_clean == works(folder) == is_repairable, f"the repair of {case}")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

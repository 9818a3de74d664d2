"""Edits of the state that Megatron is about to save. Each imitates, from its source, something that needs a GPU."""

import argparse
import re

import torch


def engine_names(state):
    """Transformer Engine fuses norms into the layers that follow them, and groups the experts."""
    model = state["model"]
    for name in list(model):
        layer, _, rest = re.match(r"(decoder\.layers\.\d+)?(\.?)(.*)", name).groups()
        has_experts = f"{layer}.mlp.router.weight" in model
        if state["args"].ckpt_format == "torch_dist":
            # Only this norm has another key than under the local layers.
            if rest == "pre_mlp_layernorm.weight" and has_experts:
                model[name].key = model[name].key.replace("mlp.linear_fc1.layer_norm_", "pre_mlp_layernorm.")
            continue
        new = name.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
        new = new if has_experts else new.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
        new = re.sub(r"local_experts\.(\d+)\.(.*weight)", r"\2\1", new)
        new = re.sub(r"local_experts\.\d+\.", "", new)
        value = model.pop(name)
        model[new] = torch.empty(0, dtype=torch.uint8) if value is None else value


def zero_centred(state):
    """Transformer Engine's zero-centred norms multiply by one more than they store."""
    state["args"].layernorm_zero_centered_gamma = state["args"].apply_layernorm_1p = True
    state["model"].update({name: value - 1 for name, value in state["model"].items() if "layernorm" in name})


def swift_arguments(state):
    """ms-swift 4 saves arguments that say how the run was cut, and nothing of the model."""
    kept = {name: value for name, value in vars(state["args"]).items() if name.endswith("parallel_size")}
    state["args"] = argparse.Namespace(**kept, model_dir="/models/base", tuner_type="full")

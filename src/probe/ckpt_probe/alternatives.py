"""Changes the loaded model in ways that undo a common fault.

A sound model is worse after any of them, whatever its size and language. So one that helps shows the fault.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch
from transformers.activations import ACT2FN

from .text import rotary_tables, setting, text_config

ACTIVATION_KEYS = ("hidden_activation", "hidden_act", "activation_function", "dense_act_fn", "activation")
ACTIVATIONS = ("silu", "gelu", "relu")
ROPE_BASES = (10_000, 100_000, 500_000, 1_000_000, 5_000_000)

# Each generator yields the name and value of a setting while the model has that value, and then restores the model.
Alternatives = Iterator[tuple[str, str]]


def other_activations(model: Any) -> Alternatives:
    config = text_config(model.config)
    key = next((key for key in ACTIVATION_KEYS if str(getattr(config, key, None)) in ACT2FN), None)
    if key is None:
        return
    current = getattr(config, key)
    places = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if type(child) is type(ACT2FN[current])
    ]
    for activation in ACTIVATIONS:
        if places and not current.startswith(activation):
            for parent, name, _ in places:
                setattr(parent, name, ACT2FN[activation])
            yield key, activation
    for parent, name, child in places:
        setattr(parent, name, child)


def other_layer_orders(model: Any) -> Alternatives:
    """A script that sorts names as text puts layer 10 before layer 2."""

    def can_move(layers: torch.nn.ModuleList) -> bool:
        return len(layers) > 10 and len({str([one.shape for one in layer.parameters()]) for layer in layers[2:]}) == 1

    stacks = [(one, list(one)) for one in model.modules() if isinstance(one, torch.nn.ModuleList) and can_move(one)]
    for stack, layers in stacks:
        for stored, place in enumerate(sorted(range(len(layers)), key=str)):
            stack[place] = layers[stored]
    if stacks:
        yield "layers", "numeric order"
    for stack, layers in stacks:
        for place, layer in enumerate(layers):
            stack[place] = layer


def other_rope_bases(model: Any) -> Alternatives:
    config = text_config(model.config)
    rope = getattr(config, "rope_scaling", None) or {}
    base = rope.get("rope_theta") or getattr(config, "rope_theta", None)
    tables = [(table, table.inv_freq) for table in rotary_tables(model) if "inv_freq" in table._buffers]
    if not tables or not isinstance(base, (int, float)) or base <= 1 or rope.get("rope_type", "default") != "default":
        return
    for other in ROPE_BASES:
        if other != base:
            for table, frequencies in tables:
                table.inv_freq = frequencies ** (math.log(other) / math.log(base))
            yield "rope_theta", str(other)
    for table, frequencies in tables:
        table.inv_freq = frequencies


def other_row_orders(model: Any) -> Alternatives:
    """Meta's code rotates neighbouring rows of a head, and transformers rotates its two halves."""
    heads = setting(model.config, "num_attention_heads")
    size = setting(model.config, "head_dim") or setting(model.config, "hidden_size") // max(1, heads)
    projections = [
        module
        for name, module in model.named_modules()
        if name.endswith((".q_proj", ".k_proj")) and size and getattr(module, "out_features", 1) % size == 0
    ]
    if not projections or not rotary_tables(model) or size % 2:
        return
    for value, shape in (("unconverted", (size // 2, 2)), ("converted twice", (2, size // 2))):

        def reorder(_module: Any, _inputs: Any, output: torch.Tensor, shape: tuple[int, int] = shape) -> torch.Tensor:
            return output.unflatten(-1, (-1, *shape)).transpose(-1, -2).flatten(-3)

        hooks = [module.register_forward_hook(reorder) for module in projections]
        yield "rows", value
        for hook in hooks:
            hook.remove()

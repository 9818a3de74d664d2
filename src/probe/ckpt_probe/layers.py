"""Finds a model's layers, watches them as they run, and looks at their weights."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

Progress = Callable[[str, int, int], None]
SAMPLE_SIDE = 512


def layers_of(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """The members of the outermost lists of modules."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList):
            yield prefix + name, child
        else:
            yield from layers_of(child, f"{prefix}{name}.")


class Runner:
    """Makes forward passes, and reports each layer's progress in the bytes of its weights."""

    def __init__(self, model: Any, progress: Progress) -> None:
        self.model, self.progress = model, progress
        self.step = ""
        self.vocabulary = 0
        self.first_not_finite = ""
        self.layers_run: dict[str, torch.nn.Module] = {}
        layers = dict(layers_of(model))
        self.sizes = {name: sum(one.nbytes for one in layer.parameters()) for name, layer in layers.items()}
        self.done = 0
        for name, module in model.named_modules():
            if name in layers or isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings():
                module.register_forward_hook(functools.partial(self.after, name))

    def after(self, name: str, module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, (tuple, list)) and output else output
        if not self.first_not_finite and isinstance(hidden, torch.Tensor) and hidden.numel():
            if not torch.stack(hidden.aminmax()).isfinite().all():
                self.first_not_finite = name
        if name in self.sizes:
            self.layers_run[name] = module
            self.done += self.sizes[name]
            self.progress(f"{self.step}, {name}", self.done, sum(self.sizes.values()))

    def logits(self, step: str, **inputs: Any) -> torch.Tensor:
        self.step, self.done = step, 0
        # Without a mask, a jump in the positions is taken for the start of another packed text.
        mask = torch.ones_like(inputs["input_ids"])
        logits = self.model(**inputs, attention_mask=mask, return_dict=True).logits
        self.vocabulary = logits.shape[-1]
        return logits


def unevenness(matrix: torch.Tensor) -> float:
    """How much the sizes of rows or columns vary, as a multiple of what independent draws give. Training raises it."""
    squares = matrix[:SAMPLE_SIDE, :SAMPLE_SIDE].double().square()
    return max(float(squares.mean(side).var() * squares.shape[side] / squares.var()) for side in (0, 1))


def matrices_of(layer: torch.nn.Module) -> list[torch.Tensor]:
    """Those that are large enough for statistics, and not packed or of an adapter."""
    return [
        weight.data
        for name, weight in layer.named_parameters()
        if weight.dim() == 2 and min(weight.shape) >= 64 and weight.is_floating_point() and "lora_" not in name
    ]

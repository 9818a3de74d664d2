"""Builds real models, without weights, and says what the installed transformers makes of them."""

from __future__ import annotations

import copy
import functools
import importlib
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

IS_VERSION_5 = transformers.__version__.startswith("5.")
Shapes = dict[str, list[int]]


@dataclass
class Sample:
    """A config, and the model that transformers builds from it."""

    raw: dict[str, Any]
    model: Any
    shapes: Shapes
    tied: list[list[str]]  # Groups of names for one tensor, the one that is saved first.


def _empty_table(positions: int, width: int) -> Any:
    return torch.empty(1, positions, width)


def skip_needless_work() -> None:
    """Names and shapes depend neither on initial values nor on log messages, which take most of the time."""
    base: Any = transformers.PreTrainedModel
    config: Any = transformers.PretrainedConfig
    base.init_weights = lambda self: self.tie_weights()
    config.__repr__ = lambda self: type(self).__name__
    for layer in (nn.Linear, nn.Embedding, nn.LayerNorm, nn.modules.conv._ConvNd):
        setattr(layer, "reset_parameters", lambda _: None)  # noqa: B010
    # In 4.39 these fill their position embeddings in a Python loop, which takes seconds.
    for name in ("Marian", "Pegasus"):
        module = importlib.import_module(f"transformers.models.{name.lower()}.modeling_{name.lower()}")
        embedding = getattr(module, f"{name}SinusoidalPositionalEmbedding")
        if isinstance(vars(embedding).get("_init_weight"), staticmethod):
            embedding._init_weight = staticmethod(lambda weight: weight)
    # So does VideoMAE, in every version. Its table is no parameter.
    videomae: Any = importlib.import_module("transformers.models.videomae.modeling_videomae")
    videomae.get_sinusoid_encoding_table = _empty_table
    # Constructors read dropout rates out of this, which a tensor without values cannot give.
    torch.linspace = functools.partial(torch.linspace, device="cpu")


def build(cls: Any, config_class: Any, raw: dict[str, Any]) -> Sample:
    config = config_class.from_dict(copy.deepcopy(raw))
    with torch.device("meta"):
        model = cls(config)
        model.tie_weights()
    state = {name: t for name, t in model.state_dict(keep_vars=True).items() if isinstance(t, torch.Tensor)}
    groups: dict[int, list[str]] = defaultdict(list)
    for name, tensor in state.items():
        groups[id(tensor)].append(name)
    tied = [_saved_name_first(model, names) for names in groups.values() if len(names) > 1]
    return Sample(raw, model, {name: list(tensor.shape) for name, tensor in state.items()}, tied)


def _saved_name_first(model: Any, names: list[str]) -> list[str]:
    # If the class allows dropping every name, save_pretrained keeps the last in alphabetical order.
    saved = next((name for name in names if not _is_dropped(model, name)), max(names))
    return sorted(names, key=lambda name: name != saved)


def _is_dropped(model: Any, name: str) -> bool:
    if IS_VERSION_5:
        return name in getattr(model, "all_tied_weights_keys", {})
    owners = [module for module in model.modules() if isinstance(module, transformers.PreTrainedModel)]
    return any(re.search(pattern, name) for owner in owners for pattern in owner._tied_weights_keys or ())


def saved_name_in_version_4(model: Any, name: str) -> str:
    families = getattr(transformers.modeling_utils, "VLMS", ())
    if any(family in base.__name__.lower() for base in type(model).__mro__ for family in families):
        for new, old in {new: old for old, new in model._checkpoint_conversion_mapping.items()}.items():
            name, count = re.subn(new, re.sub(r"\(.*\)", "", old.lstrip("^")), name)
            if count:
                break
    return name


def saved_shapes(sample: Sample) -> Shapes:
    """What save_pretrained would write if it kept every name of a tie."""
    if not IS_VERSION_5:
        return {saved_name_in_version_4(sample.model, name): shape for name, shape in sample.shapes.items()}
    state = {name: torch.empty(shape, device="meta") for name, shape in sample.shapes.items()}
    saved = transformers.core_model_loading.revert_weight_conversion(sample.model, state)
    return {name: list(tensor.shape) for name, tensor in saved.items()}


def may_be_absent(model: Any) -> list[str]:
    never_saved = [f"^{re.escape(name)}$" for name in model._keys_to_ignore_on_save or ()]
    return [*(model._keys_to_ignore_on_load_missing or ()), *never_saved]


def ignored_patterns(model: Any) -> set[str]:
    """Regular expressions for stored names that the loader passes over without a word."""
    patterns = set(model._keys_to_ignore_on_load_unexpected or ())
    for path, module in model.named_modules():
        owner = re.sub(r"\d+", r"\\d+", re.escape(path.rpartition(".")[2]))
        patterns |= {rf"{owner}\.{name}$" if owner else f"^{name}$" for name in module._non_persistent_buffers_set}
    return {pattern for pattern in patterns if "inv_freq" not in pattern and "position_ids" not in pattern}

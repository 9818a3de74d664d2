"""Saves a model of any size as the header that save_pretrained would write, over a sparse file."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from header import write_header


def _saved_tensors(model: Any) -> dict[str, Any]:
    state, seen = {}, set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in seen and name not in (model._keys_to_ignore_on_save or ()):
            state[name] = tensor.detach()
            seen.add(id(tensor))
    if transformers.__version__.startswith("5."):
        return dict(transformers.core_model_loading.revert_weight_conversion(model, state))
    families = getattr(transformers.modeling_utils, "VLMS", ())
    if not any(family in base.__name__.lower() for base in type(model).__mro__ for family in families):
        return state
    return {_older_name(name, model._checkpoint_conversion_mapping): tensor for name, tensor in state.items()}


def _older_name(name: str, mapping: dict[str, str]) -> str:
    for new, old in {new: old for old, new in mapping.items()}.items():
        if re.search(new, name):
            return re.sub(new, re.sub(r"\(.*\)", "", old.lstrip("^")), name)
    return name


def save_sparse(model_class: Any, config: Any, folder: Path) -> None:
    with torch.device("meta"):
        model = model_class(config)
        model.tie_weights()
    model.config.architectures = [model_class.__name__]
    model.config.save_pretrained(folder)
    write_header(folder / "model.safetensors", {name: list(t.shape) for name, t in _saved_tensors(model).items()})


def skip_values() -> None:
    base: Any = transformers.PreTrainedModel
    base.init_weights = lambda self: self.tie_weights()
    # Constructors read dropout rates out of this, which a tensor without values cannot give.
    torch.linspace = functools.partial(torch.linspace, device="cpu")

"""Observes what the absence of a tensor does to a model, without making the model's weights."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from globs import pattern_of
from reference import IS_VERSION_5
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

LARGEST_TABLE = 30_000_000
MOST_PARAMETERS_TO_RUN = 500_000_000


def _state(model: Any) -> dict[str, Any]:
    return {name: t for name, t in model.state_dict(keep_vars=True).items() if isinstance(t, torch.Tensor)}


def _owner(model: Any, name: str) -> Any:
    return model.get_submodule(name.rpartition(".")[0])


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Writes(TorchDispatchMode):
    """Notes the storages that are written to. A tensor's version does not show a write through `.data`."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and args and isinstance(args[0], torch.Tensor):
            self.storages.add(_storage(args[0]))
            if args[0].is_meta:
                return args[0]
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _marking_unset_memory() -> Iterator[None]:
    """torch.empty then gives NaN, or the largest integer."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _load_without(example: Any, absent: set[str], seed: int) -> tuple[dict[str, Any], set[str]]:
    """Takes the steps of from_pretrained. Gives the absent tensors' values, and the stored ones that it overwrote."""
    cls = type(example)
    torch.manual_seed(seed)
    arguments = (torch.float32, False, False, None) if IS_VERSION_5 else (False, False)
    with transformers.utils.ContextManagers(cls.get_init_context(*arguments)):
        model = cls(copy.deepcopy(example.config))
    stored = {name: tensor for name, tensor in _state(model).items() if name not in absent}
    before = {name: tensor.untyped_storage() for name, tensor in stored.items()}
    with _marking_unset_memory():
        if IS_VERSION_5:
            for tensor in stored.values():
                tensor._is_hf_initialized = True
            model._move_missing_keys_from_meta_to_device(absent, None, None, None)
        else:
            model._move_missing_keys_from_meta_to_cpu(sorted(absent), torch.float32, None)
    if not IS_VERSION_5:
        # It reads the stored tensors only after this, so it cannot overwrite them.
        model._initialize_missing_keys(sorted(absent), False)
        return {name: tensor for name, tensor in _state(model).items() if name in absent}, set()
    with _Writes() as writes:
        model._initialize_missing_keys(False)
    after = _state(model)
    kept = {storage._cdata for storage in before.values()} - writes.storages
    return {name: after[name] for name in absent}, {name for name in stored if _storage(after[name]) not in kept}


@functools.cache
def _unsaved_elsewhere() -> set[str]:
    """The buffers that BERT, from which many classes were copied, does not save at all."""
    with torch.device("meta"):
        model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=0))
    return {name for module in model.modules() for name in module._non_persistent_buffers_set}


def _is_computed(model: Any, name: str, value: Any) -> bool:
    """One value throughout, or zeros with one exception, is how a statistic or a learned buffer starts."""
    if value.is_meta or value.numel() == 0:
        return False
    if value.is_floating_point() or value.is_complex():
        return not value.isnan().any() and value.count_nonzero() > 1 and bool((value != value.flatten()[0]).any())
    if isinstance(module := _owner(model, name), nn.modules.batchnorm._NormBase):
        return module.momentum is not None  # Only without one is its count of batches ever read.
    if value.dtype != torch.bool and (value == torch.iinfo(value.dtype).max).any():
        return False
    return name.rpartition(".")[2] in _unsaved_elsewhere() or bool((value != value.flatten()[0]).any())


def rebuilt_patterns(model: Any, trainable: str = "^$") -> dict[str, bool]:
    """For each tensor, with # for its indices: whether the loader computes it, and spares all others as it does so.

    Only what training cannot change counts, and names that match `trainable`.
    """
    state = _state(model)
    verdicts = dict.fromkeys(map(pattern_of, state), False)
    groups: dict[str, set[str]] = defaultdict(set)
    for name in state:
        groups[pattern_of(name)].add(name)
    learned = {pattern_of(name) for name in state if state[name].requires_grad and not re.search(trainable, name)}
    # A frozen tower is large, and learned all the same.
    learned |= {pattern_of(name) for name in state if isinstance(_owner(model, name), nn.Linear)}
    learned |= {pattern_of(name) for name in state if state[name].numel() > LARGEST_TABLE}
    fixed = {pattern: names for pattern, names in groups.items() if pattern not in learned}
    if not fixed:
        return verdicts
    first, _ = _load_without(model, set().union(*fixed.values()), seed=1)
    computed = {p: names for p, names in fixed.items() if all(_is_computed(model, n, first[n]) for n in names)}
    always_overwritten = functools.cache(lambda: _load_without(model, set(), seed=0)[1])

    def are_rebuilt(names: set[str]) -> bool:
        second, overwritten = _load_without(model, names, seed=2)
        return all(torch.equal(first[n], second[n]) for n in names) and (
            not overwritten or overwritten <= always_overwritten()
        )

    if len(computed) > 1 and are_rebuilt(set().union(*computed.values())):
        return verdicts | dict.fromkeys(computed, True)
    return verdicts | {pattern: are_rebuilt(names) for pattern, names in computed.items()}


def _joins_two_models(model: Any) -> bool:
    return type(model).__name__.endswith("EncoderDecoderModel")


def _inputs(model: Any) -> dict[str, Any]:
    ids = torch.ones(1, 4, dtype=torch.long)
    inputs = {"decoder_input_ids": ids} if _joins_two_models(model) else {}
    if model.main_input_name != "pixel_values":
        return inputs | {"input_ids": ids}
    config = model.encoder.config if inputs else model.config
    return inputs | {"pixel_values": torch.ones(1, config.num_channels, config.image_size, config.image_size)}


def _outputs_by_parameter(model: Any) -> dict[str, set[str]]:
    """Runs the model once, and says which fields of its output depend on each parameter."""
    model = copy.deepcopy(model).to_empty(device="cpu").eval()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data.zero_()
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    fields: dict[str, set[str]] = defaultdict(set)
    for field, value in model(**_inputs(model), return_dict=True).items():
        pending = [leaf.grad_fn for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
        seen = set()
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += [earlier for earlier, _ in node.next_functions]
                if hasattr(node, "variable"):
                    fields[names.get(id(node.variable), "")].add(field)
    return fields


def pooler_uses(model: Any) -> dict[str, str]:
    """The tensors of a pooler on which no output depends ("unused"), or only `pooler_output` ("pooler")."""
    owner = "" if model.base_model is model else model.base_model_prefix + "."
    if _joins_two_models(model):
        owner = "encoder."
    pooler = [name for name, _ in model.named_parameters() if name.startswith(owner + "pooler.")]
    if not pooler:
        return {}
    if not owner and "add_pooling_layer" in inspect.signature(type(model).__init__).parameters:
        return dict.fromkeys(map(pattern_of, pooler), "pooler")
    # What a model does with one kind of input says nothing of the others.
    takes = inspect.signature(model.forward).parameters
    if model.num_parameters() > MOST_PARAMETERS_TO_RUN or ("input_ids" in takes) == ("pixel_values" in takes):
        return {}
    try:
        fields = _outputs_by_parameter(model)
    except Exception:  # It needs other inputs, so nothing is known.
        return {}
    used_by = set().union(*(fields[name] for name in pooler))
    if not used_by:
        return dict.fromkeys(map(pattern_of, pooler), "unused")
    is_extra = used_by == {"pooler_output"} and any("last_hidden_state" in one for one in fields.values())
    return dict.fromkeys(map(pattern_of, pooler), "pooler") if is_extra else {}

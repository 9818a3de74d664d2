"""Invents configs to verify an entry on: few layers, unequal widths, flipped switches and omitted fields."""

from __future__ import annotations

import contextlib
import copy
import json
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evaluate import Schema
from expression import NONE, Expr, walk
from reference import Sample

ATTEMPTS_PER_SAMPLE = 4
# Enough for a pattern such as "every sixth layer" to repeat.
DEEP_SAMPLE_LAYERS = 14
_COUNT = re.compile(r"(^|_)(layers?|depths?|blocks|experts)$|^num_layers_|^n_layers_")
_WIDTH = re.compile(r"(_dim|_size|_rank|_heads|_inner|_channels)$")
_TIE_FLAG = re.compile(r"^(tie_(?!encoder_decoder)|share_.*embed)")
# What is needed to build at all, in classes whose defaults leave it out.
_FALLBACKS: dict[str, Any] = {"head_dim": 64, "num_key_value_heads": 2, "pad_token_id": 0, "vocab_size": 1000}
_FALLBACKS |= {"prediction_length": 4, "rope_scaling": {"rope_type": "default", "mrope_section": [16, 24, 24]}}
_FALLBACKS |= {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2}
_FALLBACKS |= {"vocabulary_map": dict.fromkeys(["<image>", "<|extra_200|>"], 1)}
Raw = dict[str, Any]
# The same, for what is particular to one config class, or to one of diffusers' models.
STARTS: dict[str, Raw] = json.loads(Path(__file__).with_name("starting_configs.json").read_text())


def overlaid(raw: Raw, changes: Raw) -> Raw:
    nested = {name: value for name, value in changes.items() if value and isinstance(value, dict) and raw.get(name)}
    return raw | changes | {name: overlaid(raw[name], value) for name, value in nested.items()}


def is_tie_flag(name: str) -> bool:
    return bool(_TIE_FLAG.match(name))


def _levels(raw: Raw) -> Iterator[Raw]:
    yield raw
    for name, value in list(raw.items()):
        if isinstance(value, dict) and ("model_type" in value or name.endswith("config")):
            yield from _levels(value)


def _complete(level: Raw) -> None:
    """Mends defaults that their own class cannot be built from."""
    level.update({name: value for name, value in _FALLBACKS.items() if level.get(name, 0) is None})
    if level.get("layer_types", 0) is None and level.get("num_hidden_layers"):
        level["layer_types"] = ["full_attention"] * level["num_hidden_layers"]
    if isinstance(level.get("pad_token_id"), int):
        level["pad_token_id"] = 0
    width, heads = level.get("hidden_size"), level.get("num_attention_heads")
    if isinstance(width, int) and isinstance(heads, int) and heads and width % heads:
        level["hidden_size"] = width // heads * heads


def _strings(*roots: Expr) -> set[str]:
    return {part.value for part in walk(*roots) if isinstance(part.value, str)}


class Sampler:
    def __init__(self, defaults: Raw, schema: Schema, expressions: list[Expr], seed: str) -> None:
        self._random = random.Random(seed)
        self._defaults = json.loads(json.dumps(defaults, default=str))
        for level in _levels(self._defaults):
            for name in ("_name_or_path", "output_attentions"):  # Strict nested configs refuse what they wrote.
                level.pop(name, None)
            if level.get("use_pretrained_backbone"):  # That would download one.
                level["use_pretrained_backbone"] = False
        self._used = _strings(*expressions)
        self._alternatives: dict[str, list[Any]] = defaultdict(list)
        self._used |= {name for alias, name in schema.aliases.items() if alias in self._used}
        formulas = [formula for name, formula in schema.fields.items() if name in self._used]
        self._used |= _strings(*formulas)
        for test in walk(*expressions, *formulas):
            if test.op in ("==", "in") and test.args[0].op == "get":
                options = [part.value for part in walk(test.args[1]) if part.op == "const"]
                if test.args[1].op in ("const", "list") and not (test.op == "in" and "xielu" in options):
                    subject = test.args[0] if isinstance(test.args[0].args[1].value, str) else test.args[0].args[0]
                    if subject.op == "get":
                        self._alternatives[subject.args[1].value] += [None] if test.args[1] is NONE else options

    def samples(self, build: Callable[[Raw], Sample], layers_differ: bool, random_count: int = 4) -> list[Sample]:
        """The first has the default widths and switches. Raises what transformers does if that cannot be built."""
        base = self.first_buildable(build)
        found = [base]

        def attempt(raw: Raw) -> bool:
            with contextlib.suppress(Exception):  # Constructors reject configs with all sorts of exceptions.
                found.append(build(raw))
                return True
            return False

        attempt(self._without_defaults(base.raw, self._defaults))
        if layers_differ:
            attempt(self._shallow(self._defaults, DEEP_SAMPLE_LAYERS))
        for _ in range(random_count):
            any(attempt(self._mutated(base.raw, 0.5 / 2**retry)) for retry in range(ATTEMPTS_PER_SAMPLE))
        flags = self._tie_flags(base.raw)
        if attempt(self._with_flags(base.raw, dict.fromkeys(flags, True))) and found[-1].tied:
            attempt(self._with_flags(base.raw, dict.fromkeys(flags, False)))
            for flag in flags[:4] if len(flags) > 1 else ():
                for value in (True, False) if len(flags) > 2 else (True,):
                    attempt(self._with_flags(base.raw, dict.fromkeys(flags, not value) | {flag: value}))
        return found

    def first_buildable(self, build: Callable[[Raw], Sample]) -> Sample:
        completed = copy.deepcopy(self._defaults)
        for level in _levels(completed):
            _complete(level)
        shallow = self._shallow(completed)
        plain_rope = shallow | {"rope_scaling": None}
        for raw in (self._shallow(self._defaults), shallow, self._defaults, shallow | {"is_decoder": True}, plain_rope):
            with contextlib.suppress(Exception):
                return build(raw)
        return build(completed)

    def _shallow(self, raw: Raw, depth: int | None = None) -> Raw:
        raw = copy.deepcopy(raw)
        for level in _levels(raw):
            for name, count in list(level.items()):
                if _COUNT.search(name) and type(count) is int and count > 4 and "per_" not in name:
                    level[name] = few = min(count, 8 if "expert" in name else depth or self._random.choice([2, 3]))
                    for other, items in level.items():
                        if isinstance(items, list) and len(items) == count and "expert" not in name:
                            level[other] = items[: few - 1] + items[-1:]
                elif name in ("depths", "num_block_repeats") and isinstance(count, list):
                    level[name] = [min(blocks, 2) if type(blocks) is int else blocks for blocks in count]
        return raw

    def _without_defaults(self, raw: Raw, defaults: Raw) -> Raw:
        sparse = {}
        for name, value in raw.items():
            if isinstance(value, dict) and "model_type" in value:
                sparse[name] = self._without_defaults(value, defaults[name])
            elif name == "model_type" or (value != defaults.get(name) and "layer_types" not in name):
                sparse[name] = value
        return sparse

    def _mutated(self, raw: Raw, rate: float) -> Raw:
        raw = copy.deepcopy(raw)
        for level in _levels(raw):
            for name in sorted(self._used & level.keys() - {"model_type", "tie_encoder_decoder"}):
                if self._random.random() >= rate or isinstance(level[name], dict):
                    continue
                if self._random.random() < 0.1 and not _COUNT.search(name):
                    del level[name]
                else:
                    level[name] = self._other_value(name, level[name])
        if self._random.random() < rate and "num_labels" in self._used:
            raw["id2label"], raw["label2id"] = {str(i): f"c{i}" for i in range(5)}, {f"c{i}": i for i in range(5)}
        return raw

    def _other_value(self, name: str, value: Any) -> Any:
        options = sorted(set(self._alternatives[name]), key=repr)
        if isinstance(value, bool):
            return not value
        if isinstance(value, list):
            if all(isinstance(item, str) for item in value):
                return [self._random.choice(value + [option for option in options if option]) for _ in value]
            return [item * 2 if type(item) is int and item > 8 else item for item in value]
        if options and value is not None and (isinstance(value, str) or self._random.random() < 0.3):
            return self._random.choice(options)
        if type(value) is int and not name.endswith("_id"):
            return value + 1 if _COUNT.search(name) or value <= 0 else value * self._random.choice([2, 3, 4])
        return self._random.choice([16, 32, 96]) if value is None and _WIDTH.search(name) else value

    def _tie_flags(self, raw: Raw) -> list[tuple[int, str]]:
        flags = [(0, "tie_word_embeddings")]
        for position, level in enumerate(_levels(raw)):
            flags += [(position, name) for name, value in level.items() if is_tie_flag(name) and type(value) is bool]
        # Text models come last in a config, and matter most.
        return list(dict.fromkeys([flags[0], *reversed(flags)]))

    def _with_flags(self, raw: Raw, values: dict[tuple[int, str], bool]) -> Raw:
        raw = copy.deepcopy(raw)
        levels = list(_levels(raw))
        for (position, name), value in values.items():
            levels[position][name] = value
        return raw

"""Derives and verifies the entry of one of diffusers' model classes."""

from __future__ import annotations

import copy
import functools
import re
from typing import Any

import diffusers
import reference
import torch
from diffusers_tracer import DiffusersTracer, defaults_of
from encode import Encoder, row
from entry import Entry, judge_corrections
from evaluate import Config, Schema
from expression import ABSENT, RAW, SELF
from globs import globs
from layout import Line, flatten
from samples import STARTS, Sampler
from values import apply, is_data, lift
from verify import Verifier

RANDOM_SAMPLES = 12
MAX_LINES = 20_000
# The loader still takes the names that attention blocks had before diffusers 0.17.
_OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


class _OneSchema:
    """diffusers nests no config classes."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def schema(self, class_name: str) -> Schema:
        return self._schema

    def class_of_type(self, model_type: str) -> str:
        raise KeyError(model_type)


def model_classes() -> list[str]:
    exported = (
        getattr(diffusers, name)
        for name in [*diffusers._import_structure["models"], *diffusers._import_structure["pipelines"]]
    )
    models = (cls for cls in exported if isinstance(cls, type) and issubclass(cls, diffusers.ModelMixin))
    return sorted(cls.__name__ for cls in models if cls is not diffusers.ModelMixin)


def build(cls: Any, raw: dict[str, Any]) -> reference.Sample:
    with torch.device("meta"):
        model = cls(**copy.deepcopy(raw))
    return reference.Sample(raw, model, {name: list(tensor.shape) for name, tensor in model.state_dict().items()}, [])


def fill_diffusers_entry(entry: Entry) -> None:
    cls = getattr(diffusers, entry.name)
    defaults = {name: value for name, value in defaults_of(cls.__init__).items() if is_data(value)}
    schema = Schema({name: lift(apply("get", RAW, name, value)) for name, value in defaults.items()}, {})
    config_of = functools.partial(Config, _OneSchema(schema), entry.name)
    tracer = DiffusersTracer(config_of({}), {})
    model = tracer.instantiate(cls, [], {name: apply("get", SELF, name) for name in defaults})
    lines = flatten(model, MAX_LINES)
    stated = {name: None if value is ABSENT else value for name, value in defaults.items()}
    stated |= STARTS.get(entry.name, {})
    sampler = Sampler(stated, schema, [expr for line in lines for expr in line.expressions()], entry.name)
    samples = sampler.samples(functools.partial(build, cls), layers_differ=False, random_count=RANDOM_SAMPLES)

    verifier = Verifier(lines)
    for line in lines:
        line.spellings = [line.name]
    verifier.drop_idle_lines(config_of(samples[0].raw), samples[0])
    for sample in samples:
        verifier.check(config_of(sample.raw), sample.shapes)
    entry.samples = len(samples)
    judge_corrections(entry, verifier, tracer.gaps)

    encoder = Encoder()
    ignored = {glob for text in reference.ignored_patterns(samples[0].model) for glob in globs(text)}
    entry.rows = [
        row("config", entry.name),
        *encoder.lines(lines, ""),
        *(row("accept", pattern) for pattern in sorted(verifier.unforeseen)),
        *([row("ignore", *sorted(ignored))] if ignored else []),
        *_loading_rows(entry.name, lines, encoder),
    ]
    entry.schemas[entry.name] = encoder.schema(schema)
    entry.shared = encoder.shared


def _loading_rows(name: str, lines: list[Line], encoder: Encoder) -> list[str]:
    successors = diffusers.models.model_loading_utils._CLASS_REMAPPING_DICT.get(name, {})
    rows = [row("becomes", "norm_type", value, successor) for value, successor in sorted(successors.items())]
    if any(re.search(r"attentions\.[^.]+\.to_q\.", line.name) for line in lines):
        renames = [row(rf"\.{old}\.(weight|bias)$", "", f".{new}.${{1}}") for old, new in _OLD_ATTENTION_NAMES.items()]
        rows.append(row("renames", encoder.share(renames)))
    if kept := getattr(diffusers, name)._keep_in_fp32_modules:
        rows.append(row("float32", *sorted([kept] if isinstance(kept, str) else kept)))
    return rows

"""Derives and verifies the entry of one model class."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import reference
import transformers
from configs import ConfigCatalog
from encode import Encoder, row
from expression import SELF, walk
from globs import globs
from layout import Line, flatten
from loading import loading_rows
from samples import STARTS, Sampler, overlaid
from spellings import spell, with_numbers
from ties import find_ties, flag_ties_layers
from tracer import Tracer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from verify import Verifier

SAMPLES_CHECKED_ON_DISK = 3
# With more of its lines corrected than this, the trace has misread the class and the rest is suspect too.
MOST_CORRECTED = 0.5
_catalog = ConfigCatalog()


@dataclass
class Entry:
    name: str
    rows: list[str] = field(default_factory=list)
    shared: dict[str, list[str]] = field(default_factory=dict)
    schemas: dict[str, dict[str, str]] = field(default_factory=dict)  # By config class, then by field.
    ties_by_default: bool | None = None
    samples: int = 0
    remarks: list[str] = field(default_factory=list)


def make_entry(name: str, fill: Callable[[Entry], None]) -> Entry:
    """Depends only on the installed libraries: the tracer counts its steps, and the name seeds the samples."""
    entry = Entry(name)
    try:
        fill(entry)
    except Exception as error:
        entry.rows = [row("unknown", type(error).__name__)]
        entry.remarks.insert(0, f"unknown: {error!r}"[:300])
    return entry


def judge_corrections(entry: Entry, verifier: Verifier, gaps: list[str]) -> None:
    corrected = {re.sub(r"\d+", "*", text.split()[0]): text for text in verifier.corrections}
    entry.remarks = list(corrected.values())
    lines = verifier.lines
    if len(corrected) > MOST_CORRECTED * len(lines) or not any(line.kind == "tensor" for line in lines):
        entry.remarks += sorted(set(gaps))
        raise ValueError("the trace does not explain the model")


def fill_entry(model_type: str | None, entry: Entry) -> None:
    cls = getattr(transformers, entry.name)
    config_class = cls.config_class or CONFIG_MAPPING[model_type]
    example = _catalog.instance(config_class, {})
    tracer = Tracer(example, _catalog.classes)
    lines = flatten(tracer.instantiate(cls, [SELF], {}))
    expressions = [expr for line in lines for expr in line.expressions()]
    start = STARTS.get(entry.name, STARTS.get(config_class.__name__, {}))
    sampler = Sampler(
        overlaid(config_class().to_dict(), start), _catalog.schema(example.class_name), expressions, entry.name
    )
    layers_differ = any(step.value.free and not step.index for line in lines for step in line.scope)
    built = sampler.samples(functools.partial(reference.build, cls, config_class), layers_differ)
    samples = [(_catalog.instance(config_class, sample.raw), sample) for sample in built]
    model = built[0].model

    verifier = Verifier(lines)
    verifier.drop_idle_lines(*samples[0])
    for config, sample in samples:
        verifier.check(config, sample.shapes)
    ties = find_ties(verifier, samples)
    _excuse(lines, reference.may_be_absent(model))
    spell(lines, model)
    if any(line.parts or len(line.spellings) > 1 for line in lines) or reference.IS_VERSION_5:
        for config, sample in samples[:SAMPLES_CHECKED_ON_DISK]:
            with contextlib.suppress(RuntimeError, ValueError):  # Some conversions need real values.
                verifier.check(config, reference.saved_shapes(sample), on_disk=True)
    entry.samples = len(samples)
    judge_corrections(entry, verifier, tracer.gaps)

    encoder = Encoder()
    ignored = {
        glob for sample in built[:3] for text in reference.ignored_patterns(sample.model) for glob in globs(text)
    }
    entry.rows = [
        row("config", config_class.__name__, model.base_model_prefix, config_class.model_type),
        *encoder.lines(lines, model.base_model_prefix),
        *(row("tie", tie.source, tie.alias, encoder.expression(tie.condition, {})) for tie in ties),
        *([row("tied-layers")] if flag_ties_layers(ties, samples) else []),
        *(row("accept", pattern) for pattern in sorted(verifier.unforeseen)),
        *([row("ignore", *sorted(ignored))] if ignored else []),
        *(loading_rows(model, encoder) if reference.IS_VERSION_5 else []),
    ]
    entry.ties_by_default = _ties_by_default(config_class)
    _add_schemas(entry, encoder, [config_class.__name__], built[0].raw)
    entry.shared = encoder.shared


def _excuse(lines: list[Line], patterns: list[str]) -> None:
    """Makes optional what the loader does not report as missing, whichever index a pattern names."""
    loosened = [re.sub(r"(?<=\.)\d+(?=\\?\.)", r"\\d+", pattern) for pattern in patterns]
    for line in lines:
        if line.kind in ("tensor", "shared") and any(
            re.search(p, with_numbers(line.name)) for p in (loosened if line.holes else patterns)
        ):
            line.kind = "optional"


def _ties_by_default(config_class: Any) -> bool | None:
    config = config_class()
    flags = {getattr(level, "tie_word_embeddings", None) for level in (config, getattr(config, "text_config", None))}
    flags.discard(None)
    return bool(flags.pop()) if len(flags) == 1 else None


def _add_schemas(entry: Entry, encoder: Encoder, pending: list[str], raw: dict[str, Any]) -> None:
    """Adds the given config classes, and those that they or the example may nest."""
    nested_types = re.findall(r"'model_type': '([^']+)'", repr(raw))
    pending += [_catalog.class_of_type(name) for name in nested_types if name in CONFIG_MAPPING]
    while pending:
        name = pending.pop()
        if name not in entry.schemas:
            schema = _catalog.schema(name)
            entry.schemas[name] = encoder.schema(schema)
            made = [part.args[0].value for part in walk(*schema.fields.values()) if part.op == "config"]
            pending += filter(None, made)

"""Finds which names share a tensor in real models, and the condition on the config that explains when."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from evaluate import Config, EvaluationError, Evaluator
from expression import FALSE, SELF, TRUE, UNKNOWN, Expr, const, make
from reference import IS_VERSION_5, Sample
from samples import is_tie_flag
from verify import Verifier


@dataclass
class Tie:
    source: str
    alias: str
    condition: Expr


def find_ties(verifier: Verifier, samples: list[tuple[Config, Sample]]) -> list[Tie]:
    pairs: dict[tuple[str, str], None] = {}
    for config, sample in samples:
        tensors = verifier.predict(config, on_disk=False).tensors if sample.tied else {}
        for group in sample.tied:
            lines = [tensors[name][0] for name in group if name in tensors]
            if any(line.holes for line in lines):
                # Which of the repeated modules is saved is not modelled, so no one of them is required.
                is_one_line = len(lines) == len(group) and len(set(lines)) == 1
                for line in lines:
                    line.kind = "shared" if is_one_line and line.kind != "optional" else "optional"
            else:
                pairs.update(dict.fromkeys((group[0], alias) for alias in group[1:]))
    flags = list(_flags(samples[0][0], SELF)) if pairs else []
    flags.sort(key=lambda flag: (flag.args[0] is SELF) != IS_VERSION_5)
    candidates = [TRUE, *flags, *(make(op, a, b) for a, b in itertools.combinations(flags, 2) for op in ("or", "and"))]
    return [Tie(source, alias, _explanation(source, alias, candidates, samples)) for source, alias in pairs]


def flag_ties_layers(ties: list[Tie], samples: list[tuple[Config, Sample]]) -> bool:
    """Whether clearing tie_word_embeddings also parts tensors that repeated modules share, as only version 5 does."""
    if not IS_VERSION_5 or not ties:
        return False
    named = {tie.alias for tie in ties}
    sharing = [sample for _, sample in samples if any(named.isdisjoint(group) for group in sample.tied)]
    return bool(sharing) and all(sample.raw.get("tie_word_embeddings") is not False for sample in sharing)


def _flags(config: Config, path: Expr) -> Iterator[Expr]:
    names = {"tie_word_embeddings", *config.raw, *config.schemas.schema(config.class_name).fields}
    for name in sorted(names):
        if is_tie_flag(name):
            yield make("get", path, const(name), FALSE)
        elif name.endswith(("config", "decoder")):
            try:
                nested = config.read(name)
            except EvaluationError:
                continue
            if isinstance(nested, Config):
                yield from _flags(nested, make("get", path, const(name)))


def _explanation(source: str, alias: str, candidates: list[Expr], samples: list[tuple[Config, Sample]]) -> Expr:
    samples = [(config, sample) for config, sample in samples if source in sample.shapes and alias in sample.shapes]
    if not any(sample.raw.get("tie_word_embeddings") is False for _, sample in samples):
        return UNKNOWN  # The pair exists only under a rare switch, and was never seen with the usual flag off.
    observed = [
        (Evaluator(config), any(source in group and alias in group for group in sample.tied))
        for config, sample in samples
    ]
    for candidate in candidates:
        try:
            values = [(evaluator.evaluate(candidate), tied) for evaluator, tied in observed]
        except EvaluationError:
            continue
        if all(value is not UNKNOWN and bool(value) == tied for value, tied in values):
            return candidate
    return UNKNOWN

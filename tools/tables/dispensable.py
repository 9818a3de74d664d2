#!/usr/bin/env python3
"""Regenerates the table of tensors that a checkpoint may lack, for the installed transformers."""

from __future__ import annotations

import argparse
import copy
import functools
import json
import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch
import transformers
from absence import pooler_uses, rebuilt_patterns
from encode import row
from evaluate import Schema
from reference import IS_VERSION_5, Sample
from samples import STARTS, Raw, Sampler, overlaid
from table import read_records, write_records

TABLE = Path(__file__).resolve().parents[2] / "rules/data/architectures"
VERSIONS = {"4.57": 4, "5.27": 5}
# Switches that may choose between a computed table and a learned one of the same name.
_SWITCH = re.compile(r"sinusoid|sincos|learn|trainable|freeze|frozen")


def _build(cls: Any, config_class: Any, raw: Raw) -> Sample:
    with torch.device("meta"):
        return Sample(raw, cls(config_class.from_dict(copy.deepcopy(raw))), {}, [])


def _flips(raw: Raw, pointer: str = "") -> Iterator[tuple[str, Any, Raw]]:
    """Each switch's JSON pointer, its other value, and the config with that value."""
    for name, value in raw.items():
        if isinstance(value, bool) and _SWITCH.search(str(name)):
            yield f"{pointer}/{name}", not value, raw | {name: not value}
        elif value == "sincos":
            yield f"{pointer}/{name}", "random", raw | {name: "random"}
        elif re.fullmatch("position_embeddings?_type", str(name)) and value != "rotary":
            yield f"{pointer}/{name}", "rotary", raw | {name: "rotary"}
        elif isinstance(value, dict):
            yield from ((at, flag, raw | {name: nested}) for at, flag, nested in _flips(value, f"{pointer}/{name}"))


def _rows(name: str, config_name: str) -> list[str]:
    cls, config_class = getattr(transformers, name), getattr(transformers, config_name, None)
    config_class = config_class or cls.config_class
    build = functools.partial(_build, cls, config_class)
    defaults = overlaid(config_class().to_dict(), STARTS.get(name, STARTS.get(config_name, {})))
    sample = Sampler(defaults, Schema({}, {}), [], name).first_buildable(build)
    verdicts = rebuilt_patterns(sample.model)
    conditions: dict[str, list[str]] = {pattern: [] for pattern, is_rebuilt in verdicts.items() if is_rebuilt}
    rows = [row(use, pattern) for pattern, use in pooler_uses(sample.model).items()]
    for pointer, value, raw in _flips(sample.raw):
        switch = [pointer, json.dumps(value)]
        try:
            flipped = build(raw).model
        except Exception:  # The class has no such variant.
            continue
        frozen = rebuilt_patterns(flipped)
        # Version 5 trains some tables that 4 froze, and still computes them for a checkpoint of 4.
        computed = rebuilt_patterns(flipped, "position") if IS_VERSION_5 and "sinusoid" in pointer else frozen
        for pattern, is_rebuilt in frozen.items():
            if pattern in conditions and not is_rebuilt:
                conditions[pattern] += ["unless", *switch]
            elif pattern not in conditions and computed[pattern]:
                writer = [] if is_rebuilt else ["unless", "/transformers_version", '"5.*"']
                rows.append(row("rebuilt", pattern, "if", *switch, *writer))
    return sorted(rows + [row("rebuilt", pattern, *cells) for pattern, cells in conditions.items()])


def _record(job: tuple[str, str]) -> tuple[str, list[str]]:
    try:
        return f"class {job[0]}", _rows(*job)
    except Exception as error:  # Such a class is excused nothing.
        print(f"{job[0]}: {error!r}"[:200], flush=True)
        return f"class {job[0]}", []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", metavar="REGEX", help="derive these classes, and fail if the table has other entries")
    arguments = parser.parse_args()
    major = VERSIONS.get(".".join(transformers.__version__.split(".")[:2]))
    if major is None:
        sys.exit(f"the table describes transformers {', '.join(VERSIONS)}, not {transformers.__version__}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    config: Any = transformers.PretrainedConfig
    config.__repr__ = lambda self: type(self).__name__  # Log messages would take much of the time.
    # Constructors read dropout rates out of this, which a tensor without values cannot give.
    torch.linspace = functools.partial(torch.linspace, device="cpu")

    jobs = [
        (header.split()[1], rows[0].split("\t")[1])
        for header, rows in read_records(TABLE / f"transformers{major}.txt").items()
        if header.startswith("class ") and rows[0].startswith("config")
    ]
    jobs = [job for job in jobs if re.search(arguments.only or "", job[0])]
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
        records = dict(pool.map(_record, jobs, chunksize=8))
    path = TABLE / f"dispensable{major}.txt"
    if not arguments.only:
        write_records(path, {header: rows for header, rows in records.items() if rows})
        return
    known = read_records(path)
    if outdated := {header: rows for header, rows in records.items() if known.get(header, []) != rows}:
        sys.exit(f"the table has other entries than {outdated}")


if __name__ == "__main__":
    main()

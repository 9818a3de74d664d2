#!/usr/bin/env python3
"""Regenerates the table of diffusers' models, pipelines and schedulers."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import re
import sys
from typing import Any

import diffusers
from architectures import TABLE, prepare, summarize
from diffusers_entry import fill_diffusers_entry, model_classes
from encode import Encoder, row
from entry import Entry, make_entry
from table import Records, outdated_classes, replace_file, shared_records

FILE = TABLE / "diffusers.txt"
VERSION = "0.43"


def _other_records() -> Records:
    records: Records = {"library diffusers": [VERSION]}
    for name in [*diffusers._import_structure["pipelines"], *diffusers._import_structure["schedulers"]]:
        cls: Any = getattr(diffusers, name)
        bases = getattr(cls, "__mro__", ())
        if diffusers.SchedulerMixin in bases:
            records[f"scheduler {name}"] = []
        elif diffusers.DiffusionPipeline in bases:
            components, _ = cls._get_signature_keys(cls)
            needed = [one for one in components if one not in (*cls._optional_components, "args", "kwargs")]
            records[f"pipeline {name}"] = [row("needs", *needed)]
    return records


def _write(entries: list[Entry]) -> None:
    encoder, records = Encoder(), _other_records()
    for entry in entries:
        records[f"class {entry.name}"] = entry.rows
        for name, fields in entry.schemas.items():
            records[f"config {name}"] = [row("fields", encoder.share(sorted(fields.values())))]
    replace_file(FILE, records, shared_records(FILE, entries) | encoder.shared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="derive these classes, and fail if the table has other entries")
    only = parser.parse_args().only
    if not diffusers.__version__.startswith(f"{VERSION}."):
        sys.exit(f"the table describes diffusers {VERSION}, not {diffusers.__version__}")
    prepare()
    diffusers.logging.set_verbosity(diffusers.logging.CRITICAL)
    names = [name for name in model_classes() if re.search(only or "", name)]
    with multiprocessing.get_context("fork").Pool() as pool:
        entries = pool.map(functools.partial(make_entry, fill=fill_diffusers_entry), names, chunksize=4)
    summarize(f"diffusers {VERSION}", entries)
    if not only:
        _write(entries)
    elif outdated := outdated_classes(FILE, entries):
        sys.exit(f"the table has other entries for {', '.join(outdated)}")


if __name__ == "__main__":
    main()

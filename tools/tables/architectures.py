#!/usr/bin/env python3
"""Regenerates the table of architectures for the installed transformers. Run it once with each version."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import gc
import json
import multiprocessing
import os
import re
import sys
import warnings
from pathlib import Path

os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import reference
import transformers
from entry import Entry, fill_entry, make_entry
from table import classes_by_type, outdated_classes, write_table

TABLE = Path(__file__).resolve().parents[2] / "rules/data/architectures"
FILES = {
    "4.39": "transformers4.39.txt",
    "4.57": "transformers4.txt",
    "5.17": "transformers5.17.txt",
    "5.27": "transformers5.txt",
}


def _exported_models() -> set[str]:
    modules = transformers._class_to_module
    return {
        name
        for name, module in modules.items()
        if re.search(r"\.modeling_(?!tf_|flax_|auto)|^models\.\w+$", module)
        and re.search(r"Model|For[A-Z]", name)
        and not re.search(r"PreTrainedModel|PretrainedModel|Config|Output|^(TF|Flax|Auto)", name)
    }


def _entry(cache: Path | None, redo: str | None, job: tuple[str, str | None]) -> Entry:
    path = cache and cache / f"{job[0]}.json"
    if path and path.exists() and not (redo and re.search(redo, job[0])):
        return Entry(**json.loads(path.read_text()))
    entry = make_entry(job[0], functools.partial(fill_entry, job[1]))
    if path:
        path.write_text(json.dumps(dataclasses.asdict(entry)))
    return entry


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--cache", type=Path, help="keep each class's entry in this folder, and reuse it")
    parser.add_argument("--redo", metavar="REGEX", help="derive these classes again although they are cached")
    parser.add_argument("--only", metavar="REGEX", help="derive these classes, and fail if the table has other entries")
    return parser.parse_args()


def prepare() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    sys.setrecursionlimit(10_000)
    gc.set_threshold(100_000)  # Collections would otherwise keep rescanning the imported models.
    reference.skip_needless_work()


def summarize(library: str, entries: list[Entry]) -> None:
    for entry in entries:
        if entry.remarks:
            print(f"{entry.name}: {len(entry.remarks)} remarks:", "; ".join(entry.remarks[:3]))
    known = [entry for entry in entries if not entry.rows[0].startswith("unknown")]
    print(
        f"{library}: {len(known)} of {len(entries)} classes known, "
        f"{sum(not entry.remarks for entry in known)} without a correction, "
        f"verified on {sum(entry.samples for entry in known)} configs"
    )


def main() -> None:
    arguments = _arguments()
    version = ".".join(transformers.__version__.split(".")[:2])
    if version not in FILES:
        sys.exit(f"the table describes transformers {', '.join(FILES)}, not {version}")
    prepare()
    cache = arguments.cache and arguments.cache / version
    if cache:
        cache.mkdir(parents=True, exist_ok=True)

    types: dict[str, str | None] = dict.fromkeys(_exported_models())
    types |= {name: model_type for model_type, names in classes_by_type().items() for name in names}
    jobs = sorted(job for job in types.items() if re.search(arguments.only or "", job[0]))
    with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
        entries = pool.map(functools.partial(_entry, cache, arguments.redo), jobs, chunksize=8)
    summarize(f"transformers {version}", entries)
    if not arguments.only:
        TABLE.mkdir(exist_ok=True)
        write_table(TABLE / FILES[version], entries)
    elif outdated := outdated_classes(TABLE / FILES[version], entries):
        sys.exit(f"the table has other entries for {', '.join(outdated)}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Regenerates the installed transformers' table in text/: its tokenizer classes, and what its configs accept."""

from __future__ import annotations

import importlib.util
import re
import sys
import warnings
from pathlib import Path

import torch
import transformers
from config_records import generator_lists, type_records
from table import Records, write_records
from tokenizer_records import tokenizer_records
from transformers import activations

FOLDER = Path(__file__).resolve().parents[2] / "rules/data/text"
TABLES = {"4.39": "transformers4.39.txt", "4.57": "transformers4.txt", "5.27": "transformers5.txt"}


def _lists() -> dict[str, list[str]]:
    generic = transformers.PreTrainedTokenizerFast
    lists = {
        "activations": list(activations.ACT2CLS),
        "dtypes": [name for name, value in vars(torch).items() if isinstance(value, torch.dtype)],
        "generation-settings": [name for name in vars(transformers.GenerationConfig()) if not name.startswith("_")],
        "methods": [name for name in dir(generic) if not name.startswith("_") and callable(getattr(generic, name))],
    }
    if not transformers.__version__.startswith("4.39"):
        environment = transformers.utils.chat_template_utils._compile_jinja_template("").environment
        caches = transformers.generation.configuration_utils.ALL_CACHE_IMPLEMENTATIONS
        lists |= generator_lists() | {
            "processors": [
                name for name in dir(transformers) if re.search("(Processor(Fast|Pil)?|FeatureExtractor)$", name)
            ],
            "filters": list(environment.filters),
            "tests": list(environment.tests),
            "caches": [name for name in (*caches, "paged") if _is_cache(name)],
        }
    return lists


def _is_cache(name: str) -> bool:
    try:
        transformers.GenerationConfig(cache_implementation=name)
    except ValueError:
        return False
    return True


def main() -> None:
    table = TABLES.get(".".join(transformers.__version__.split(".")[:2]))
    if table is None:
        sys.exit(f"there is no table for transformers {transformers.__version__}")
    if importlib.util.find_spec("sentencepiece") is None:
        sys.exit("without sentencepiece, transformers hides the tokenizer classes that need it")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    records: Records = {f"list {name}": ["\t".join(sorted(set(items)))] for name, items in _lists().items()}
    write_records(FOLDER / table, records | tokenizer_records() | type_records(FOLDER / TABLES["4.57"]))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Writes popular models at full size over sparse files, with the terse configs of popular.json.

save_pretrained spells out every field. Published configs omit defaults, use old names and swap nested models, so
these are written in their style. They are not copies of any.
"""

from __future__ import annotations

import argparse
import copy
import json
from pathlib import Path

import transformers
from sparse import save_sparse, skip_values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    skip_values()
    for name, raw in json.loads(Path(__file__).with_suffix(".json").read_text()).items():
        try:
            model_class = getattr(transformers, raw["architectures"][0])
            save_sparse(model_class, model_class.config_class.from_dict(copy.deepcopy(raw)), root / name)
        except (AttributeError, KeyError, TypeError, ValueError) as error:  # This version lacks the model.
            print("skipped", name, repr(error)[:80])
            continue
        (root / name / "config.json").write_text(json.dumps(raw | {"transformers_version": transformers.__version__}))


if __name__ == "__main__":
    main()

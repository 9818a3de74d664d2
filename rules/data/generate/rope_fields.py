#!/usr/bin/env python3
"""Regenerates rope.json: each model type's RoPE fields in transformers 4, and their defaults."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

TABLE = Path(__file__).resolve().parent.parent / "rope.json"
# For each setting, its field names. A config that has two of them computes the later from the earlier.
SETTINGS = {
    "theta": ("rotary_emb_base", "global_rope_theta", "rope_theta"),
    "sliding_theta": ("rope_local_base_freq", "local_rope_theta"),
    "partial": ("rotary_pct", "partial_rotary_factor"),
    "scaling": ("rope_scaling",),
}


def _settings(model_type: str) -> dict[str, list[Any]]:
    try:
        own = vars(CONFIG_MAPPING[model_type]())
    except (ValueError, TypeError, ImportError, OSError):  # Composite types have no default config.
        return {}
    present = {setting: [name for name in names if name in own] for setting, names in SETTINGS.items()}
    settings = {setting: [names[0], own[names[0]]] for setting, names in present.items() if names}
    return settings | _scaling_keys(model_type) if "scaling" in settings else settings


def _scaling_keys(model_type: str) -> dict[str, list[Any]]:
    """A few configs validate rope_scaling by themselves, and refuse any key but these beside `type`."""
    try:
        CONFIG_MAPPING[model_type](rope_scaling={"type": "linear", "rope_type": "linear", "factor": 2.0, "more": 1})
    except (ValueError, KeyError, TypeError) as error:
        if "with two fields" in str(error):
            return {"scaling_keys": ["factor"]}
        if "with three fields" in str(error):
            return {"scaling_keys": ["short_factor", "long_factor"]}
    return {}


def main() -> None:
    if not transformers.__version__.startswith("4.57."):
        sys.exit(f"the table describes transformers 4.57, not {transformers.__version__}")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    table = {model_type: _settings(model_type) for model_type in sorted(CONFIG_MAPPING.keys())}
    lines = [f"  {json.dumps(name)}: {json.dumps(settings)}" for name, settings in table.items() if "theta" in settings]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Regenerates rope.json: each model type's RoPE fields in transformers 4.57 and 4.39, and what those really obey.

    rope_fields.py PYTHON_WITH_4.57 PYTHON_WITH_4.39    run it under transformers 5

That a config has a field proves nothing. So each setting is tried on a tiny model of each type, and counts as obeyed
if the older release, given the older spelling, computes what transformers 5 does.
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from tiny_models import POSITIONS, Json, agree, build, config_classes, model_class, quieten, result_of, tiny_settings

TABLE = Path(__file__).resolve().parents[2] / "rules/data/rope.json"
RELEASES = ("4.57", "4.39")
# For each setting, its field names. A config that has two of them computes the later from the earlier.
FIELDS = {
    "theta": ("rotary_emb_base", "global_rope_theta", "rope_theta"),
    "sliding_theta": ("rope_local_base_freq", "local_rope_theta"),
    "partial": ("rotary_pct", "partial_rotary_factor"),
    "scaling": ("rope_scaling",),
}
LENGTH = "original_max_position_embeddings"
# A name with a plus is a kind with a further key, which some classes read in their own way.
SCALINGS: dict[str, Json] = {
    "linear": {"factor": 3.0},
    "dynamic": {"factor": 3.0},
    "dynamic+alpha": {"factor": 2.0, "alpha": 9.0},
    "yarn": {"factor": 2.0, LENGTH: 16, "beta_fast": 2.0, "beta_slow": 0.1},
    "yarn+mscale_all_dim": {"factor": 2.0, LENGTH: 16, "mscale": 1.5, "mscale_all_dim": 0.5},
    "llama3": {"factor": 3.0, LENGTH: 16, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": {LENGTH: 16},
}
# What a type needs in every scaling, or even without one.
MORE_SCALING: dict[str, Json] = {"phimoe": {"short_mscale": 1.2, "long_mscale": 1.4}}
SECTIONS = {"qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text", "glm4v_text", "glm4v_moe_text"}


def _fields(config_class: Any) -> Json:
    try:
        own = vars(config_class())
    except Exception:  # Composite types have no default config, and a few need another package.
        return {}
    present = {setting: [name for name in names if name in own] for setting, names in FIELDS.items()}
    fields: Json = {setting: [names[0], own[names[0]]] for setting, names in present.items() if names}
    return fields | _scaling_keys(config_class) if "scaling" in fields else fields


def _scaling_keys(config_class: Any) -> Json:
    """Some configs validate rope_scaling by themselves, and refuse any key but these beside `type`."""
    try:
        config_class(rope_scaling={"type": "linear", "rope_type": "linear", "factor": 2.0, "more": 1})
    except (ValueError, KeyError, TypeError) as error:
        if "with two fields" in str(error):
            return {"scaling_keys": ["factor"]}
        if "with three fields" in str(error):
            return {"scaling_keys": ["short_factor", "long_factor"]}
    return {}


def _result(config_class: Any, settings: Json, weights: Any) -> torch.Tensor | None:
    with contextlib.suppress(Exception):  # A setting that raises is not obeyed.
        return result_of(build(config_class, settings, weights))
    return None


def _trials(model_type: str, usual: Json) -> dict[str, Json]:
    """One `rope_parameters` for each setting, and a plain one."""
    main = usual.get("full_attention", usual)
    plain: Json = {"rope_type": "default", "rope_theta": 100.0}
    plain |= {key: main[key] for key in ("partial_rotary_factor",) if key in main}
    pairs = int(8 * plain.get("partial_rotary_factor", 1))
    if model_type in SECTIONS:
        plain["mrope_section"] = [pairs - 2, 1, 1]
    trials = {"plain": plain, "theta": plain | {"rope_theta": 7.0}, "partial": plain | {"partial_rotary_factor": 0.75}}
    for kind, values in SCALINGS.items():
        trials[kind] = plain | {"rope_type": kind.partition("+")[0]} | values | MORE_SCALING.get(model_type, {})
    trials["longrope"] |= {"short_factor": [1.5] * pairs, "long_factor": [3.0] * pairs}
    if "full_attention" not in usual:
        return trials
    by_layer = {name: {"full_attention": one, "sliding_attention": plain} for name, one in trials.items()}
    by_layer["sliding_theta"] = {"full_attention": plain, "sliding_attention": trials["theta"]}
    by_layer["theta"] = {"full_attention": trials["theta"], "sliding_attention": trials["theta"]}
    return by_layer


def _older_spelling(parameters: Json, fields: Json) -> Json:
    """As rules/config/rope.cpp writes it."""
    scaling = dict(parameters.get("full_attention", parameters))
    spelling = {fields["theta"][0]: scaling.pop("rope_theta")}
    if "sliding_theta" in fields and "sliding_attention" in parameters:
        spelling[fields["sliding_theta"][0]] = parameters["sliding_attention"]["rope_theta"]
    if "partial_rotary_factor" in scaling:
        spelling[fields.get("partial", ["partial_rotary_factor"])[0]] = scaling.pop("partial_rotary_factor")
    if scaling["rope_type"] == "longrope":
        spelling[LENGTH] = scaling[LENGTH]
    if scaling == {"rope_type": "default"}:
        return spelling | {"rope_scaling": None}
    if "scaling_keys" in fields:
        scaling = {"type": scaling["rope_type"]} | {key: scaling.get(key) for key in fields["scaling_keys"]}
    return spelling | {"rope_scaling": scaling}


def _prepare(config_class: Any, folder: Path) -> tuple[Json, Any]:
    settings = tiny_settings(config_class)
    model = build(config_class, settings)
    model.save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    trials = _trials(config_class.model_type, saved["rope_parameters"])
    configs = {name: saved | settings | {"rope_parameters": one} for name, one in trials.items()}
    # Hunyuan's alpha makes the scaling static, so it says nothing of inputs past the positions.
    configs["dynamic+alpha"]["max_position_embeddings"] = 2 * POSITIONS
    return configs, model.state_dict()


def _older_results(scratch: Path) -> None:
    classes, results = config_classes(), {}
    for model_type, trials in json.loads((scratch / "trials.json").read_text()).items():
        with contextlib.suppress(Exception):  # The type then counts as untried.
            config = classes[model_type].from_dict(json.loads(json.dumps(trials["plain"])))
            weights = model_class(type(config)).from_pretrained(scratch / model_type, config=config).state_dict()
            results[model_type] = {name: _result(type(config), one, weights) for name, one in trials.items()}
    torch.save(results, scratch / "results.pt")


def _ask(python: str, *arguments: str) -> str:
    return subprocess.run([python, __file__, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def _verdicts(wanted: Json, respelled: Json, found: Json) -> Json:
    """`idle` lists what makes no difference in transformers 5. Neither list is there for a type that did not run."""
    obeyed = [name for name in wanted if agree(found.get(name), wanted[name]) and agree(respelled[name], wanted[name])]
    if "plain" not in obeyed:
        return {}
    idle = [name for name in wanted if name != "plain" and agree(wanted[name], wanted["plain"])]
    return {"obeys": [name for name in obeyed if name not in ("plain", *idle)]} | ({"idle": idle} if idle else {})


def _release_table(python: str, release: str, scratch: Path) -> dict[str, Json]:
    table: dict[str, Json] = json.loads(_ask(python, "--fields", release))
    classes, older_trials, newer = config_classes(), {}, {}
    for model_type, fields in table.items():
        if (unscaled := getattr(classes.get(model_type), "default_rope_type", "default")) != "default":
            fields["unscaled"] = unscaled  # version 5's name for what the older release does by itself
        try:
            trials, weights = _prepare(classes[model_type], scratch / model_type)
        except Exception:  # Version 5 lacks the type, or it has no tiny model.
            continue
        spelled = {name: one | _older_spelling(one["rope_parameters"], fields) for name, one in trials.items()}
        older_trials[model_type] = spelled
        newer[model_type] = [
            {name: _result(classes[model_type], one, weights) for name, one in each.items()}
            for each in (trials, spelled)
        ]
    (scratch / "trials.json").write_text(json.dumps(older_trials))
    _ask(python, "--results", str(scratch))
    for model_type, found in torch.load(scratch / "results.pt").items():
        wanted, respelled = newer[model_type]
        fields = table[model_type]
        fields |= _verdicts(wanted, respelled, found)
        if "obeys" in fields and "sliding_theta" not in fields["obeys"]:
            fields.pop("sliding_theta", None)  # All layers then have the one base.
    return table


def _require(release: str) -> None:
    if not transformers.__version__.startswith(release + "."):
        sys.exit(f"this needs transformers {release}, not {transformers.__version__}")


def main(arguments: list[str]) -> None:
    quieten()
    if len(arguments) != 2:
        sys.exit(__doc__)
    if arguments[0] == "--results":
        return _older_results(Path(arguments[1]))
    if arguments[0] == "--fields":
        _require(arguments[1])
        fields = {name: _fields(one) for name, one in sorted(config_classes().items())}
        return print(json.dumps({name: one for name, one in fields.items() if "theta" in one}))
    _require("5.27")
    parts = []
    for release, python in zip(RELEASES, arguments, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            table = _release_table(python, release, Path(scratch))
        lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(fields)}" for name, fields in table.items())
        parts.append(f'  "{release}": {{\n{lines}\n  }}')
    TABLE.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])

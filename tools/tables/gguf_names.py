"""Writes rules/data/gguf_names.json from the `gguf` package: what llama.cpp's converter calls each module."""

import json
from pathlib import Path

import gguf

TABLE = Path(__file__).resolve().parents[2] / "rules/data/gguf_names.json"
OTHER_MODELS = ("v.", "a.", "mm.", "resampler.")  # those of a projector's file


def main() -> None:
    mapping = gguf.TensorNameMap
    names: dict[str, list[str]] = {}
    for tensor, modules in [*mapping.mappings_cfg.items(), *mapping.block_mappings_cfg.items()]:
        name = gguf.TENSOR_NAMES[tensor].replace("{bid}", "#")
        if name.startswith(OTHER_MODELS):
            continue
        # Of the names that an architecture has, the converter takes the last.
        for module in modules:
            names.setdefault(module.replace("{bid}", "#"), []).insert(0, name)
    rows = (f"  {json.dumps(module)}: {json.dumps(list(dict.fromkeys(names[module])))}" for module in sorted(names))
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()

"""The `type NAME` records of the text table: a model type's tokenizer and processor, and what its config accepts."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import transformers
from reference import IS_VERSION_5
from table import Records, read_records
from token_id_uses import ignored_ids
from transformers.models.auto import (
    configuration_auto,
    feature_extraction_auto,
    image_processing_auto,
    modeling_auto,
    tokenization_auto,
)

IS_CURRENT = not transformers.__version__.startswith("4.39")
SAMPLES = {"null": None, "boolean": True, "integer": 3, "float": 0.5, "string": "x", "list": [3]}
TEXT_GENERATORS = ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "VISION_2_SEQ", "SPEECH_SEQ_2_SEQ")
PADS_EMBEDDING = re.compile(r"padding_idx ?= ?config\.pad_token_id|Embedding\([^)]*config\.pad_token_id")


def _tokenizer_rows(model_type: str) -> list[str]:
    entry = tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type)
    name = entry if IS_VERSION_5 or entry is None else entry[1] or entry[0]
    if name is None:
        return []
    is_forced = model_type in getattr(tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ())
    return [f"tokenizer\t{name.removesuffix('Fast')}" + ("\tforced" if is_forced else "")]


def generator_lists() -> dict[str, list[str]]:
    """By class, since a part that was saved alone, such as Musicgen's decoder, has a type without a record."""
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {}) for task in TEXT_GENERATORS]
    names = {name for mapping in mappings for name in mapping.values()}
    classes = [getattr(transformers, name) for name in names if hasattr(transformers, name)]
    usual = transformers.GenerationMixin.generate
    lists = {"own-generate": [one.__name__ for one in classes if getattr(one, "generate", usual) is not usual]}
    decoders = [one for one in classes if one.__name__ in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()]
    lists["without-token-types"] = [
        one.__name__
        for one in decoders
        if "token_type_ids" not in inspect.signature(getattr(one, "forward", len)).parameters
    ]
    if IS_VERSION_5:
        lists["no-text"] = [one.__name__ for one in classes if "text" not in getattr(one, "output_modalities", "text")]
    return lists


def _model_rows(model_type: str) -> list[str]:
    rows = []
    if model_type in image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES:
        rows.append("processor\timage")
        named = image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES[model_type]
        names = [named] if isinstance(named, str) else named.values() if isinstance(named, dict) else named
        rows += [f"image-processor\t{re.sub('(Fast|Pil)$', '', name)}" for name in filter(None, names)][:1]
    elif model_type in feature_extraction_auto.FEATURE_EXTRACTOR_MAPPING_NAMES:
        rows.append("processor\taudio")
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {}) for task in TEXT_GENERATORS]
    if classes := sorted({mapping[model_type] for mapping in mappings if model_type in mapping}):
        rows.append("\t".join(["generators", *classes]))
    folder = Path(transformers.__file__).parent / "models" / configuration_auto.model_type_to_module_name(model_type)
    source = "".join(path.read_text() for path in folder.glob(f"modeling_{folder.name}.py"))
    if PADS_EMBEDDING.search(source):
        rows.append("pads-embedding")
    if IS_CURRENT and (ids := ignored_ids(source)):
        rows.append("\t".join(["ignores", *ids]))
    if keys := sorted(set(re.findall(r"ACT2FN\[(?:self\.)?config\.(\w+)\]", source))):
        rows.append("\t".join(["activations", *keys]))
    return rows


def _refuses(config_class: Any, field: dataclasses.Field[Any], value: object) -> bool:
    from huggingface_hub.dataclasses import type_validator

    with contextlib.suppress(TypeError):
        type_validator(field.name, value, field.type)
        return False
    try:  # The annotation alone decides nothing: a class may convert the value first, or not be strict.
        config_class.from_dict({field.name: value})
    except Exception as error:
        return f"Validation error for field '{field.name}'" in str(error)
    return False


def _accepts_rows(config_class: Any) -> list[str]:
    """The JSON types that version 5 lets each field have. A field that takes none of the scalars is left out."""
    fields_by_kinds = defaultdict(list)
    for field in dataclasses.fields(config_class):
        kinds = [kind for kind, value in SAMPLES.items() if not _refuses(config_class, field, value)]
        if {"boolean", "integer", "float"} & set(kinds) and "string" not in kinds:
            fields_by_kinds[" ".join(kinds)].append(field.name)
    return ["\t".join(["accepts", kinds, *sorted(names)]) for kinds, names in sorted(fields_by_kinds.items())]


def _numbers_row(config: Any) -> list[str]:
    common = vars(transformers.PretrainedConfig())
    numbers = {name: value for name, value in vars(config).items() if type(value) in (int, float, bool)}
    cells = [f"{name}={json.dumps(value)}" for name, value in sorted(numbers.items()) if name not in common]
    return ["\t".join(["numbers", *cells])]


def _renamed_rows(config: Any, older_rows: list[str]) -> list[str]:
    """The fields of version 4 that version 5 still reads, but saves under another name."""
    cells = [cell for row in older_rows if row.startswith("numbers\t") for cell in row.split("\t")[1:]]
    older = dict(cell.split("=") for cell in cells)
    saved = config.to_dict()
    return [
        f"renamed\t{old}\t{new}\t{older[old]}"
        for old, new in sorted(config.attribute_map.items())
        if old in older and old not in saved and new in saved and new not in older
    ]


def type_records(table_of_version_4: Path) -> Records:
    older = read_records(table_of_version_4) if IS_VERSION_5 else {}
    records: Records = {}
    for model_type in sorted({*configuration_auto.CONFIG_MAPPING, *tokenization_auto.TOKENIZER_MAPPING_NAMES}):
        header = f"type {model_type}"
        if model_type not in configuration_auto.CONFIG_MAPPING:
            records[header] = ["foreign", *_tokenizer_rows(model_type)]
            continue
        records[header] = _tokenizer_rows(model_type) + _model_rows(model_type)
        # Composite types have no default config, and a few need another package.
        with contextlib.suppress(Exception):
            config_class = configuration_auto.CONFIG_MAPPING[model_type]
            if IS_VERSION_5:
                records[header] += _accepts_rows(config_class)
                records[header] += _renamed_rows(config_class(), older.get(header, []))
            elif transformers.__version__.startswith("4.57"):
                records[header] += _numbers_row(config_class())
    return records

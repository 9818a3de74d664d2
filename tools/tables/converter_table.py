"""Writes rules/data/targets/llama.cpp.txt by trying llama.cpp's converter: converter_table.py ZOO VERSION [REGEX].

ZOO holds the tiny saves of each release of transformers. With REGEX, only the matching classes are tried again.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import json
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import tiny_models
import tiny_tokenizers
import torch
from encode import row
from experiments import (
    PREDICTION_FIELDS,
    REFUSES,
    SKIPS,
    TAKES,
    Entry,
    LackingFieldError,
    Observation,
    Study,
    Tensors,
    write_table,
)
from forked import map_forked, reason_of
from real_converter import base, class_for, conversion, gguf
from table import classes_by_type
from tiny_models import Json
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

NO_MTP_BY_DEFAULT: dict[Any, bool] = {}
FORMATS = ("float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "marlin-24", "dense")
STRATEGIES = ("tensor", "channel", "group", "block")


def opened(folder: Path, no_mtp: bool = True) -> Any:
    """By default as with --no-mtp, since transformers saves no prediction layers."""
    name = base.get_model_architecture(base.ModelBase.load_hparams(folder, False), base.ModelType.TEXT)
    kind = class_for(name)
    kind.no_mtp = NO_MTP_BY_DEFAULT.setdefault(kind, kind.no_mtp) or (no_mtp and kind.supports_mtp_export)
    model = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", eager=True)
    return getattr(model, "impl", model)  # some classes only choose another


class Converter:
    def observe(self, folder: Path, tensors: Tensors) -> Observation:
        try:
            return self._observe(opened(folder), tensors)
        except KeyError as error:
            if found := re.fullmatch(r"(?:could not find any of: \[')?([a-z_]+)(?:'\])?", str(error.args[0])):
                raise LackingFieldError(found[1]) from error
            raise

    @staticmethod
    def _observe(model: Any, tensors: Tensors) -> Observation:
        outcomes: dict[str, str] = {}
        modify, generate = model.modify_tensors, model.get_tensors

        def modify_and_note(tensor: torch.Tensor, name: str, layer: int | None) -> list[Any]:
            own = tensor.clone()
            is_held = weakref.ref(own)  # experts are gathered before they are written
            try:
                results = list(modify(own, name, layer))
            except Exception as error:
                outcomes[name] = REFUSES if isinstance(error, ValueError) else ""
                return []
            del own
            outcomes[name] = TAKES if results or is_held() is not None else SKIPS
            return results

        def generate_and_note() -> Iterator[tuple[str, torch.Tensor]]:
            for name, tensor in generate():
                outcomes.setdefault(name, SKIPS)
                yield name, tensor

        model.modify_tensors, model.get_tensors = modify_and_note, generate_and_note
        model.prepare_tensors()
        model.set_gguf_parameters()
        # A name that neither function saw went into a tensor that the class computes itself.
        filtered = {name: model._source_tensor_names.get(name, name) for name in tensors}
        found = {name: outcomes.get(own, TAKES) if own else SKIPS for name, own in filtered.items()}
        has_embedding = "token_embd.weight" in model.gguf_writer.tensors[0]
        return Observation({name: one for name, one in found.items() if one}, has_embedding)


def tokenizer_outcome(folder: Path, kind: str | None) -> str:
    """`hashes` if the converter must know the pre-tokenizer."""
    copy = Path(shutil.copytree(folder, folder.with_name(f"tokenizer-{kind}")))
    tiny_tokenizers.save(kind, copy)
    with mock.patch.object(base.TextModel, "get_vocab_base_pre", return_value="default") as test:
        try:
            opened(copy).set_vocab()
        except Exception as error:
            # Some classes look for tokens of their own, which a tiny tokenizer lacks.
            is_for_files = isinstance(error, FileNotFoundError) or "File not found" in str(error) or kind is None
            return "hashes" if test.called and kind else REFUSES if is_for_files else ""
    return TAKES if not test.called else "hashes" if kind else REFUSES


def schemes() -> Iterator[tuple[str, Json]]:
    """Each scheme's name in the table, and its settings."""
    methods = {getattr(one, "value", one) for one in AUTO_QUANTIZATION_CONFIG_MAPPING} | {
        "modelopt",
        "mxfp8",
        "bitsandbytes",
    }
    yield from ((method, {"quant_method": method}) for method in sorted(methods - {"compressed-tensors"}))
    for form, strategy in itertools.product(FORMATS, STRATEGIES):
        weights: Json = {"strategy": strategy, "num_bits": 8, "type": "float" if "float" in form else "int"}
        weights["group_size"] = 32 if strategy == "group" else None
        settings = {"quant_method": "compressed-tensors", "format": form, "config_groups": {"0": {"weights": weights}}}
        yield f"compressed-tensors {form} {strategy}", settings


def scheme_rows(model: Any) -> Iterator[str]:
    for name, settings in schemes():
        model.hparams["quantization_config"] = settings
        model._is_mxfp4 = name == "mxfp4"  # as prepare_tensors notes it
        try:
            model.dequant_model()
            yield row(name, TAKES)
        except (NotImplementedError, AssertionError):
            yield row(name, REFUSES)
        except Exception:
            continue  # the class wants tensors of that scheme


def prediction_rows(study: Study) -> Iterator[str]:
    """The fields whose layers it adds to the count in the GGUF file."""
    save = study.working[0]
    plain = opened(study.folder_of(save))
    none = dict.fromkeys(PREDICTION_FIELDS, 0)
    layers = opened(study.folder_of(save, None, **none)).block_count
    flag = "--no-mtp" if plain.supports_mtp_export else ""
    try:
        opened(study.folder_of(save, None, **none), no_mtp=False)
    except AssertionError:
        yield row("always-predicts", flag)
    for field in PREDICTION_FIELDS:
        with contextlib.suppress(AssertionError):
            if opened(study.folder_of(save, None, **none | {field: 1}), no_mtp=False).block_count > layers:
                yield row("counts", field, flag)


def studied(zoo: Path, name: str) -> Entry:
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(Converter(), zoo, name, Path(scratch))
        try:
            entry = study.entry()
        except Exception as error:
            needs = [*study.fields, *(error.args if isinstance(error, LackingFieldError) else ())]
            return Entry(["has", *(row("needs", one) for one in dict.fromkeys(needs))], remark=reason_of(error))
        folder = study.folder_of(study.working[0])
        entry.rows = ["has", *entry.rows, *prediction_rows(study)]
        outcomes = {kind or "none": tokenizer_outcome(folder, kind) for kind in (*tiny_tokenizers.KINDS, None)}
        entry.rows += [row("tokenizer", kind, outcome) for kind, outcome in outcomes.items() if outcome]
        entry.lists["schemes"] = list(scheme_rows(opened(folder)))
    return entry


def pre_tokenizer_records() -> dict[str, list[str]]:
    """The text whose ids the converter hashes, as JSON, and the hashes that it knows."""
    tokenizer = mock.Mock()
    with contextlib.suppress(NotImplementedError):
        base.TextModel.get_vocab_base_pre(None, tokenizer)
    hashes = re.findall(r'chkhsh == "(\w+)"', inspect.getsource(base.TextModel.get_vocab_base_pre))
    return {"test-text": [json.dumps(tokenizer.encode.call_args.args[0])], "pre-tokenizers": sorted(set(hashes))}


def main() -> None:
    tiny_models.quieten()
    zoo, version, only = Path(sys.argv[1]), sys.argv[2], sys.argv[3] if len(sys.argv) > 3 else None
    conversion.load_all_models()
    known = conversion.TEXT_MODEL_MAP
    saved = [name for name in sorted(known) if (zoo / "5.27" / name / "plain").exists() and re.search(only or "", name)]
    entries = {name: entry for name, entry in map_forked(functools.partial(studied, zoo), saved).items() if entry}
    if only:
        return write_table("llama.cpp", entries)
    for name in (*known, *itertools.chain(*classes_by_type().values())):
        entries.setdefault(name, Entry(["has" if name in known else "absent"]))
    write_table("llama.cpp", entries, {"version": [version]} | pre_tokenizer_records())


if __name__ == "__main__":
    main()

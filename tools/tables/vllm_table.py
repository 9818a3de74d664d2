"""Writes rules/data/targets/vllm.txt by trying the installed vLLM: vllm_table.py ZOO [REGEX].

ZOO holds the tiny saves of each release of transformers. With REGEX, only the matching classes are tried again.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import real_vllm  # sets vLLM's environment before vLLM is imported
import tiny_models
import tiny_saves
import torch
import transformers
from encode import row
from experiments import (
    DROPS,
    REFUSES,
    SKIPS,
    TAKES,
    Entry,
    LackingFieldError,
    Observation,
    Save,
    Study,
    Tensors,
    UnsupportedError,
    write_table,
)
from forked import map_forked, reason_of
from globs import pattern_of
from safetensors.torch import load_file, save_file
from table import classes_by_type
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING
from vllm import SamplingParams
from vllm.lora.peft_helper import PEFTHelper

from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.model_executor.models import registry

INITIALISATIONS = "gaussian eva olora pissa corda loftq orthogonal mica nora lora_ga".split()
SAMPLING = "temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty".split()
TRIED_VALUES = (-1000, -2, -1, 0, 1, 2, 1000)
UNSUPPORTED_CLASS = re.compile("are not supported for now|is not supported (in-tree )?anymore")


def unsupported(name: str) -> UnsupportedError:
    if name in registry._OOT_SUPPORTED_MODELS:
        return UnsupportedError("plugin")
    return UnsupportedError("absent", registry._PREVIOUSLY_SUPPORTED_MODELS.get(name, ""))


class Vllm:
    def __init__(self, name: str) -> None:
        self.name = name

    @functools.cache  # noqa: B019
    def model(self, folder: Path, **options: Any) -> real_vllm.Model:
        try:
            config = real_vllm.config_of(folder, dtype="bfloat16", **options)
        except Exception as error:
            if UNSUPPORTED_CLASS.search(str(error)):
                raise unsupported(self.name) from error
            raise self._explained(error) from error
        try:
            return real_vllm.Model(config)
        except Exception as error:
            # The back end states what it cannot serve. Any other failure may be due to the tiny sizes or to the CPU.
            is_stated = re.search(
                "not found in the forward method|dispatch.* attention|attention interface|for this kind of AutoModel",
                str(error),
            )
            if is_stated and self.name not in registry._VLLM_MODELS:
                raise unsupported(self.name) from error
            raise self._explained(error) from error

    @staticmethod
    def _explained(error: Exception) -> Exception:
        found = re.search(r"Config' object has no attribute '(\w+)'", str(error))
        return LackingFieldError(found[1]) if found else RuntimeError(reason_of(error))

    def observe(self, folder: Path, tensors: Tensors) -> Observation:
        model = self.model(folder)
        failures: dict[str, Exception] = {}
        try:
            model.blank()
            used = model.offer(tensors)
        except Exception:
            for name, tensor in tensors.items():
                try:
                    model.offer({name: tensor})
                except Exception as error:
                    failures[name] = error
            model.blank()
            used = model.offer({name: one for name, one in tensors.items() if name not in failures})
        outcomes = {name: TAKES if name in used else SKIPS for name in tensors if name not in failures}
        outcomes |= {
            name: REFUSES for name, error in failures.items() if not isinstance(error, AssertionError | RuntimeError)
        }
        return Observation(outcomes, not model.unfilled())


def save_adapter(folder: Path, module: str, inputs: int, outputs: int, is_embedding: bool) -> Path:
    ends = ("lora_embedding_A", "lora_embedding_B") if is_embedding else ("lora_A.weight", "lora_B.weight")
    values = (torch.ones(8, inputs), torch.ones(outputs, 8))
    tensors = {f"base_model.model.{module}.{end}": one for end, one in zip(ends, values, strict=True)}
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": 8, "lora_alpha": 8, "target_modules": [module]}))
    return folder


def adaptable_modules(saves: list[Save]) -> dict[str, tuple[int, int, bool]]:
    """The sizes of one module of each kind, under its names in memory, on disk, and in the class for text alone."""
    modules = {}
    for name, module in saves[0].skeleton().named_modules():
        if isinstance(module, torch.nn.Embedding):
            modules[name] = (*module.weight.shape, True)
        elif isinstance(module, torch.nn.Linear):
            modules[name] = (module.in_features, module.out_features, False)
    by_end = {tuple(name.split(".")[-2:]): sizes for name, sizes in modules.items()}
    by_end |= {("language_model", "lm_head"): modules["lm_head"]} if "lm_head" in modules else {}
    stored = [name.removesuffix(".weight") for save in saves for name in save.tensors]
    of_text = [name.replace("model.language_model.", "model.") for name in modules]
    for name in stored + of_text:
        if sizes := by_end.get(tuple(name.split(".")[-2:]), by_end.get(("language_model", name.split(".")[-1]))):
            modules.setdefault(name, sizes)
    return dict({pattern_of(name): (name, sizes) for name, sizes in reversed(modules.items())}.values())


def lora_rows(target: Vllm, folder: Path, saves: list[Save], scratch: Path) -> Iterator[str]:
    modules = {name: sizes for name, sizes in adaptable_modules(saves).items() if ".experts." not in name}
    options = target.model(folder).options_for_lora()
    if "lora_target_modules" in options:
        modules = {name: sizes for name, sizes in modules.items() if not sizes[2] and "lm_head" not in name}
    plain = target.model(folder, **options)
    for name, sizes in sorted(modules.items()):
        adapter = save_adapter(scratch, name, *sizes)
        try:
            outcome = TAKES if plain.updated_by(adapter) else DROPS
        except ValueError as error:
            if not re.search("expected target modules|cannot be None", str(error)):
                raise
            outcome = REFUSES
        if outcome == DROPS and re.search("embed|lm_head|wte", name.rsplit(".")[-1]):
            with contextlib.suppress(Exception):
                if target.model(folder, **options, enable_lora_embedding_modules=True).updated_by(adapter):
                    outcome = "needs-flag"
        yield row(pattern_of(name), outcome)


def computes_the_same(folder: Path, save: Save) -> bool:
    with contextlib.suppress(Exception):
        model = real_vllm.Model(real_vllm.config_of(folder, dtype="float32"))
        model.offer(save.tensors)
        wanted = load_file(save.folder.with_suffix(".result"))["result"][0]
        return bool((model.logits(tiny_saves.IDS)[:, : wanted.shape[1]] - wanted).norm() < 0.02 * wanted.norm())
    return False


def studied(zoo: Path, name: str) -> Entry:
    target = Vllm(name)
    is_registered = name in registry._VLLM_MODELS
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(target, zoo, name, Path(scratch))
        try:
            entry = study.entry()
        except UnsupportedError as error:
            return Entry([row(*error.args)])
        except Exception as error:
            needs = [*study.fields, *(error.args if isinstance(error, LackingFieldError) else ())]
            entry = Entry([row("needs", field) for field in dict.fromkeys(needs)], remark=reason_of(error))
        try:
            folder = study.folder_of((study.working or study.saves)[0])
            try:
                lacks_processor = real_vllm.lacks_processor(real_vllm.config_of(folder))
            except OSError:
                lacks_processor = True
            entry.rows += [row("needs-processor")] * lacks_processor
            model = target.model(folder)
            is_own = not type(model.module).__name__.startswith("Transformers")
            is_registered = is_registered or is_own or computes_the_same(folder, study.working[0])
            if not model.takes_lora():
                entry.rows.append(row("no-lora"))
            else:
                entry.lists["lora"] = list(lora_rows(target, folder, study.saves, Path(scratch)))
        except Exception as error:
            entry.remark = entry.remark or f"no LoRA was tried: {reason_of(error)}"
    # The back end tries any class, so only one that vLLM names or that gave the right logits is known to work.
    entry.rows.insert(0, row("has" if is_registered else "unconfirmed"))
    return entry


def resolved(scratch: Path, job: tuple[str, tuple[str, ...]]) -> dict[str, Entry]:
    """For classes without a tiny save, only the config is tried."""
    entries = {}
    for name in job[1]:
        entries[name] = Entry([row("has" if name in registry._VLLM_MODELS else "unconfirmed")])
        try:
            transformers.AutoConfig.for_model(job[0], architectures=[name]).save_pretrained(scratch / name)
            real_vllm.config_of(scratch / name, skip_tokenizer_init=True)
        except Exception as error:
            if UNSUPPORTED_CLASS.search(str(error)):
                entries[name] = Entry([row(*unsupported(name).args)])
    return entries


def takes_scheme(save: Save, folder: Path, method: str) -> bool:
    (folder / method).mkdir()
    (folder / method / "config.json").write_text(
        json.dumps(save.config | {"quantization_config": {"quant_method": method}})
    )
    try:
        real_vllm.config_of(folder / method, skip_tokenizer_init=True)
    except Exception as error:
        return not re.search("Unknown quantization method|plugin|deprecated", str(error))
    return True


def accepts(**settings: float) -> bool:
    with contextlib.suppress(Exception):
        return bool(SamplingParams(**settings))
    return False


def sampling_row(name: str) -> str:
    """The range of a setting, whose ends are among the tried values."""
    good = [value for value in TRIED_VALUES if accepts(**{name: value})]
    below = max((value for value in TRIED_VALUES if value < good[0]), default=None)
    is_open = below is not None and accepts(**{name: below + 0.01})
    low = "" if below is None else f">{below}" if is_open else str(good[0])
    return row(name, low, "" if good[-1] == TRIED_VALUES[-1] else str(good[-1]))


def main() -> None:
    tiny_models.quieten()
    zoo, only = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None
    saved = sorted({path.parts[-3] for path in zoo.glob("5.27/*/plain/config.json")})
    results = map_forked(functools.partial(studied, zoo), [name for name in saved if re.search(only or "", name)])
    entries = {name: entry for name, entry in results.items() if entry}
    if only:
        return write_table("vllm", entries)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [
            (kind, tuple(name for name in names if name not in entries)) for kind, names in classes_by_type().items()
        ]
        for more in map_forked(functools.partial(resolved, Path(scratch)), jobs).values():
            entries = (more or {}) | entries
        llama = Save.read(zoo / "5.27/LlamaForCausalLM/plain")
        methods = sorted(
            {
                "bitsandbytes",
                *QUANTIZATION_METHODS,
                *(getattr(one, "value", one) for one in AUTO_QUANTIZATION_CONFIG_MAPPING),
            }
        )
        schemes = [row(name, TAKES if takes_scheme(llama, Path(scratch), name) else REFUSES) for name in methods]
    for name in registry._VLLM_MODELS:
        entries.setdefault(name, Entry([row("has")]))
    for name in (*registry._PREVIOUSLY_SUPPORTED_MODELS, *registry._OOT_SUPPORTED_MODELS):
        entries.setdefault(name, Entry([row(*unsupported(name).args)]))
    starts = [
        row(name, TAKES)
        for name in INITIALISATIONS
        if PEFTHelper(8, 8, [], init_lora_weights=name)._init_is_supported()
    ]
    others = {"version": [real_vllm.VERSION], "schemes": schemes, "lora-initialisations": starts}
    write_table("vllm", entries, others | {"sampling": list(map(sampling_row, SAMPLING))})


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Repair each fixture, load the result with the installed libraries, and compare it with the fixture's want/.

Healthy fixtures are loaded as they are. A case is skipped only when these libraries cannot load its reference
folder either, and never when they are the versions that wrote it.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

# huggingface_hub reads this once, on import.
os.environ["HF_HUB_OFFLINE"] = "1"

import safetensors.torch
import torch
import transformers

Tensors = dict[str, torch.Tensor]
Loader = Callable[[Path], Tensors]

REPAIR_TIMEOUT_SECONDS = 60


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def quieten() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()


def read_json(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return content


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:200]
    return first_line if isinstance(error, Failed | Skipped) else f"{type(error).__name__}: {first_line}"


def require_none(names: list[str], problem: str) -> None:
    if names:
        raise Failed(f"{len(names)} tensors {problem}: {', '.join(sorted(names)[:3])}")


def require_values(tensors: Tensors) -> Tensors:
    require_none([name for name, tensor in tensors.items() if tensor.is_meta], "are on the meta device")
    return tensors


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Compared as bytes, because torch has no equality for its narrowest floats."""
    if (left.dtype, left.shape) != (right.dtype, right.shape):
        return False
    return left.numel() == 0 or bool(torch.equal(left.flatten().view(torch.uint8), right.flatten().view(torch.uint8)))


def require_same(found: Tensors, wanted: Tensors) -> None:
    require_none(list(wanted.keys() - found.keys()), "are missing")
    require_none(list(found.keys() - wanted.keys()), "are not wanted")
    require_none([name for name in wanted if not same_bits(found[name], wanted[name])], "differ")


def load_transformers(folder: Path) -> Tensors:
    (class_name,) = read_json(folder / "config.json")["architectures"]
    # use_safetensors, so that a pickle left unconverted cannot pass.
    model, report = getattr(transformers, class_name).from_pretrained(
        folder, use_safetensors=True, torch_dtype=torch.float32, output_loading_info=True
    )
    require_none(list(report["missing_keys"]), "were initialised afresh")
    return require_values(model.state_dict())


def load_pipeline(folder: Path) -> Tensors:
    import diffusers  # an environment without it skips these cases

    diffusers.utils.logging.disable_progress_bar()
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, use_safetensors=True)
    modules = {name: part for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)}
    return require_values(torch.nn.ModuleDict(modules).state_dict())


def load_safetensors(folder: Path) -> Tensors:
    index = folder / "model.safetensors.index.json"
    files = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return {name: tensor for file in files for name, tensor in safetensors.torch.load_file(folder / file).items()}


def load_adapter(folder: Path, base_config: dict[str, Any]) -> Tensors:
    import peft  # an environment without it skips these cases

    torch.manual_seed(0)  # the same base for every folder that is compared
    base = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**base_config))
    model = peft.PeftModel.from_pretrained(base, folder)
    # PEFT only warns about the keys it did not find, so ask it which ones it would have saved.
    stored = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    needed = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    require_none(list(needed.keys() - stored.keys()), "were initialised afresh")
    return require_values(model.state_dict())


def load_into_wrapper(folder: Path, attribute: str, wanted: Tensors) -> None:
    """The class that saved duplicate names holds a language model, that model's body again, and a score head."""
    inner = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
    labels, width = wanted["score.weight"].shape
    score = torch.nn.Linear(width, labels, bias=False)
    wrapper = torch.nn.ModuleDict({attribute: inner, inner.base_model_prefix: inner.base_model, "score": score})
    safetensors.torch.load_model(wrapper.float(), folder / "model.safetensors", strict=True)
    loaded = wrapper.state_dict()
    require_same({name: loaded[name] for name in wanted}, {name: tensor.float() for name, tensor in wanted.items()})


def choose_loader(reference: Path, labels: dict[str, Any]) -> Loader:
    if (reference / "adapter_config.json").exists():
        return lambda folder: load_adapter(folder, labels["base"])
    if (reference / "model_index.json").exists():
        return load_pipeline
    is_custom = read_json(reference / "config.json")["model_type"].startswith("custom_")
    return load_safetensors if is_custom else load_transformers


def load_reference(load: Loader, reference: Path, labels: dict[str, Any]) -> Tensors:
    try:
        return load(reference)
    except Exception as error:
        reason = f"{reference.name}/ does not load here: {describe(error)}"
        if f"transformers {transformers.__version__}" in labels["written_with"]:
            raise Failed(reason) from error
        raise Skipped(reason) from error


def repair(binary: Path, folder: Path, labels: dict[str, Any]) -> None:
    unsafe = ["--unsafe-fixes"] if labels["outcome"] == "unsafe" else []
    command = [str(binary), "check", str(folder), "--fix", *unsafe, *labels["args"]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=REPAIR_TIMEOUT_SECONDS, check=False)
    if done.returncode != 0:
        raise Failed(f"the repair exits {done.returncode}: {done.stderr or done.stdout}")


def try_case(binary: Path, case: Path, labels: dict[str, Any]) -> None:
    reference = case / ("model" if labels["outcome"] == "healthy" else "want")
    load = choose_loader(reference, labels)
    wanted = load_reference(load, reference, labels)
    if labels["outcome"] == "healthy":
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(case / "model", Path(scratch) / "model")
        repair(binary, folder, labels)
        require_same(load(folder), wanted)
        if "wrapper" in labels:
            load_into_wrapper(folder, labels["wrapper"], load_safetensors(reference))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the ckpt-doctor to test")
    parser.add_argument("fixtures", type=Path, help="a case, or any folder of cases")
    options = parser.parse_args()
    quieten()

    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    tally: Counter[str] = Counter()
    for description in sorted(options.fixtures.resolve().rglob("case.json")):
        case, labels = description.parent, read_json(description)
        if labels["outcome"] == "refused" or "no_loader" in labels:
            continue
        try:
            try_case(options.binary.resolve(), case, labels)
        except Exception as error:  # whatever a loader raises is this case's result
            result = "skipped" if isinstance(error, Skipped) else "failed"
            print(f"{result} {case.parent.name}/{case.name}: {describe(error)}", flush=True)
        else:
            result = "passed"
        tally[result] += 1
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped")
    return 0 if tally["passed"] and not tally["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())

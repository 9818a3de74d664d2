"""Saves a tiny model of each class with the installed transformers: tiny_saves.py FOLDER [REGEX].

A class gets FOLDER/CLASS/VARIANT for each variant that stores other names. VARIANT.result holds what it computes.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tiny_models
import tiny_tokenizers
import torch
import transformers
from forked import map_forked, reason_of
from safetensors import safe_open
from safetensors.torch import save_file
from tiny_models import Json
from transformers.models.auto import modeling_auto

GENERATING = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")
# These types serve as encoders and classifiers too.
POOLED_TYPES = "bert roberta xlm-roberta modernbert llama mistral qwen2 qwen3 gemma2 gemma3_text gpt2 vit".split()
MOST_PARAMETERS = 12_000_000
STARTS: dict[str, Json] = json.loads(Path(__file__).with_name("starting_configs.json").read_text())
SIZES = {
    2: "depth num_heads num_decoder_layers n_groups",
    16: "d_ff d_kv n_inner index_head_dim global_head_dim rotary_dim moe_shared_expert_intermediate_size",
    32: "embed_dim out_hidden_size projection_dim word_embed_proj_dim embedding_size cross_attention_hidden_size",
    128: "max_position_embeddings",
    tiny_tokenizers.VOCABULARY_SIZE: "vocab_size vocab_size_per_layer_input decoder_vocab_size",
}
MORE: dict[str, Json] = {
    "gemma4_text": {"top_k_experts": 2},
    "qwen3_vl_text": {"rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2]}},
    "qwen3_vl_moe_text": {"rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2]}},
    "marian": {"decoder_start_token_id": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "llama4_vision_model": {"vision_output_dim": 32, "projector_input_dim": 32, "projector_output_dim": 32},
    "mamba": {"intermediate_size": 64},
    "falcon_mamba": {"intermediate_size": 64},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "hybrid_layer_ids": [1]},
    "zaya": {"num_experts_per_tok": 1},
}
# Switches that may add tensors.
SWITCH = re.compile(r"bias|qk_(layer)?norm|qk_layer_norm|enable_moe_block")
IDS = torch.arange(24) * 7 % 23 + 3
TOWERS = ("clip_vision_model", "siglip_vision_model")


def classes() -> dict[str, str]:
    """The model type of each class."""
    tables = [(getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES", {}), True) for head in GENERATING]
    for name in ("MODEL", "MODEL_FOR_SEQUENCE_CLASSIFICATION", "MODEL_FOR_MASKED_LM", "MODEL_FOR_TOKEN_CLASSIFICATION"):
        tables.append((getattr(modeling_auto, f"{name}_MAPPING_NAMES"), False))
    found: dict[str, str] = {}
    for table, is_whole in tables:
        for model_type, name in table.items():
            if isinstance(name, str) and (is_whole or model_type in POOLED_TYPES):
                is_own = getattr(getattr(transformers, name, None), "config_class", None)
                own_type = getattr(is_own, "model_type", "")
                found.setdefault(name, own_type if own_type in transformers.CONFIG_MAPPING else model_type)
    return found


def settings_for(config_class: Any) -> Json:
    settings = tiny_models.tiny_settings(config_class) | STARTS.get(config_class.__name__, {})
    usual = config_class()
    known = {*usual.to_dict(), *usual.attribute_map}
    settings |= {name: size for size, names in SIZES.items() for name in names.split() if name in known}
    if "kv_lora_rank" in settings:  # latent attention rotates a whole head of this width
        settings.pop("head_dim", None)
    for name in config_class.sub_configs:
        if (part := getattr(usual, name, None)) is not None:
            settings[name] = settings_for(type(part)) | {"model_type": part.model_type}
        elif name == "vision_config" and (kind := getattr(config_class.sub_configs[name], "model_type", "")):
            settings[name] = settings_for(config_class.sub_configs[name]) | {"model_type": kind}
    return settings | MORE.get(config_class.model_type, {})


def stored_names(folder: Path) -> list[str]:
    with safe_open(folder / "model.safetensors", "pt") as file:
        return list(file.keys())


def _skeleton(model_class: Any, config_class: Any, settings: Json) -> Any:
    with torch.device("meta"):
        return model_class(config_class.from_dict(copy.deepcopy(settings)))


def with_text_settings(settings: Json, changes: Json) -> Json:
    """Changes the language model's settings, wherever they are."""
    if "text_config" in settings:
        return settings | {"text_config": settings["text_config"] | changes}
    return settings | changes


def _variants(model_class: Any, config_class: Any) -> Iterator[tuple[str, Json]]:
    plain = settings_for(config_class)
    model = _skeleton(model_class, config_class, plain)
    if model.num_parameters() > MOST_PARAMETERS:
        raise ValueError("not tiny")
    yield "plain", plain
    text = getattr(model.config, "text_config", None) or model.config
    is_tied = any(getattr(config, "tie_word_embeddings", False) for config in (text, model.config))
    tie = {"tie_word_embeddings": not is_tied}
    yield "other-tie", with_text_settings(plain, tie) | tie
    switched, names = plain, set(model.state_dict())
    for key, value in text.to_dict().items():
        if isinstance(value, bool) and SWITCH.search(key):
            with contextlib.suppress(Exception):  # constructors reject configs with all sorts of exceptions
                more = set(
                    _skeleton(model_class, config_class, with_text_settings(switched, {key: not value})).state_dict()
                )
                if more > names:
                    switched, names = with_text_settings(switched, {key: not value}), more
    if switched is not plain:
        yield "switched", switched
    tower = plain.get("vision_config", {}).get("model_type")
    if tower in TOWERS and config_class.sub_configs["vision_config"] is transformers.AutoConfig:
        other = TOWERS[1 - TOWERS.index(tower)]
        yield (
            "other-tower",
            plain | {"vision_config": settings_for(transformers.CONFIG_MAPPING[other]) | {"model_type": other}},
        )


def result_of(model: Any) -> torch.Tensor:
    ids = IDS[None]
    takes = inspect.signature(model.forward).parameters
    inputs = (
        {"input_ids": ids} if "input_ids" in takes else {"pixel_values": torch.arange(768).sin().view(1, 3, 16, 16)}
    )
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids
    with torch.no_grad():
        result: torch.Tensor = model.eval()(**inputs)[0].float().contiguous()
    return result


def _save(model: Any, folder: Path, known: list[set[str]], **options: bool) -> None:
    """Keeps the folder only if the library loads it whole, and no other variant has its names."""
    try:
        model.save_pretrained(folder, **options)
        names = set(stored_names(folder))
        loaded, info = type(model).from_pretrained(folder, output_loading_info=True)
        transformers.AutoConfig.from_pretrained(folder)
        if names in known or any(info.get(key) for key in ("missing_keys", "unexpected_keys", "mismatched_keys")):
            raise ValueError("nothing new, or it does not load whole")
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    known.append(names)
    tiny_tokenizers.save("byte-level", folder)
    with contextlib.suppress(Exception):  # it may need sound or images, or sizes that fit each other
        save_file({"result": result_of(loaded)}, folder.with_suffix(".result"))


def save_class(root: Path, job: tuple[str, str]) -> str:
    """Why the class could not be saved, or an empty string."""
    model_class, config_class = getattr(transformers, job[0]), transformers.CONFIG_MAPPING[job[1]]
    known: list[set[str]] = []
    try:
        for variant, settings in _variants(model_class, config_class):
            torch.manual_seed(0)
            model = model_class(config_class.from_dict(copy.deepcopy(settings))).float()
            for parameter in model.parameters():
                if parameter.is_floating_point():
                    parameter.data.copy_((0.2 * torch.randn_like(parameter) + (parameter.ndim == 1)).bfloat16())
            with contextlib.suppress(Exception) if known else contextlib.nullcontext():
                _save(model, root / job[0] / variant, known)
            if variant == "plain" and "save_original_format" in inspect.signature(model.save_pretrained).parameters:
                with contextlib.suppress(Exception):
                    _save(model, root / job[0] / "as-in-memory", known, save_original_format=False)
    except Exception as error:
        return "" if known else reason_of(error)
    return ""


def saves_in(root: Path, name: str) -> list[Path]:
    """The variants of a class, with the plain one first."""
    folders = [path.parent for path in root.glob(f"{name}/*/config.json")]
    return sorted(folders, key=lambda folder: (folder.name != "plain", folder.name))


def main() -> None:
    tiny_models.quieten()
    root, wanted = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else ""
    jobs = [job for job in sorted(classes().items()) if re.search(wanted, job[0]) and not saves_in(root, job[0])]
    failures = {job[0]: why for job, why in map_forked(functools.partial(save_class, root), jobs).items() if why != ""}
    for name, why in failures.items():
        print("not saved:", name, why)
    print(f"transformers {transformers.__version__}: saved {len(jobs) - len(failures)} of {len(jobs)} classes")


if __name__ == "__main__":
    main()

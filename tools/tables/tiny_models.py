"""A tiny model of nearly any type, and what it computes, in whichever version of transformers is installed."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import logging
import warnings
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

Json = dict[str, Any]

POSITIONS = 32
MOST_PARAMETERS = 2_000_000
# Each value, and the fields that take it.
_SIZES = {
    0: "pad_token_id num_kv_shared_layers",
    1: "bos_token_id n_group topk_group first_k_dense_replace n_shared_experts mamba_n_groups",
    2: "eos_token_id num_hidden_layers num_layers num_attention_heads num_key_value_heads num_kv_heads n_layer n_head "
    "num_experts_per_tok moe_topk moe_k zero_expert_num linear_num_key_heads linear_num_value_heads n_mamba_heads "
    "encoder_layers decoder_layers encoder_attention_heads decoder_attention_heads attention_heads n_layers n_heads",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads patch_size",
    8: "kv_lora_rank q_lora_rank qk_nope_head_dim mamba_d_state mamba_chunk_size hidden_size_per_layer_input",
    16: "head_dim kv_channels qk_rope_head_dim v_head_dim mamba_d_head linear_key_head_dim linear_value_head_dim "
    "intermediate_size moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size ffn_dim "
    "intermediate_size_mlp ffn_hidden_size expert_ffn_hidden_size encoder_ffn_dim decoder_ffn_dim image_size",
    POSITIONS: "max_position_embeddings hidden_size d_model n_embd lru_width vocab_size vocab_size_per_layer_input",
    64: "mamba_d_ssm",
}
# What some types need besides, to run at all or to have a layer with attention.
_MORE: dict[str, Json] = {
    "bamba": {"attn_layer_indices": [1], "time_step_limit": [0.0, 1e9]},
    "chameleon": {
        "vocabulary_map": {"<image>": 1},
        "vq_config": {"base_channels": 32, "channel_multiplier": [1], "num_res_blocks": 1, "num_embeddings": 4},
    },
    "falcon": {"ffn_hidden_size": 128},
    "falcon_h1": {"time_step_limit": [0.0, 1e9]},
    "jetmoe": {"num_attention_heads": 4},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2},
    "gemma3n_text": {"activation_sparsity_pattern": [0.0, 0.0]},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "position_embedding_type": "rope",
        "time_step_limit": [0.0, 1e9],
    },
    "modernbert": {"global_attn_every_n_layers": 2},
    "modernbert-decoder": {"global_attn_every_n_layers": 2},
    "phi3": {"original_max_position_embeddings": 16},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
}


def quieten() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)


def config_classes() -> dict[str, Any]:
    """By model type, with the types that occur only as a part of another config."""
    found: dict[str, Any] = {name: CONFIG_MAPPING[name] for name in CONFIG_MAPPING}
    pending = list(found.values())
    while pending:
        parts = getattr(pending.pop(), "sub_configs", None)  # some are properties
        for part in parts.values() if isinstance(parts, dict) else ():
            if getattr(part, "model_type", "") and part.model_type not in found:
                found[part.model_type] = part
                pending.append(part)
    return found


def tiny_settings(config_class: Any) -> Json:
    usual = config_class()
    known = {*usual.to_dict(), *usual.attribute_map}
    settings: Json = {name: size for size, names in _SIZES.items() for name in names.split() if name in known}
    if usual.to_dict().get("layer_types"):
        kinds = list(dict.fromkeys(usual.layer_types))
        settings["layer_types"] = [kinds[0], kinds[-1]]
    return settings | _MORE.get(config_class.model_type, {})


def model_class(config_class: Any) -> Any:
    """The class without a head."""
    with contextlib.suppress(KeyError):
        return transformers.MODEL_MAPPING[config_class]
    module = importlib.import_module(config_class.__module__.replace(".configuration_", ".modeling_"))
    return getattr(module, config_class.__name__.replace("Config", "Model"))


def build(config_class: Any, settings: Json, weights: Any = None) -> Any:
    """Without weights it gets random ones, large enough for every setting to show in the result."""
    config = config_class.from_dict(copy.deepcopy(settings))
    config._attn_implementation = "eager"
    if weights is None:
        with torch.device("meta"):
            if model_class(config_class)(config).num_parameters() > MOST_PARAMETERS:
                raise ValueError(f"{config_class.__name__} has sizes that are not known here")
    model = model_class(config_class)(config).float().eval()
    if weights is not None:
        model.load_state_dict(weights)
        return model
    torch.manual_seed(0)
    for parameter in model.parameters():
        # Some classes load a few parameters as bfloat16, whatever is asked for.
        parameter.data.copy_((0.3 * torch.randn_like(parameter) + (parameter.ndim == 1)).bfloat16())
    return model


def result_of(model: Any) -> torch.Tensor:
    """For a short input and for one past the positions, since some kinds of scaling tell them apart."""
    takes_text = "input_ids" in inspect.signature(model.forward).parameters
    texts = [{"input_ids": torch.arange(length)[None] * 7 % 23 + 3} for length in (9, POSITIONS + 8)]
    image = {"pixel_values": torch.arange(3 * 16 * 16).sin().view(1, 3, 16, 16)}
    with torch.no_grad():
        model.float()
        return torch.cat([model(**inputs)[0].flatten() for inputs in (texts if takes_text else [image])])


def agree(left: torch.Tensor | None, right: torch.Tensor | None) -> bool:
    """None stands for a model that raised. The versions round differently."""
    if left is None or right is None or left.shape != right.shape:
        return False
    return bool((left - right).abs().max() < 1e-4 * right.abs().max())

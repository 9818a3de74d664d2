#!/usr/bin/env python3
"""Saves a small checkpoint of each architecture, with unequal widths, other layer counts and flipped switches.

A checkpoint is kept only if from_pretrained reloads it cleanly, so any error reported on one is false.
"""

from __future__ import annotations

import argparse
import copy
import functools
import random
import re
import shutil
from pathlib import Path
from typing import Any

import torch
from catalog import write_zoo

MOST_PARAMETERS = 4_000_000
# The share of switches to flip, on each attempt.
FLIP_RATES = (0.4, 0.2, 0.1, 0.0)
_NOT_SWITCHES = re.compile(r"^(output_|return_|use_cache|torchscript|is_encoder_decoder|tf_|use_bfloat16|use_timm)")


def _sizes(rng: random.Random) -> dict[str, int]:
    heads, head_width, layers = rng.choice([2, 6]), rng.choice([8, 16]), rng.choice([2, 4, 5])
    groups = [
        (heads * head_width, "hidden_size d_model n_embd dim embed_dim emb_dim out_hidden_size attention_hidden_size"),
        (heads * head_width, "pooler_hidden_size"),
        (rng.choice([40, heads * head_width]), "embedding_size word_embed_proj_dim projection_dim"),
        (rng.choice([56, 72]), "intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim hidden_dim ffn_hidden_size dff"),
        (88, "decoder_ffn_dim d_inner intermediate_size_mlp"),
        (20, "moe_intermediate_size"),
        (28, "shared_expert_intermediate_size shared_intermediate_size"),
        (12, "kv_lora_rank"),
        (22, "q_lora_rank"),
        (rng.choice([head_width, 24]), "head_dim d_kv kv_channels"),
        (10, "v_head_dim"),
        (14, "qk_nope_head_dim"),
        (4, "qk_rope_head_dim rotary_dim"),
        (heads, "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads"),
        (heads, "attention_heads"),
        (rng.choice([1, 2, heads]), "num_key_value_heads"),
        (rng.choice([3, 6]), "num_experts num_local_experts n_routed_experts"),
        (2, "num_experts_per_tok"),
        (1, "n_group topk_group"),
        (rng.choice([0, 2]), "first_k_dense_replace"),
        (layers, "num_hidden_layers n_layer n_layers num_layers encoder_layers depth"),
        (rng.choice([1, 3, layers]), "decoder_layers num_decoder_layers"),
        (rng.choice([131, 157]), "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size"),
        (rng.choice([50, 70]), "max_position_embeddings n_positions max_source_positions max_target_positions"),
    ]
    return {name: size for size, names in groups for name in names.split()}


def _vary(config: dict[str, Any], rng: random.Random, flip_rate: float) -> dict[str, Any]:
    sizes, depth = _sizes(rng), config.get("num_hidden_layers")
    for key, value in config.items():
        if isinstance(value, dict) and str(key).endswith(("config", "encoder", "decoder")):
            _vary(value, rng, flip_rate)
        elif isinstance(value, list) and depth and len(value) == depth and "layer" in key:
            config[key] = [rng.choice(value) for _ in range(sizes["num_hidden_layers"] - 1)] + value[-1:]
        elif type(value) is int and key in sizes:
            config[key] = sizes[key]
        elif type(value) is int and key.endswith(("token_id", "token_index")):
            config[key] = value % 101
        elif type(value) is bool and not _NOT_SWITCHES.match(key) and rng.random() < flip_rate:
            config[key] = not value
    return config


def _save_once(model_class: Any, config: Any, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in model_class(copy.deepcopy(config)).parameters())
    if count > MOST_PARAMETERS:
        raise OverflowError("too large")
    model_class(config).to(torch.bfloat16).save_pretrained(folder)
    _, info = model_class.from_pretrained(folder, output_loading_info=True)
    if any(info.get(key) for key in ("missing_keys", "unexpected_keys", "mismatched_keys")):
        raise ValueError("does not reload cleanly")


def save(seed: int, model_class: Any, config_class: Any, folder: Path) -> None:
    rng = random.Random(f"{seed} {model_class.__name__}")
    for flip_rate in FLIP_RATES:
        try:
            _save_once(model_class, config_class.from_dict(_vary(config_class().to_dict(), rng, flip_rate)), folder)
            return
        except Exception as error:
            if isinstance(error, TimeoutError | OverflowError) or flip_rate == FLIP_RATES[-1]:
                raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    write_zoo(arguments.folder, functools.partial(save, arguments.seed))


if __name__ == "__main__":
    main()

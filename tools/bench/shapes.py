"""Configs and tensor shapes of the benchmark's models, and checkpoints of them as headers over sparse files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from header import Shapes, write_header

Config = dict[str, Any]


def llama(layers: int, hidden: int, inner: int, key_heads: int, vocabulary: int) -> Config:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "transformers_version": "4.57.6",
        "dtype": "bfloat16",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": 32,
        "num_key_value_heads": key_heads,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
    }


def mixtral(layers: int, experts: int) -> Config:
    names = {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral", "num_local_experts": experts}
    return llama(layers, 4096, 1024, 32, 32000) | names


LLAMA_8B = llama(32, 4096, 14336, 8, 128256)
LLAMA_1B = llama(22, 2048, 5632, 4, 32000)
MIXTRAL_1B = mixtral(8, 16) | {"hidden_size": 2048, "num_key_value_heads": 4}


def shapes_of(config: Config) -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
    layer |= {f"self_attn.{kind}_proj": [keys if kind in "kv" else hidden, hidden] for kind in "qkvo"}
    if experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = [experts, hidden]
        matrices = {"w1": [inner, hidden], "w2": [hidden, inner], "w3": [inner, hidden]}
        layer |= {f"block_sparse_moe.experts.{i}.{w}": shape for i in range(experts) for w, shape in matrices.items()}
    else:
        layer |= {"mlp.gate_proj": [inner, hidden], "mlp.up_proj": [inner, hidden], "mlp.down_proj": [hidden, inner]}
    shapes = {"model.embed_tokens.weight": [config["vocab_size"], hidden]}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}.weight": shape for name, shape in layer.items()}
    return shapes | {"model.norm.weight": [hidden], "lm_head.weight": [config["vocab_size"], hidden]}


def write_config(folder: Path, config: Config) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def write_patterned_adapter(folder: Path, modules: int, key_of: Callable[[str], str]) -> None:
    """A LoRA whose config gives every module a rank and an alpha of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    shapes, ranks = {}, {}
    for number in range(modules):
        module, rank = f"model.layers.{number // 4}.self_attn.{'qkvo'[number % 4]}_proj", 1 + number % 7
        shapes[f"base_model.model.{module}.lora_A.weight"] = [rank, 64]
        shapes[f"base_model.model.{module}.lora_B.weight"] = [64, rank]
        ranks[key_of(module)] = rank
    write_header(folder / "adapter_model.safetensors", shapes)
    targets = [f"{kind}_proj" for kind in "qkvo"]
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 8, "lora_alpha": 16, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"rank_pattern": ranks, "alpha_pattern": ranks}))


def write_sparse(folder: Path, config: Config, shard_count: int, prefix: str = "") -> None:
    write_config(folder, config)
    tensors = [(prefix + name, shape) for name, shape in shapes_of(config).items()]
    weight_map: dict[str, str] = {}
    total = 0
    for shard in range(shard_count):
        file_name = f"model-{shard + 1:05}-of-{shard_count:05}.safetensors"
        first, last = (len(tensors) * place // shard_count for place in (shard, shard + 1))
        shapes = dict(sorted(tensors[first:last]))
        total += write_header(folder / file_name, shapes)
        weight_map |= dict.fromkeys(shapes, file_name)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2, sort_keys=True))

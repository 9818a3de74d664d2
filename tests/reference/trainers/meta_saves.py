"""Saves tiny models in the formats of Meta and Mistral, from the models of llama-models and mistral-inference.

Neither publishes a saver, so the writing is imitated: each rank's state dict, and params.json.
"""

import json
import re
import sys
import types
from dataclasses import dataclass, field
from importlib.metadata import version
from unittest import mock

import safetensors.torch
import torch
import twins
from fairscale.nn import model_parallel
from llama_models.llama3 import model as llama
from twins import rope

NAMES = {
    "^model\\.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn\\.(.)_proj": "attention.w\\1",
    "mlp|block_sparse_moe": "feed_forward",
    "gate_proj": "w1",
    "down_proj": "w2",
    "up_proj": "w3",
}


@dataclass
class Case(twins.Case):
    params: dict = field(default_factory=dict)
    beside: bool = False
    args: tuple = ("--target", "transformers5")


def their_tensors(config, tensors):
    result = {}
    for name, tensor in ({"lm_head.weight": tensors["model.embed_tokens.weight"].clone()} | tensors).items():
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        result[name] = twins.interleave_halves(tensor, config.head_dim) if re.search("w[qk]", name) else tensor
    return result


def save_llama(case, params, tensors, folder):
    model_parallel.initialize_model_parallel(case.ranks)
    if params["vocab_size"] == -1:
        # Llama 2's model differs from Llama 3's in this class and in its default for rope_theta.
        llama.VocabParallelEmbedding, llama.ModelArgs.rope_theta = model_parallel.layers.ParallelEmbedding, 10000.0
    model = llama.Transformer(llama.ModelArgs(**params | {"vocab_size": len(tensors["output.weight"])}))
    rank = torch.distributed.get_rank()
    for name, parameter in model.named_parameters():
        part = tensors[name]
        for axis, size in enumerate(parameter.shape):
            part = part if part.shape[axis] == size else part.chunk(case.ranks, axis)[rank]
        parameter.copy_(part)
    state = {name: tensor.to(case.dtype) for name, tensor in model.state_dict().items()}
    if params["vocab_size"] == -1:
        state["rope.freqs"] = model.freqs_cis[1].angle().to(case.dtype)
    torch.save(state, folder / f"consolidated.{rank:02}.pth")
    return model(twins.INPUT_IDS, 0)


def save_mistral(params, tensors, folder):
    def attend(query, key, value, _):
        mask = torch.ones(query.shape[1], query.shape[1], dtype=torch.bool).tril()
        mask = mask.triu(1 - (params.get("sliding_window") or len(mask)))
        heads = (part.transpose(1, 2) for part in (query, key, value))
        return torch.nn.functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).contiguous()

    # xformers needs a GPU. Its attention and the mask that it is given are replaced.
    sys.modules["xformers.ops.fmha"] = types.SimpleNamespace(memory_efficient_attention=attend)
    sys.modules["xformers.ops.fmha.attn_bias"] = mock.Mock()
    from mistral_inference.transformer import Transformer

    safetensors.torch.save_file(tensors, folder / "consolidated.safetensors")
    model = Transformer.from_folder(folder, device="cpu", dtype=torch.float32)
    return model(twins.INPUT_IDS[0], [twins.INPUT_IDS.shape[1]])[None]


def save(case, config, tensors, folder):
    params = {"dim": config.hidden_size, "n_layers": config.num_hidden_layers, "n_heads": config.num_attention_heads}
    params |= {"norm_eps": config.rms_norm_eps, "vocab_size": config.vocab_size}
    if config.num_key_value_heads != config.num_attention_heads:
        params["n_kv_heads"] = config.num_key_value_heads
    if case.family != "llama":
        params |= {"head_dim": config.head_dim, "hidden_dim": config.intermediate_size}
    params |= case.params
    if torch.distributed.get_rank() == 0:
        (folder / "params.json").write_text(json.dumps(params))
    tensors = their_tensors(config, tensors)
    return (
        save_llama(case, params, tensors, folder) if case.family == "llama" else save_mistral(params, tensors, folder)
    )


LLAMA = {"vocab_size": 68, "intermediate_size": 96}
WIDE = LLAMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 4}
LLAMA2 = {"multiple_of": 32, "vocab_size": -1}
LLAMA3 = {"multiple_of": 32, "rope_theta": 500000.0}
SCALED = LLAMA3 | {"use_scaled_rope": True}
BF16 = torch.bfloat16
# fmt: off
CASES = [
    Case("meta-llama2-4files", "Llama 2: the embedding is cut by columns, and rope.freqs is stored.", "llama", 4,
         LLAMA | {"num_key_value_heads": 4}, BF16, params=LLAMA2),
    Case("meta-llama2-2files-grouped", "Llama 2, grouped queries.", "llama", 2, LLAMA, torch.float16, params=LLAMA2),
    Case("meta-codellama-2files", "Llama 2's layout with a rope_theta.", "llama", 2, LLAMA | rope(1e6), BF16,
         params=LLAMA2 | {"rope_theta": 1000000}),
    Case("meta-llama3-4files", "Llama 3: the embedding is cut by rows.", "llama", 4, WIDE | rope(5e5), BF16,
         params=LLAMA3),
    Case("meta-llama31-2files", "Llama 3.1, with a config that states the scaling.", "llama", 2, LLAMA | rope(5e5, 8.0),
         BF16, params=SCALED, beside=True),
    Case("meta-llama3-tied", "The head is a copy of the embedding, and the config ties them.", "llama", 1,
         LLAMA | rope(5e5) | {"tie_word_embeddings": True}, BF16, params=LLAMA3, beside=True),
    Case("mistral-no-theta", "Mistral, whose rope_theta defaults to a million.", "mistral", 1,
         rope(1e6) | {"head_dim": 16}, BF16),
    Case("mistral-window", "Mistral with a sliding window.", "mistral", 1, {"sliding_window": 8}, BF16,
         params={"sliding_window": 8, "rope_theta": 10000.0}),
    Case("mistral-12experts", "Mixtral with twelve experts.", "mixtral", 1,
         rope(1e6) | {"num_local_experts": 12, "num_experts_per_tok": 3}, BF16,
         params={"rope_theta": 1e6, "moe": {"num_experts": 12, "num_experts_per_tok": 3}}),
]
# fmt: on

if __name__ == "__main__":
    libraries = ", ".join(f"{name} {version(name)}" for name in ("llama-models", "fairscale", "mistral-inference"))
    twins.main(CASES, save, f"The models of {libraries}; the writing is imitated; xformers replaced by SDPA")

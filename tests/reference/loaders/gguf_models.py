"""Tiny GGUF models, written with the gguf package."""

from dataclasses import dataclass

import gguf
import numpy as np
from gguf import GGUFValueType as Type

WIDTH, INNER, HEADS, KEY_HEADS, LAYERS, EXPERTS = 256, 512, 4, 2, 3, 4
HEAD_SIZE = WIDTH // HEADS
ARCHITECTURES = ["llama", "llama+experts", "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gemma2", "gemma3", "phi3"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|over|>"]


@dataclass
class Model:
    """Keys are pairs of a type and a value. A list's type is that of its elements."""

    architecture: str
    keys: dict
    tensors: dict

    def set(self, key, kind, value):
        self.keys[key.replace("*", self.architecture)] = (kind, value)

    def drop(self, key):
        del self.keys[key.replace("*", self.architecture)]

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        for key, (kind, value) in self.keys.items():
            if isinstance(value, list):
                writer.add_key_value(key, value, Type.ARRAY, kind)
            else:
                writer.add_key_value(key, value, kind)
        writer.data_alignment = self.keys.get("general.alignment", (None, 32))[1]
        for name, values in self.tensors.items():
            writer.add_tensor(name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def byte_tokens():
    """GPT-2's printable stand-ins for the 256 bytes."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in plain] + [chr(256 + place) for place in range(256 - len(plain))]


def tokenizer_keys():
    tokens = [*byte_tokens(), "ab", *MARKERS]
    return {
        "tokenizer.ggml.model": (Type.STRING, "gpt2"),
        "tokenizer.ggml.pre": (Type.STRING, "qwen2"),
        "tokenizer.ggml.tokens": (Type.STRING, tokens),
        "tokenizer.ggml.token_type": (Type.INT32, [3 if token in MARKERS else 1 for token in tokens]),
        "tokenizer.ggml.merges": (Type.STRING, ["a b"]),
        "tokenizer.ggml.bos_token_id": (Type.UINT32, tokens.index("<|endoftext|>")),
        "tokenizer.ggml.eos_token_id": (Type.UINT32, tokens.index("<|im_end|>")),
        "tokenizer.chat_template": (Type.STRING, TEMPLATE),
    }


def layer_shapes(architecture, has_experts):
    """As numpy has them, which is the reverse of GGUF's order."""
    keys = KEY_HEADS * HEAD_SIZE
    shapes = {"attn_norm": [WIDTH], "ffn_norm": [WIDTH], "attn_output": [WIDTH, WIDTH]}
    if architecture == "phi3":
        return shapes | {
            "attn_qkv": [WIDTH + 2 * keys, WIDTH],
            "ffn_up": [2 * INNER, WIDTH],
            "ffn_down": [WIDTH, INNER],
        }
    shapes |= {"attn_q": [WIDTH, WIDTH], "attn_k": [keys, WIDTH], "attn_v": [keys, WIDTH]}
    mlp = {"ffn_gate": [INNER, WIDTH], "ffn_up": [INNER, WIDTH], "ffn_down": [WIDTH, INNER]}
    if has_experts:
        shapes |= {"ffn_gate_inp": [EXPERTS, WIDTH]} | {
            f"{name}_exps": [EXPERTS, *shape] for name, shape in mlp.items()
        }
    else:
        shapes |= mlp
    if architecture == "qwen2moe":
        shapes |= {"ffn_gate_inp_shexp": [WIDTH]} | {f"{name}_shexp": shape for name, shape in mlp.items()}
    if architecture in ("qwen3", "qwen3moe", "gemma3"):
        shapes |= {"attn_q_norm": [HEAD_SIZE], "attn_k_norm": [HEAD_SIZE]}
    if architecture.startswith("gemma"):
        shapes |= {"post_attention_norm": [WIDTH], "post_ffw_norm": [WIDTH]}
    return shapes


def noise(*shape):
    return (np.random.default_rng(0).random(shape, np.float32) - 0.5) / 10


def tiny(name):
    architecture, has_experts = name.partition("+")[0], name.endswith(("experts", "moe"))
    model = Model(architecture, tokenizer_keys(), {})
    sizes = {"context_length": 64, "embedding_length": WIDTH, "block_count": LAYERS, "feed_forward_length": INNER}
    sizes |= {"attention.head_count": HEADS, "attention.head_count_kv": KEY_HEADS, "rope.dimension_count": HEAD_SIZE}
    if has_experts:
        sizes |= {"expert_count": EXPERTS, "expert_used_count": 2}
    if name.endswith("moe"):
        sizes |= {"expert_feed_forward_length": INNER}
    for key, size in sizes.items():
        model.set(f"*.{key}", Type.UINT32, size)
    model.set("*.attention.layer_norm_rms_epsilon", Type.FLOAT32, 1e-5)
    model.set("*.rope.freq_base", Type.FLOAT32, 1e4)
    rows = len(model.keys["tokenizer.ggml.tokens"][1])
    shapes = {"token_embd.weight": [rows, WIDTH], "output_norm.weight": [WIDTH]}
    if not architecture.startswith("gemma"):
        shapes["output.weight"] = [rows, WIDTH]
    for layer in range(LAYERS):
        shapes |= {
            f"blk.{layer}.{part}.weight": shape for part, shape in layer_shapes(architecture, has_experts).items()
        }
        if architecture.startswith("qwen2"):
            shapes |= {f"blk.{layer}.attn_{part}.bias": shapes[f"blk.{layer}.attn_{part}.weight"][:1] for part in "qkv"}
    model.tensors = {name: noise(*shape) for name, shape in shapes.items()}
    return model


def lora():
    keys = {"general.type": (Type.STRING, "adapter"), "adapter.type": (Type.STRING, "lora")}
    matrices = {"blk.0.ffn_up.weight.lora_a": noise(4, WIDTH), "blk.0.ffn_up.weight.lora_b": noise(INNER, 4)}
    matrices |= {"token_embd.weight.lora_a": noise(261, 4), "token_embd.weight.lora_b": noise(WIDTH, 4)}
    return Model("llama", keys | {"adapter.lora.alpha": (Type.FLOAT32, 8.0)}, matrices)

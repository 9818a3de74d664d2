#!/usr/bin/env python3
"""Write a published model as GGUF, see llama.cpp answer with it, and check it: converted_gguf.py BINARY."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import safetensors

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = Path(sys.executable).parent


def add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in safetensors.deserialize((folder / "model.safetensors").read_bytes()):
        values = (np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves.
            values = values.reshape(-1, 2, head_size // 2, config["hidden_size"]).swapaxes(1, 2)
        values = values.reshape(stored["shape"])
        writer.add_tensor(names.get_name(name, [".weight"]), values.astype(np.float16) if values.ndim > 1 else values)


def convert(folder, path):
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, folder, config)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main():
    try:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
            folder = Path(huggingface_hub.hf_hub_download(MODEL, name)).parent
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        sys.exit(f"{MODEL} could not be downloaded, so nothing was checked: {error}")
    with tempfile.TemporaryDirectory() as scratch:
        whole, quantized = Path(scratch) / "model-f16.gguf", Path(scratch) / "model-q4_k_m.gguf"
        convert(folder, whole)
        subprocess.run([TOOLS / "llama-quantize", whole, quantized, "Q4_K_M"], capture_output=True, check=True)
        flags = ["-m", quantized, "-n", "4", "The capital of France is"]
        # llama-completion prints through a thread, which under load may not get to finish.
        text = subprocess.run([TOOLS / "llama-simple", *flags], capture_output=True, check=True)
        assert b"Paris" in text.stdout, text.stdout
        subprocess.run([sys.argv[1], "check", scratch, "--deep", "--strict"], check=True)


if __name__ == "__main__":
    main()

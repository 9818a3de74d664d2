"""Writes the benchmark's Llama as a GGUF file: converted_input.py FOLDER FILE. It needs the gguf package."""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np


def main() -> None:
    folder = Path(sys.argv[1])
    config = json.loads((folder / "config.json").read_text())
    width, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    writer = gguf.GGUFWriter(sys.argv[2], "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    data = np.memmap(folder / "model.safetensors", mode="r")
    start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        values = data[start:][slice(*entry["data_offsets"])].view(np.uint16).reshape(entry["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, width // heads // 2, width).swapaxes(1, 2).reshape(entry["shape"])
        own_name = names.get_name(name, [".weight"])
        if values.ndim == 1:
            writer.add_tensor(own_name, (values.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(own_name, values, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()

"""An 8B Llama as GGUF over a sparse file, and a program that only calls llama.cpp's reader."""

import math
import os
import struct
import subprocess
from pathlib import Path

U32, I32, F32, STRING, ARRAY = 4, 5, 6, 8, 9
TOKENS, MERGES, LAYERS, WIDTH, INNER = 128_000, 280_000, 32, 4096, 14336

READER = """
#include <gguf.h>
int main(int count, char** words) { return !gguf_init_from_file(words[1], (struct gguf_init_params){true, 0}); }
"""


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def strings(values: list[str]) -> bytes:
    return struct.pack("<IIQ", ARRAY, STRING, len(values)) + b"".join(map(text, values))


def write_gguf(path: Path) -> int:
    """Returns the size of the header."""
    sizes = {"context_length": 8192, "embedding_length": WIDTH, "block_count": LAYERS, "feed_forward_length": INNER}
    keys = {
        f"llama.{key}": struct.pack("<II", U32, size) for key, size in (sizes | {"attention.head_count": 32}).items()
    }
    words = {"general.architecture": "llama", "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "llama-bpe"}
    keys |= {key: struct.pack("<I", STRING) + text(word) for key, word in words.items()}
    keys["llama.attention.layer_norm_rms_epsilon"] = struct.pack("<If", F32, 1e-5)
    keys["tokenizer.ggml.eos_token_id"] = struct.pack("<II", U32, 1)
    keys["tokenizer.ggml.tokens"] = strings([f"Ġt{number:x}" for number in range(TOKENS)])
    keys["tokenizer.ggml.token_type"] = struct.pack(f"<IIQ{TOKENS}i", ARRAY, I32, TOKENS, *[1] * TOKENS)
    keys["tokenizer.ggml.merges"] = strings([f"Ġt{number:x} {number % 999}" for number in range(MERGES)])
    layer = {f"attn_{part}": [WIDTH, WIDTH] for part in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": [WIDTH, INNER], "ffn_up": [WIDTH, INNER], "ffn_down": [INNER, WIDTH]}
    layer |= {"attn_norm": [WIDTH], "ffn_norm": [WIDTH]}
    shapes = {f"blk.{number}.{part}": shape for number in range(LAYERS) for part, shape in layer.items()}
    shapes |= {"token_embd": [WIDTH, TOKENS], "output_norm": [WIDTH]}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(keys))
    header += b"".join(text(key) + value for key, value in keys.items())
    entries, offset = [], 0
    for name, shape in shapes.items():
        kind, width = (0, 4) if "norm" in name else (1, 2)  # F32 and F16
        entries.append(text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset))
        offset += width * math.prod(shape)
    header += b"".join(entries)
    path.write_bytes(header + bytes(-len(header) % 32))
    os.truncate(path, path.stat().st_size + offset)
    return len(header)


def build_reader(path: Path) -> Path:
    prefix = os.environ["LLAMA_CPP_PREFIX"]
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lggml-base"]
    subprocess.run(["cc", "-O2", "-x", "c", "-", "-o", path, *flags], input=READER, text=True, check=True)
    return path

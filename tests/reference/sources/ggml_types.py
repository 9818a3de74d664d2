"""Compares the decoder of each GGUF type with the gguf package's, on random blocks: ggml_types.py BINARY."""

import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from outcomes import Outcomes

TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"


def random_blocks(kind, rows, generator):
    """Those whose scales are of a size that a model could have."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(0, 256, (40_000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    return blocks[(largest > 1e-3) & (largest < 10)][: rows * 512 // values].reshape(rows, -1)


def write(path, values, kind=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("token_embd.weight", values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def main():
    outcomes, generator = Outcomes(sys.argv[1], "GGUF types"), np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in TYPES.split():
            kind = gguf.GGMLQuantizationType[name]
            blocks = random_blocks(kind, 80, generator)
            decoded = write(Path(scratch, "floats.gguf"), gguf.dequantize(blocks, kind))
            outcomes.decodes_to(name, write(Path(scratch, "blocks.gguf"), blocks, kind), decoded, 1e-7)
    return outcomes.finish()


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Drops sinusoids, buffers and poolers, and compares the verdict with what the installed transformers then computes.

Usage: absent_tensors.py BINARY
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from verdicts import Tally, attempt, findings

LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT = LAYERS | {"vocab_size": 20}
TWO_STACKS = {"vocab_size": 20, "d_model": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
for side in ("encoder", "decoder"):
    TWO_STACKS |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 8}
SWIN = {"image_size": 8, "patch_size": 2, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}
MAE = LAYERS | {"image_size": 8, "patch_size": 2}
ZAMBA = BERT | {"num_hidden_layers": 4, "layers_block_type": ["hybrid"] * 4, "num_mem_blocks": 2, "adapter_rank": 2}
IDS = {"input_ids": torch.tensor([[3, 4, 5]])}
DECODED = {"decoder_input_ids": IDS["input_ids"]}
PIXELS = {"pixel_values": torch.linspace(0, 1, 192).reshape(1, 3, 8, 8)}
SOUND = {"input_features": torch.linspace(0, 1, 16).reshape(1, 2, 8)}

# The class, its config, an input, and parts of the names to drop in turn.
CASES = [
    ("BertModel", BERT, IDS, ["pooler", "position_embeddings"]),
    ("BertForSequenceClassification", BERT, IDS, ["pooler"]),
    ("LayoutLMForTokenClassification", BERT, IDS, ["pooler"]),
    ("PegasusModel", TWO_STACKS | {"max_position_embeddings": 8}, IDS | DECODED, ["embed_positions"]),
    ("BartModel", TWO_STACKS, IDS | DECODED, ["embed_positions"]),
    (
        "WhisperModel",
        TWO_STACKS | {"num_mel_bins": 2, "max_source_positions": 4},
        SOUND | DECODED,
        ["encoder.embed_positions", "decoder.embed_positions"],
    ),
    ("RoFormerModel", BERT | {"max_position_embeddings": 8}, IDS, ["embed_positions"]),
    ("EsmModel", BERT | {"pad_token_id": 0, "position_embedding_type": "rotary"}, IDS, ["inv_freq"]),
    ("ViTMAEModel", MAE, PIXELS | {"noise": torch.arange(16.0)[None]}, ["position_embeddings"]),
    ("ClapTextModel", BERT, IDS, ["position_ids", "token_type_ids"]),
    ("SwinModel", SWIN, PIXELS, ["relative_position_index", "relative_position_bias_table"]),
    ("ResNetModel", {"hidden_sizes": [8], "depths": [1]}, PIXELS, ["num_batches_tracked", "running_var"]),
    ("Zamba2Model", ZAMBA | {"n_mamba_heads": 2, "use_cache": False}, IDS, ["layers.1.shared_transformer.self_attn"]),
]


def trained(cls, settings, inputs, folder):
    """As a fine-tune, which changes what gets a gradient after from_pretrained."""
    cls(cls.config_class(**settings)).save_pretrained(folder)
    model = cls.from_pretrained(folder)
    model(**inputs)[0].sum().backward()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.grad is not None or "running_" in name:
            tensor.data += torch.rand_like(tensor) / 4
    return model


def output(cls, folder, inputs):
    return attempt(lambda: cls.from_pretrained(folder).eval()(**inputs)[0])


def main():
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tally = Tally(f"absent tensors, transformers {transformers.__version__}")
    for name, settings, inputs, fragments in CASES:
        if name == "Zamba2Model" and transformers.__version__.startswith("4."):
            continue  # It cannot save one with several shared blocks.
        cls = getattr(transformers, name)
        with tempfile.TemporaryDirectory() as scratch:
            trained(cls, settings, inputs, Path(scratch, "start")).save_pretrained(whole := Path(scratch, "whole"))
            wanted, tensors = output(cls, whole, inputs), load_file(whole / "model.safetensors")
            tally.expect(not [one for one in findings(sys.argv[1], whole) if one["severity"] == "error"], name)
            for fragment in fragments:
                folder = shutil.copytree(whole, Path(scratch, fragment))
                kept = {key: tensor for key, tensor in tensors.items() if fragment not in key}
                save_file(kept, folder / "model.safetensors", {"format": "pt"})
                result = output(cls, folder, inputs)
                is_same = not isinstance(result, Exception) and torch.allclose(result, wanted, atol=1e-6)
                errors = [one["message"] for one in findings(sys.argv[1], folder) if one["severity"] == "error"]
                tally.expect(is_same != bool(errors), f"{name} without {fragment}: same {is_same}, {errors}")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

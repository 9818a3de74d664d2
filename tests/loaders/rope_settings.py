"""Saves unusual RoPE settings with transformers 5, repairs the config, and compares the frequencies in both versions.

rope_settings.py BINARY PYTHON_WITH_TRANSFORMERS_4
"""

import copy
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

SIZES = {"vocab_size": 20, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 2, "pad_token_id": 0}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 64}
LAYER_TYPES = {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"rope_type": "linear", "factor": 8.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [3.0] * 8}


def plain(theta, **more):
    return {"rope_type": "default", "rope_theta": theta} | more


CASES = [
    ("llama", plain(5e5)),
    ("llama", plain(5e5) | LINEAR),
    ("llama", plain(1e4) | YARN),
    ("mixtral", plain(1e4)),
    ("mixtral", plain(1e6) | LINEAR),
    ("qwen3", plain(1e6) | YARN),
    ("gemma2", plain(2e4)),
    ("gpt_oss", plain(1e4)),
    ("phi", plain(1e4, partial_rotary_factor=0.25)),
    ("phi", plain(1e4, partial_rotary_factor=0.5) | LINEAR),
    ("olmo2", plain(5e5) | LINEAR),
    ("phi3", plain(1e4) | LONGROPE),
    ("stablelm", plain(3e4, partial_rotary_factor=0.5)),
    ("gpt_neox", plain(2e4, partial_rotary_factor=0.5)),
    ("gpt_neox", plain(2e4, partial_rotary_factor=0.5) | LINEAR),
    ("gemma3_text", {"full_attention": plain(1e6) | LINEAR, "sliding_attention": plain(1e4)}),
    ("gemma3_text", {"full_attention": plain(2e6) | LINEAR, "sliding_attention": plain(3e4)}),
    ("gemma3_text", {"full_attention": plain(1e5), "sliding_attention": plain(1e4)}),
    ("olmo3", {"full_attention": plain(5e5) | YARN, "sliding_attention": plain(5e5)}),
    ("modernbert", {"full_attention": plain(1e4), "sliding_attention": plain(2e4)}),
]


def frequencies(folder):
    """Each distinct vector of inverse frequencies in the model, whatever this version calls it."""
    model = transformers.AutoModel.from_pretrained(folder)
    buffers = [value for name, value in model.named_buffers() if name.endswith("inv_freq")]
    return sorted({tuple(f"{number:.4e}" for number in value.tolist()) for value in buffers})


def save(model_type, parameters, folder):
    settings = SIZES | HEADS | (LAYER_TYPES if "full_attention" in parameters else {})
    if model_type == "modernbert":
        settings |= {"layer_types": ["full_attention", "sliding_attention"]}
    if model_type == "gpt_oss":
        settings |= {"num_local_experts": 4}
    config = transformers.AutoConfig.for_model(model_type, rope_parameters=copy.deepcopy(parameters), **settings)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)


def frequencies_in(python, folders):
    done = subprocess.run([python, __file__, "--print", *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [[tuple(vector) for vector in model] for model in json.loads(done.stdout)]


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    if sys.argv[1] == "--print":
        print(json.dumps([frequencies(folder) for folder in sys.argv[2:]]))
        return 0
    binary, older_python = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(number)) for number in range(len(CASES))]
        for folder, (model_type, parameters) in zip(folders, CASES, strict=True):
            save(model_type, parameters, folder)
        wanted, before = [frequencies(folder) for folder in folders], frequencies_in(older_python, folders)
        flags = ["--fix", "--target", "transformers4", "--select", "config-mismatch"]
        subprocess.run([binary, "check", *folders, *flags], capture_output=True)
        after_5, after_4 = [frequencies(folder) for folder in folders], frequencies_in(older_python, folders)
    failed = 0
    for case, right, wrong, in_5, in_4 in zip(CASES, wanted, before, after_5, after_4, strict=True):
        faults = {"shows no fault": wrong == right, "changes in 5": in_5 != right, "is still wrong in 4": in_4 != right}
        if any(faults.values()):
            print(f"{case} {' and '.join(fault for fault, holds in faults.items() if holds)}")
            failed += 1
    print(f"{len(CASES) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

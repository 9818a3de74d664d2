#!/usr/bin/env python3
"""Misnames the tensors of many model classes in many ways, and loads the repairs with the installed transformers.

    misnamed_tensors.py BINARY

A repair must give back the saved tensors under their names. A look-alike must be left as it is.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from builders import DECODER, SINGLE, load_tensors, save_tensors, tiny, tiny_bert, tiny_llava, tiny_t5
from load_repairs import quieten
from verdicts import Tally, findings

# As many layers as experts, and as many units in the MLP as outside it, so that shapes and counts decide nothing.
SQUARE = {"intermediate_size": 8, "num_key_value_heads": 2, "tie_word_embeddings": False}
BART = {"d_model": 8, "max_position_embeddings": 8}
BART |= {f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")}
MODELS = {
    "llama": lambda: tiny("llama", **SQUARE),
    "tied qwen2": lambda: tiny("qwen2", tie_word_embeddings=True),
    "qwen2_moe": lambda: tiny(
        "qwen2_moe",
        **SQUARE,
        num_experts=2,
        num_experts_per_tok=1,
        moe_intermediate_size=8,
        shared_expert_intermediate_size=8,
    ),
    "mixtral": lambda: tiny("mixtral", num_local_experts=2),
    "gpt2": lambda: tiny("gpt2"),
    "bert": tiny_bert,
    "t5": tiny_t5,
    "bart": lambda: tiny("bart", "AutoModelForSeq2SeqLM", **BART),
    "llava": lambda: tiny_llava(tied=False),
    "gemma3": lambda: tiny("gemma3_text", **DECODER, head_dim=4),
}
STACK = r"\b(layers|layer|h|block)\.(\d+)\."
SAFE = {
    "a segment before the layers": (STACK, r"inner.\1.\2."),
    "a segment in each layer": (STACK, r"\1.\2.wrapped."),
    "two segments after the first": (r"^(\w+)\.(\w+\.\w+)", r"\1.outer.inner.\2"),
    "a segment before each weight": (r"(\d\..*)\.(weight|bias)$", r"\1.linear.\2"),
    "the name of the list dropped": (r"\.(layers|h)\.(\d+)\.", r".\2."),
    "mlp dropped": (r"\.mlp\.", "."),
    "the layer's number glued": (STACK, r"\1_\2."),
    "the layer's number last": (r"\.layers\.(\d+)\.(.*)", r".layers.\2.\1"),
    "the expert's number glued to weight": (r"experts\.(\d+)\.(\w+)\.weight", r"experts.\2.weight\1"),
    "the expert's number after its matrix": (r"experts\.(\d+)\.(\w+)\.", r"experts.\2.\1."),
    "two segments swapped": (r"\.(self_attn|attn|attention)\.(\w+)\.", r".\2.\1."),
    "only one layer": (r"\.(layers|h)\.1\.", r".\1.1.wrapped."),
}
UNSAFE = {
    "a segment replaced": (r"\.(mlp|block_sparse_moe)\.", ".ffn."),
    "the list renamed": (r"\.layers\.", ".blocks."),
}
LOOK_ALIKES = {
    "layers from 1": (STACK, lambda found: f"{found[1]}.{int(found[2]) + 1}."),
    "layers from 1 in a wrapper": (STACK, lambda found: f"inner.{found[1]}.{int(found[2]) + 1}."),
    "experts from 1": (r"experts\.(\d+)\.(\w+)\.weight", lambda found: f"experts.{found[2]}.weight{int(found[1]) + 1}"),
    "Meta's attention": (r"self_attn\.([qkvo])_proj", r"attention.w\1"),
    "numbered matrices": (r"mlp\.(gate|up)_proj", lambda found: "mlp.w1" if found[1] == "up" else "mlp.w2"),
    "a LoRA's base layer": (r"([qv]_proj)\.", r"\1.base_layer."),
    "Adam's average": (r"(q_proj\.weight)", r"\1.exp_avg"),
}


def fix(binary, folder, *flags):
    return subprocess.run([binary, "check", folder, "--fix", *flags], capture_output=True, check=False).returncode


def tensors_in(folder):
    return {name: tensor for path in folder.glob("model*.safetensors") for name, tensor in load_tensors(path).items()}


def are_equal(left, right):
    return left.keys() == right.keys() and all(torch.equal(left[name], right[name]) for name in left)


def loads_as(model, folder):
    loaded, info = type(model).from_pretrained(folder, dtype=torch.bfloat16, output_loading_info=True)
    return (
        not info["missing_keys"] and not info["unexpected_keys"] and are_equal(loaded.state_dict(), model.state_dict())
    )


def try_names(binary, model, sound, folder, tally, title):
    saved = tensors_in(sound)
    for way, (pattern, replacement) in (SAFE | UNSAFE | LOOK_ALIKES).items():
        renamed = {re.sub(pattern, replacement, name, count=1): tensor for name, tensor in saved.items()}
        if renamed.keys() == saved.keys():
            continue
        shutil.copytree(sound, folder)
        save_tensors(renamed, folder / SINGLE)
        found = [(one["rule"], one["details"]) for one in findings(binary, folder)]
        case = f"{title}, {way}: {found}"
        if way in LOOK_ALIKES:
            fix(binary, folder)
            tally.expect(found and are_equal(tensors_in(folder), renamed), case)
        else:
            is_as_safe = fix(binary, folder) == (way in UNSAFE)
            is_cured = fix(binary, folder, "--unsafe-fixes") == 0 and are_equal(tensors_in(folder), saved)
            is_one_finding = [rule for rule, _ in found] == ["misnamed-tensors"]
            checks = is_one_finding, is_as_safe, is_cured and loads_as(model, folder)
            tally.expect(all(checks), f"{checks} {case}")
        shutil.rmtree(folder)


def try_files(binary, model, sound, folder, tally, title):
    tensors = list(tensors_in(sound).items())
    for name, save in (("hf_model_{:04}_0.pt", torch.save), ("part-{}.safetensors", save_tensors)):
        shutil.copytree(sound, folder, ignore=shutil.ignore_patterns(SINGLE))
        for number in range(3):
            save(dict(tensors[number::3]), folder / name.format(number + 1))
        tally.expect(fix(binary, folder) == 0 and loads_as(model, folder), f"{title} in {name}")
        shutil.rmtree(folder)


def main():
    quieten()
    tally = Tally(f"misnamed tensors, transformers {transformers.__version__}")
    for title, build in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            model, sound = build(), Path(scratch) / "sound"
            model.save_pretrained(sound)
            for attempt in (try_names, try_files):
                attempt(sys.argv[1], model, sound, Path(scratch) / "case", tally, title)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

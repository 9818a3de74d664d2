#!/usr/bin/env python3
"""Expects an error exactly where llama.cpp refuses a GGUF file or aborts: gguf_files.py BINARY [ARCHITECTURE...]."""

import shutil
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
from gguf_models import ARCHITECTURES, HEADS, INNER, LAYERS, WIDTH, Type, lora, noise, tiny
from verdicts import Tally, findings

TOOLS = Path(sys.executable).parent
QUANTIZATIONS = (
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K_S Q4_K_M Q5_K_S Q6_K IQ3_S IQ4_NL IQ4_XS TQ1_0 TQ2_0 BF16 F16".split()
)


def succeeds(tool, *arguments):
    return (
        subprocess.run(
            [TOOLS / tool, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False
        ).returncode
        == 0
    )


def loads(path, *flags):
    return succeeds(
        "llama-completion",
        "-m",
        path,
        "-p",
        "ab",
        "-n",
        "1",
        "-t",
        "1",
        "-no-cnv",
        "--no-warmup",
        "-fit",
        "off",
        *flags,
    )


def tensor_changes(model):
    """Each kind of tensor absent and misshapen, and some that are extra."""
    for name in [name for name in model.tensors if not name.startswith(("blk.0", "blk.2"))]:
        yield f"no {name}", lambda one, name=name: one.tensors.pop(name)
        yield f"short {name}", lambda one, name=name: one.tensors.update({name: one.tensors[name][:-1]})
    extras = {
        "output.weight": [261, WIDTH],
        "output.bias": [261],
        "rope_freqs.weight": [32],
        "rope_factors_long.weight": [32],
    }
    extras |= {"blk.0.attn_output.bias": [WIDTH], "blk.0.ffn_up.scale": [1], f"blk.{LAYERS}.attn_norm.weight": [WIDTH]}
    for name, shape in extras.items():
        if name not in model.tensors and ("scale" not in name or "blk.0.ffn_up.weight" in model.tensors):
            yield f"extra {name}", lambda one, name=name, shape=shape: one.tensors.update({name: noise(*shape)})


def key_changes(model, prefix):
    """Each key absent, of another type, and with another number."""
    other_types = {Type.UINT32: Type.INT32, Type.FLOAT32: Type.FLOAT64}
    for key, (kind, value) in model.keys.items():
        if not key.startswith(prefix):
            continue
        yield f"no {key}", lambda one, key=key: one.drop(key)
        if kind in other_types:
            yield f"retyped {key}", lambda one, key=key, kind=kind, value=value: one.set(key, other_types[kind], value)
        if kind == Type.UINT32 and prefix != "tokenizer":
            yield f"halved {key}", lambda one, key=key, kind=kind, value=value: one.set(key, kind, value // 2)


def setting(key, kind, value):
    return lambda model: model.set(key, kind, value)


def editing(key, change):
    return lambda model: model.set(key, model.keys[key][0], change(model.keys[key][1]))


def retyping(name, dtype):
    return lambda model: model.tensors.update({name: model.tensors[name].astype(dtype)})


def as_granite(keeps):
    """An architecture that is not in the table, with the tensors that `keeps` passes through."""

    def change(model):
        model.keys = {key.replace("llama.", "granite."): value for key, value in model.keys.items()}
        model.architecture = "granite"
        model.set("*.logit_scale", Type.FLOAT32, 1.0)
        model.tensors = {name: kept for name, one in model.tensors.items() if (kept := keeps(name, one)) is not None}

    return change


LLAMA_CHANGES = {
    "granite": as_granite(lambda _, one: one),
    "granite without layers": as_granite(lambda name, one: None if "blk." in name else one),
    "granite without an embedding": as_granite(lambda name, one: None if "embd" in name else one),
    "granite with a narrow embedding": as_granite(lambda name, one: one[:, :32] if "embd" in name else one),
    "float16 norm": retyping("blk.1.attn_norm.weight", np.float16),
    "int8 matrix": retyping("blk.1.ffn_up.weight", np.int8),
    "float64 matrix": retyping("blk.1.ffn_up.weight", np.float64),
    **{
        f"{key} of 0": setting(f"*.{key}", Type.UINT32, 0)
        for key in ("attention.head_count", "attention.head_count_kv", "feed_forward_length", "context_length")
    },
    "no tokenizer": setting("tokenizer.ggml.model", Type.STRING, "none"),
    "signed id": setting("tokenizer.ggml.fim_pre_token_id", Type.INT32, 1),
    "raw block": editing("tokenizer.chat_template", lambda text: text + "{% raw %}a{% endraw %}"),
    "heads by layer": setting("*.attention.head_count", Type.INT32, [HEADS] * LAYERS),
    "heads for too few layers": setting("*.attention.head_count", Type.UINT32, [HEADS]),
    "wrong vocab_size": setting("*.vocab_size", Type.UINT32, 7),
    "unknown scaling": setting("*.rope.scaling.type", Type.STRING, "llama3"),
    "experts in use without any": setting("*.expert_used_count", Type.UINT32, 2),
    "alignment of 64": setting("general.alignment", Type.UINT32, 64),
    "alignment of 24": setting("general.alignment", Type.UINT32, 24),
    "alignment of 4": setting("general.alignment", Type.UINT32, 4),
    "alignment as u64": setting("general.alignment", Type.UINT64, 32),
    "repeated token": editing("tokenizer.ggml.tokens", lambda tokens: [*tokens[:-1], "a"]),
    "fewer tokens": editing("tokenizer.ggml.tokens", lambda tokens: tokens[:-1]),
    "fewer token types": editing("tokenizer.ggml.token_type", lambda types: types[:-1]),
    "more token types": editing("tokenizer.ggml.token_type", lambda types: [*types, 1]),
    "broken template": editing("tokenizer.chat_template", lambda text: text.replace("endfor", "endif")),
    "template by name": editing("tokenizer.chat_template", lambda _: "chatml"),
    "broken spare template": setting("tokenizer.chat_template.tool_use", Type.STRING, "{% if %}"),
    "long name": lambda model: model.tensors.update({"x" * 64: noise(8)}),
    "five dimensions": lambda model: model.tensors.update({"output_norm.weight": noise(1, 1, 1, 1, WIDTH)}),
    "four dimensions": lambda model: model.tensors.update({"output_norm.weight": noise(1, 1, 1, WIDTH)}),
    "no rows": lambda model: model.tensors.update({"output.weight": noise(0, WIDTH)}),
}

# llama.cpp loads these, and each must get this finding.
SILENT_FAULTS = {
    "EOS out of range": (setting("tokenizer.ggml.eos_token_id", Type.UINT32, 999), "error token-id-mismatch"),
    "no EOS": (lambda model: model.drop("tokenizer.ggml.eos_token_id"), "warning stop-token"),
    "no pre-tokenizer": (lambda model: model.drop("tokenizer.ggml.pre"), "warning tokenizer-config"),
    "normal markers": (editing("tokenizer.ggml.token_type", lambda types: [1] * len(types)), "warning chat-template"),
    "endless turn": (
        editing("tokenizer.chat_template", lambda text: text.replace("im_end", "over")),
        "warning stop-token",
    ),
    "NaN": (lambda model: model.tensors["blk.1.ffn_up.weight"].put(999, np.nan), "error non-finite-values"),
}


def patched(name, skip, form, value):
    """Changes the number that stands `skip` bytes after a name."""

    def patch(data):
        start = data.index(name.encode()) + len(name) + skip
        return data[:start] + struct.pack(form, value) + data[start + struct.calcsize(form) :]

    return patch


BYTE_CHANGES = {
    "version 1": patched("GGUF", 0, "<I", 1),
    "version 2": patched("GGUF", 0, "<I", 2),
    "version 4": patched("GGUF", 0, "<I", 4),
    "cut header": lambda data: data[:500],
    "cut data": lambda data: data[:-1],
    "trailing bytes": lambda data: data + b"more",
    "web page": lambda _: b"<!DOCTYPE html><html>Not found</html>",
    "repeated key": lambda data: data.replace(b"ggml.bos_token_id", b"ggml.eos_token_id"),
    "repeated name": lambda data: data.replace(b"blk.1.attn_k.", b"blk.1.attn_v."),
    "no architecture": lambda data: data.replace(b"general.architecture", b"general.architectura"),
    "array of arrays": patched("ggml.merges", 4, "<I", 9),
    "removed type": patched("blk.0.attn_q.weight", 20, "<I", 31),
    "ragged row": patched("blk.0.attn_q.weight", 4, "<Q", WIDTH - 1),
    "wrong offset": patched("blk.0.attn_q.weight", 24, "<Q", 64),
}

LORA_CHANGES = {
    "sound": lambda _: None,
    "other architecture": lambda model: setattr(model, "architecture", "qwen2"),
    "unpaired": lambda model: model.tensors.pop("blk.0.ffn_up.weight.lora_b"),
    "other width": lambda model: model.tensors.update({"blk.0.ffn_up.weight.lora_b": noise(INNER // 2, 4)}),
    "other rank": lambda model: model.tensors.update({"blk.0.ffn_up.weight.lora_b": noise(INNER, 8)}),
    "other vocabulary": lambda model: model.tensors.update({"token_embd.weight.lora_a": noise(9, 4)}),
    "deeper": lambda model: setattr(
        model, "tensors", {name.replace("0", "7"): one for name, one in model.tensors.items()}
    ),
    "whole tensor": lambda model: model.tensors.update({"output.weight": noise(8)}),
    "norm": lambda model: model.tensors.update({"output_norm.weight": noise(WIDTH)}),
    "no type": lambda model: model.drop("adapter.type"),
}

SPLIT_CHANGES = {
    "sound": lambda _: None,
    "absent part": lambda parts: parts[1].unlink(),
    "renamed part": lambda parts: parts[1].rename(parts[1].with_name("other.gguf")),
    "copied part": lambda parts: shutil.copy(parts[1], parts[2]),
    "cut part": lambda parts: parts[2].write_bytes(parts[2].read_bytes()[:-99]),
    "other count": lambda parts: parts[0].write_bytes(
        patched("split.tensors.count", 4, "<i", 5)(parts[0].read_bytes())
    ),
}


class Trials:
    def __init__(self, binary):
        self.binary = binary

    def heads(self, path, *flags):
        return [f"{one['severity']} {one['rule']}" for one in findings(self.binary, path, *flags)]

    def agrees(self, path, is_loaded, *flags):
        found = self.heads(path, *flags)
        return is_loaded != any(head.startswith("error") for head in found) or f"loads: {is_loaded}; {found}"

    def passes(self, path):
        return (
            loads(path) and self.heads(path.parent, "--deep") == []
        ) or f"{loads(path)} {self.heads(path.parent, '--deep')}"

    def changed(self, folder, name, change):
        model = tiny(name)
        change(model)
        return self.agrees(folder, loads(model.write(folder / "model.gguf")))

    def silent(self, folder, change, wanted):
        model = tiny("llama")
        change(model)
        return (loads(model.write(folder / "model.gguf")) and self.heads(folder, "--deep") == [wanted]) or self.heads(
            folder, "--deep"
        )

    def quantized(self, folder, name, kind):
        source, path = tiny(name).write(folder / "source.gguf"), folder / "model.gguf"
        return succeeds("llama-quantize", source, path, kind, "1") and self.passes(path)

    def bad_scales(self, folder, kind):
        """A block of all ones has a scale of NaN in every type. One with a single such byte may or may not."""
        self.quantized(folder, "llama", kind)
        (folder / "source.gguf").unlink()
        path = folder / "model.gguf"
        tensor = next(one for one in gguf.GGUFReader(path, "r+").tensors if one.name == "blk.1.ffn_up.weight")
        size = gguf.GGML_QUANT_SIZES[tensor.tensor_type][1]
        blocks = tensor.data.view(np.uint8).reshape(-1, size)
        sound = blocks[500].copy()
        for part in (slice(0, 2), slice(size - 2, size), slice(0, size)):
            blocks[500] = sound
            blocks[500, part] = 0xFF
            if (result := self.agrees(folder, loads(path, "--check-tensors"), "--deep")) is not True:
                return f"{part}: {result}"
        return self.heads(folder, "--deep") == ["error non-finite-values"]

    def patched(self, folder, change):
        self.quantized(folder, "llama", "Q8_0")
        path = folder / "model.gguf"
        path.write_bytes(change(path.read_bytes()))
        return self.agrees(path, loads(path))

    def split(self, folder, name, change, *flags):
        source = tiny(name).write(folder / "source.gguf")
        succeeds("llama-gguf-split", "--split-max-tensors", "8", *flags, source, folder / "model")
        source.unlink()
        parts = sorted(folder.iterdir())
        change(parts)
        return self.agrees(folder, loads(parts[0]))

    def adapted(self, folder, change):
        model = lora()
        change(model)
        return self.agrees(
            folder, loads(tiny("llama").write(folder / "model.gguf"), "--lora", model.write(folder / "lora.gguf"))
        )

    def imatrix(self, folder):
        path = tiny("llama").write(folder / "model.gguf")
        (folder / "text").write_text("many words " * 50)
        flags = ("-f", folder / "text", "-c", "32", "-t", "1", "-o", folder / "imatrix.gguf")
        return succeeds("llama-imatrix", "-m", path, *flags) and self.passes(path)


def cases(trials, names):
    for name in names:
        model = tiny(name)
        yield name, trials.quantized, name, "Q4_K_M"
        yield f"{name} split", trials.split, name, SPLIT_CHANGES["sound"], "--no-tensor-first-split"
        for title, change in (*tensor_changes(model), *key_changes(model, model.architecture)):
            yield f"{name}: {title}", trials.changed, name, change
    for title, change in (*key_changes(tiny("llama"), "tokenizer"), *LLAMA_CHANGES.items()):
        yield title, trials.changed, "llama", change
    yield from ((title, trials.silent, *fault) for title, fault in SILENT_FAULTS.items())
    yield from ((title, trials.patched, change) for title, change in BYTE_CHANGES.items())
    yield from ((f"split: {title}", trials.split, "llama", change) for title, change in SPLIT_CHANGES.items())
    yield from ((f"LoRA: {title}", trials.adapted, change) for title, change in LORA_CHANGES.items())
    yield from ((f"scales of {kind}", trials.bad_scales, kind) for kind in QUANTIZATIONS)
    yield "imatrix", trials.imatrix


def run(case):
    title, trial, *arguments = case
    with tempfile.TemporaryDirectory() as scratch:
        return title, trial(Path(scratch), *arguments)


def main():
    tally = Tally("GGUF files")
    with ThreadPoolExecutor(2) as pool:
        for title, result in pool.map(run, cases(Trials(sys.argv[1]), sys.argv[2:] or ARCHITECTURES)):
            tally.expect(result is True, f"{title}: {result}")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

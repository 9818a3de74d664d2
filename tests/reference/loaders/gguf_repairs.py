#!/usr/bin/env python3
"""Sees each repairable fault of a GGUF file in llama.cpp, and sees it gone after the repair: gguf_repairs.py BINARY."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
from gguf_files import TOOLS, loads, setting
from gguf_models import TEMPLATE, Type, tiny
from verdicts import Tally, findings

END = "<|eot_token|>"  # llama.cpp does not know this spelling
OWN_TEMPLATE = TEMPLATE.replace("<|im_end|>", END)


def tool(name, *arguments):
    return subprocess.run([TOOLS / name, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)


def sound():
    """A model that answers everything with END, at which it stops."""
    model = tiny("llama")
    tokens = model.keys["tokenizer.ggml.tokens"][1]
    tokens[-1] = END
    model.set("tokenizer.ggml.eos_token_id", Type.UINT32, len(tokens) - 1)
    model.set("tokenizer.chat_template", Type.STRING, OWN_TEMPLATE)
    model.tensors["token_embd.weight"] += 1
    model.tensors["output_norm.weight"] += 1
    model.tensors["output.weight"][-1] = 1
    return model


def behaviour(path):
    """Whether llama.cpp takes the template, its answer, a prompt's ids, and whether it complains of a token."""
    # llama-completion prints through a thread, which under load may not get to finish.
    answer = tool("llama-simple", "-m", path, "-n", "3", "ab")
    ids = tool("llama-tokenize", "-m", path, "-p", f"<|im_start|>ab{END}", "--ids").stdout
    return loads(path), answer.stdout, ids, b"bad special token" in answer.stderr


def tensors_in(parts):
    readers = [gguf.GGUFReader(part) for part in parts]
    return {
        one.name: (one.tensor_type, list(one.shape), one.data.tobytes()) for part in readers for one in part.tensors
    }


def type_marker_as_normal(model):
    model.keys["tokenizer.ggml.token_type"][1][-3] = 1


# Each with whether its fix is safe.
FAULTS = {
    "another EOS": (setting("tokenizer.ggml.eos_token_id", Type.UINT32, 257), True),
    "no EOS": (lambda model: model.drop("tokenizer.ggml.eos_token_id"), True),
    "EOS past the tokens": (setting("tokenizer.ggml.eos_token_id", Type.UINT32, 999), True),
    "pad id past the tokens": (setting("tokenizer.ggml.padding_token_id", Type.UINT32, 999), True),
    "u64 key": (setting("*.context_length", Type.UINT64, 64), True),
    "i32 id": (setting("tokenizer.ggml.bos_token_id", Type.INT32, 257), True),
    "normal marker": (type_marker_as_normal, False),
    "broken template": (setting("tokenizer.chat_template", Type.STRING, "{% if %}"), False),
    "raw block": (setting("tokenizer.chat_template", Type.STRING, "{% raw %}a{% endraw %}" + OWN_TEMPLATE), False),
}


def plain(model, folder):
    model.write(folder / "model.gguf")


def widely_aligned(model, folder):
    model.set("general.alignment", Type.UINT32, 4096)
    plain(model, folder)


def quantized(model, folder):
    tool("llama-quantize", model.write(folder.parent / "source.gguf"), folder / "model.gguf", "Q4_K_M", "1")


def split(model, folder):
    source = model.write(folder.parent / "source.gguf")
    tool("llama-gguf-split", "--split-max-tensors", "12", "--no-tensor-first-split", source, folder / "model")


def trial(binary, wanted, fault, write):
    change, is_safe = FAULTS[fault]
    model = sound()
    change(model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        folder.mkdir()
        write(model, folder)
        parts = sorted(folder.iterdir())
        (folder / "chat_template.jinja").write_text(OWN_TEMPLATE)
        original, tensors = [part.read_bytes() for part in parts], tensors_in(parts)
        seen = {"llama.cpp shows the fault": behaviour(parts[0]) != wanted}
        findings(binary, folder, "--fix")
        seen["--fix applies just the safe fixes"] = (parts[0].read_bytes() != original[0]) == is_safe
        findings(binary, folder, "--fix", "--unsafe-fixes")
        seen["llama.cpp runs it as the sound model"] = behaviour(parts[0]) == wanted
        seen["nothing is left to find"] = not findings(binary, folder, "--deep")
        seen["the tensors are the same"] = tensors_in(parts) == tensors
        subprocess.run([binary, "undo", folder], capture_output=True, check=True)
        seen["undo restores it"] = [part.read_bytes() for part in parts] == original
    return [(holds, f"{fault}, {write.__name__}: {what}") for what, holds in seen.items()]


def main():
    tally = Tally("GGUF repairs")
    with tempfile.TemporaryDirectory() as scratch:
        wanted = behaviour(sound().write(Path(scratch) / "sound.gguf"))
    tally.expect(wanted[0] and wanted[1].strip() == b"ab", f"the sound model stops: {wanted}")
    cases = [(fault, write) for fault in FAULTS for write in (plain, split)]
    cases += [("another EOS", widely_aligned), ("another EOS", quantized), ("broken template", quantized)]
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(lambda case: trial(sys.argv[1], wanted, *case), cases):
            for holds, what in results:
                tally.expect(holds, what)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

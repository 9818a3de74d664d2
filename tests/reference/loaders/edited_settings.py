#!/usr/bin/env python3
"""Sets one value at a time in a sound chat model, and compares the tool's verdict with the installed transformers.

With this version as a target, an error must mean that loading or generating raises, and a failed save must get a
warning. Where the tool repairs the value, the result must work. `explain` must trace each error to the same rule.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import torch
import transformers
from explain_errors import rules_behind
from load_repairs import quieten, read_json

VERSION = transformers.__version__.split(".")[0]
SAMPLING = {
    "temperature": [0, 0.0, 1, 2, -0.5, 0.7, "0.7", None],
    "top_k": [-1, 0, 20, 20.0, "20", None],
    "top_p": [0, 0.9, 1, 1.5, -0.1, "0.9"],
    "min_p": [0, 0.1, 1.5],
    "typical_p": [0, 0.5],
    "num_return_sequences": [2],
}
GENERATION = {
    "repetition_penalty": [0, 1, 2, 1.1, "1.1"],
    "max_new_tokens": [0, -1, 4, "4", None],
    "num_beams": [0, 2, None, "2"],
    "num_return_sequences": [None],
    "early_stopping": [None, True, False, "never", "yes"],
    "length_penalty": [0.5, 1],
    "cache_implementation": ["static", "flash", "dynamic_full", None],
    "eos_token_id": ["<|im_end|>", "4", ["<|im_end|>", 2], [4, 999], [4, None]],
    "pad_token_id": [-1, "0", [0]],
    "output_scores": [True],
    "streamer": [None, 1],
    "made_up": [1],
}
CONFIG = {
    "model_type": ["Llama", "llama3.1"],
    "rope_theta": ["500000"],
    "rope_scaling": [{"rope_type": "Yarn", "factor": 2.0}, {"rope_type": "llama3", "factor": 2.0}, {"factor": 2.0}],
    "dtype": ["bf16", "fp16", "auto", "torch.bfloat16", "half", None],
    "hidden_act": ["SILU", "swiglu", "gelu"],
    "hidden_size": ["8"],
    "max_position_embeddings": [64.0],
    "rms_norm_eps": ["1e-6", 0],
    "attention_dropout": [0],
    "use_cache": [None, 1, "true"],
    "pad_token_id": [-1, 22, 23, None, [0]],
    "quantization_config": [{}, None],
    "early_stopping": [None, "yes"],
    "max_new_tokens": [0],
    "num_return_sequences": [2],
    "temperature": [0.7],
}
WITHOUT_GENERATION_CONFIG = {"early_stopping": [None, "yes"], "num_return_sequences": [2], "temperature": [0.7]}
TOKENIZER = {
    "tokenizer_class": ["TokenizersBackend", "ToyTokenizer"],
    "extra_special_tokens": [[], ["<s>"], None, {}],
    "encode": [1],
    "model_max_length": ["4096"],
    "additional_special_tokens": ["<s>", [{"content": "<s>"}], ["<s>"]],
    "eos_token": [["<|im_end|>"], 4, {"content": "<|im_end|>"}, {"content": "<|im_end|>", "__type": "AddedToken"}],
    "padding_side": ["Left", "left"],
}


def edits():
    tables = [
        ("generation_config.json", SAMPLING, {"do_sample": True}),
        ("generation_config.json", SAMPLING, {}),
        ("generation_config.json", GENERATION, {}),
        ("generation_config.json", {"streamer": [None, 1]}, {"_from_model_config": False}),
        ("config.json", CONFIG, {}),
        ("config.json", WITHOUT_GENERATION_CONFIG, {"without": "generation_config.json"}),
        ("tokenizer_config.json", TOKENIZER, {}),
    ]
    for file, table, beside in tables:
        yield from ((file, beside | {key: value}) for key, values in table.items() for value in values)


def failure_of(folder):
    """The severity that the real library's behaviour calls for, and its traceback."""
    severity = "error"
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
        prompt = transformers.AutoTokenizer.from_pretrained(folder)(["the cat"], return_tensors="pt")
        limit = {"max_new_tokens": 2} if model.generation_config.max_new_tokens is None else {}
        model.generate(**prompt, **limit)
        severity = "warning"
        model.save_pretrained(folder.with_name("again"))
    except Exception:  # Whatever a loader raises is this folder's result.
        return severity, traceback.format_exc()
    return None, ""


def check(binary, folder, *flags):
    command = [binary, "check", folder, "--format", "json", "--target", f"transformers{VERSION}", *flags]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def disagreement(binary, folder):
    wanted, log = failure_of(folder)
    last_line = log.strip().rpartition("\n")[2][:150]
    findings = [one for one in check(binary, folder)["findings"] if one["severity"] != "note"]
    # transformers 4 wrote the folder, so what fails only there is an error under either target.
    errors = [one for one in findings if one["severity"] == "error"]
    own_errors = [one for one in errors if VERSION == "4" or "transformers 4" not in one["message"]]
    if (wanted == "error" and not errors) or (wanted and not findings):
        return f"missed: {last_line}"
    if wanted != "error" and own_errors:
        return f"false alarm: {own_errors[0]['message']}"
    # Only version 4 refuses to save, and only version 5's faults are warnings here.
    if VERSION == "4" and not wanted and any("transformers 5" not in one["message"] for one in findings):
        return f"false alarm: {findings[0]['message']}"
    if log and rules_behind(binary, log)[:1] not in [[one["rule"]] for one in check(binary, folder)["findings"]]:
        return f"explain does not lead with {findings[0]['rule']}: {last_line}"
    report = check(binary, folder, "--fix", "--unsafe-fixes", "--strict")
    if report["checkpoints"][0]["verdict"] == "repaired" and failure_of(folder)[0] == "error":
        return "the repaired folder fails"
    return ""


def main():
    binary, fixtures = sys.argv[1:]
    quieten()
    torch.set_num_threads(1)
    count = failed = 0
    for file, change in edits():
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(Path(fixtures, "text/chat-model-saved-by-4/model"), Path(scratch, "model"))
            (folder / file).write_text(json.dumps(read_json(folder / file) | change))
            if "without" in change:
                (folder / change["without"]).unlink()
            count += 1
            if problem := disagreement(binary, folder):
                failed += 1
                print(f"failed {file} {json.dumps(change)}: {problem}", flush=True)
    print(f"edited settings in transformers {VERSION}: {count - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

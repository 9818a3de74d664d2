"""Runs `check --run` on published models, and on sound and damaged copies of them.

run.py BINARY [--smallest] [--only PATTERN] [--python PROGRAM]...

Each Python must come to the expected result by itself. A model that cannot be downloaded is skipped.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import damage
import transformers
from huggingface_hub import snapshot_download
from tuning import trained

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE = "HuggingFaceTB/SmolLM2-135M"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "openai-community/gpt2"
DISTILLED = "distilbert/distilgpt2"
PYTHIA = "EleutherAI/pythia-70m"
BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
GARBLED = "error[garbled-output]"
RUN_RULES = ("garbled-output", "load-failure", "stop-token")


@dataclass
class Case:
    model: str
    name: str = "as published"
    change: object = None
    wanted: str = ""  # a finding, as the text report heads it; without one, there must be no error or warning
    words: str = "Ran under"  # that the report must hold


def downloaded(model):
    patterns = ["*.json", "model.safetensors", "*.txt", "*.model", "*.jinja"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))


def with_tokenizer_of(model):
    return lambda folder: damage.tokenizer_of(downloaded(model))(folder)


def with_template(stop):
    def change(folder):
        damage.edit_json(folder / "generation_config.json", eos_token_id=stop)
        template = json.loads((downloaded(CHAT) / "tokenizer_config.json").read_text())["chat_template"]
        damage.edit_json(folder / "tokenizer_config.json", chat_template=template)

    return change


def with_stop_of_base(folder):
    """All the files agree, so only the model knows better."""
    for name in ("config.json", "generation_config.json"):
        damage.edit_json(folder / name, eos_token_id=0)
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        damage.edit_json(folder / name, eos_token="<|endoftext|>")


SMALLEST = [
    Case(CHAT),
    Case(CHAT, "the base model's stop id", with_stop_of_base, "error[stop-token]", "<|im_end|> (2)"),
]
CASES = [
    *SMALLEST,
    *map(Case, (BASE, LARGER, VISION, GPT2, DISTILLED, PYTHIA, BERT, T5)),
    *map(Case, ("google/flan-t5-small", "google/flan-t5-base", "facebook/bart-large-cnn", "FacebookAI/roberta-base")),
    *map(Case, ("distilbert/distilbert-base-uncased", "google-bert/bert-base-multilingual-cased")),
    *(
        Case(model, words="loads, but only models that predict text are run")
        for model in ("openai/whisper-tiny", "dslim/bert-base-NER", "facebook/dinov2-small")
    ),
    Case(CHAT, "rounded to 4 bits", damage.rounded(4)),
    Case(PYTHIA, "rounded to 4 bits", damage.rounded(4)),
    Case(CHAT, "fine-tuned", trained(3e-4, 20)),
    Case(CHAT, "a LoRA", trained(1e-3, 20, lora=True)),
    Case(DISTILLED, "fine-tuned", trained(5e-5, 20)),
    Case(DISTILLED, "overfitted", trained(3e-4, 20), words="overfitted"),
    Case(PYTHIA, "fine-tuned", trained(2e-5, 20), words="its loss is"),
    Case(PYTHIA, "overfitted", trained(1e-4, 20), words="overfitted"),
    Case(
        BASE,
        "new, and briefly trained",
        trained(3e-4, 8, from_scratch={"num_hidden_layers": 4}),
        words="little training",
    ),
    Case(BASE, "with a chat template", with_template(0), words="right for a base model"),
    Case(BASE, "set up as a chat model", with_template(2), "warning[stop-token]", "never learned"),
    Case(CHAT, "a head as initialised", damage.fresh_head, GARBLED, "cannot predict"),
    Case(CHAT, "a layer as initialised", damage.fresh_layer(15), GARBLED, "model.layers.15 is still"),
    Case(CHAT, "bytes of float16", damage.other_dtype, GARBLED, "cannot predict"),
    Case(CHAT, "norms less one", damage.norms_less_one, GARBLED, "cannot predict"),
    Case(CHAT, "gate and up swapped", damage.swapped("gate_proj", "up_proj"), GARBLED, "cannot predict"),
    Case(CHAT, "a projection transposed", damage.transposed, GARBLED, "cannot predict"),
    Case(CHAT, "Meta's order", damage.metas_order, GARBLED, "Meta's order"),
    Case(CHAT, "rank slices swapped", damage.ranks_swapped, GARBLED, "cannot predict"),
    Case(CHAT, "layers sorted as text", damage.layers_sorted_as_text, GARBLED, "cannot predict"),
    Case(CHAT, "another vocabulary", damage.shifted_vocabulary, GARBLED, "though it can copy"),
    Case(CHAT, "the default RoPE base", damage.without_rope_base, GARBLED, "rope_theta at 100000"),
    Case(CHAT, "GELU for SiLU", damage.of_config(hidden_act="gelu"), GARBLED, "hidden_act at silu"),
    Case(CHAT, "an overflow", damage.overflowing, GARBLED, "first in model.layers.7"),
    Case(LARGER, "the default RoPE base", damage.without_rope_base, GARBLED, "rope_theta at"),
    Case(PYTHIA, "GPT-2's vocabulary", with_tokenizer_of(GPT2), GARBLED, "cannot predict"),
    Case(PYTHIA, "two layers swapped", damage.swapped("layers.3.", "layers.4."), GARBLED, "cannot copy"),
    Case(GPT2, "a layer as initialised", damage.fresh_layer(1), GARBLED, "transformer.h.1 is still"),
    Case(DISTILLED, "ReLU for GELU", damage.of_config(activation_function="relu"), GARBLED, "at gelu"),
    Case(BERT, "a projection transposed", damage.transposed, GARBLED, "cannot predict"),
    Case(BERT, "layers sorted as text", damage.layers_sorted_as_text, GARBLED, "in the wrong order"),
    Case(T5, "rank slices swapped", damage.ranks_swapped, GARBLED, "cannot predict"),
    Case(DISTILLED, "an unknown activation", damage.of_config(activation_function="swoosh"), "error[", "swoosh"),
]


def passes(binary, case, folder, base, python):
    flags = ["--run", "--python", python, *(["--base", base] if (folder / "adapter_config.json").exists() else [])]
    done = subprocess.run(
        [binary, "check", folder, *flags, "--format", "json", "--with-text"], capture_output=True, text=True
    )
    report = json.loads(done.stdout or '{"findings": [], "text": ""}')
    grave = [one for one in report["findings"] if one["severity"] != "note"]
    heads = [f"{one['severity']}[{one['rule']}]" for one in grave]
    if case.wanted:
        is_right = any(head.startswith(case.wanted) for head in heads)
    else:
        is_right = not any(one["rule"] in RUN_RULES or one["severity"] == "error" for one in grave)
    is_right = is_right and case.words in report["text"] and done.returncode != 2
    figures = re.search(r"transformers [\d.]+: its loss.*", report["text"])
    print(
        "ok  " if is_right else "FAIL", f"{case.model}, {case.name}:", *heads, figures[0] if figures else "", flush=True
    )
    if not is_right:
        print(report["text"], done.stderr, flush=True)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--smallest", action="store_true")
    parser.add_argument("--only", default="")
    parser.add_argument("--python", action="append")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    results = []
    for case in SMALLEST if options.smallest else CASES:
        if not re.search(options.only, f"{case.model}, {case.name}"):
            continue
        try:
            published = downloaded(case.model)
        except OSError as error:
            print(f"skipped {case.model}: {type(error).__name__}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = published
            if case.change:
                folder = shutil.copytree(published, Path(scratch, "model"))
                case.change(folder)
            results += [
                passes(options.binary, case, folder, published, one) for one in options.python or [sys.executable]
            ]
    sys.exit(0 if results and all(results) else f"{results.count(False)} of {len(results)} runs failed")


if __name__ == "__main__":
    main()

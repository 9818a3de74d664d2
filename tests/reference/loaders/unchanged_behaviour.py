#!/usr/bin/env python3
"""A plain --fix must leave the ids, prompt, logits and generated tokens of every fixture that loaded before.

    unchanged_behaviour.py BINARY FIXTURES

The exceptions are in PROVEN, each with what shows that the model was trained the other way. One that no longer
changes anything fails too.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from load_repairs import quieten, read_json
from verdicts import Tally, attempt

VERSION = int(transformers.__version__.split(".")[0])
TEXTS = ["the cat sat 12", " a cat", "<s>the<|im_end|>cat", "the <FILL_ME> cat"]
CHAT = [{"role": "user", "content": "the cat"}, {"role": "assistant", "content": "sat"}]
PROMPT = torch.tensor([[1, 7, 0, 9]])
FIRST_IDS = range(6)  # the fixtures' special tokens are among them

OUTPUT = "logits generated stopping"
TRAINED_APART = "the stored head differs from the embedding, which a tied one cannot"
ENDS_ANSWERS = "the chat template ends the assistant's turn with the tokenizer's EOS, and with no stop token"
SAVED_BY_4 = "transformers 4 saved both the model and the tokenizer, and it obeys tokenizer.json"
SAVED_BY_5 = "transformers 5 saved both the model and the tokenizer, with the settings that they had"
# For each case: the versions in which it changes, what may change, and the proof.
PROVEN = {
    "layout/fine-tune-kept-by-choice": ([4, 5], OUTPUT, "the user names the model with --keep"),
    "model/rope-unread-by-target": ([4], OUTPUT, SAVED_BY_5),
    "model/tied-but-trained-apart": ([4], OUTPUT, TRAINED_APART),
    "model/trained-apart-under-newer-name": ([4], OUTPUT, TRAINED_APART),
    "model/trained-apart-with-other-ties": ([4], OUTPUT, TRAINED_APART),
    "pickle/deflated": ([4, 5], OUTPUT, "the loader took compressed bytes for the values"),
    "text/added-token-only-in-tokenizer-json": ([5], "ids special", SAVED_BY_4),
    "text/class-of-another-pipeline": ([5], "ids", SAVED_BY_4),
    "text/class-that-splits-numbers": ([5], "ids", SAVED_BY_4),
    "text/flags-dropped-by-5": ([4], "ids", SAVED_BY_5),
    "text/generation-config-without-eos": ([4, 5], "generated stopping", ENDS_ANSWERS),
    "text/legacy-dropped-by-5": ([4, 5], "ids batch", SAVED_BY_5),
    "text/new-eos-after-a-merge": ([4, 5], "stopping", ENDS_ANSWERS),
    "text/old-eos-and-no-generation-config": ([4, 5], "stopping", ENDS_ANSWERS),
    "text/old-eos-and-settings-in-config": ([4, 5], "stopping", ENDS_ANSWERS),
    "text/saved-by-5-for-4": ([4], OUTPUT, SAVED_BY_5),
    "text/stale-token-map": ([5], "special", "config.json names the EOS of tokenizer_config.json, and not the map's"),
}


def load_model(folder):
    """Raises also if the loader made up a weight, since such a model did not work."""
    model_class = getattr(transformers, read_json(folder / "config.json")["architectures"][0])
    model, report = model_class.from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        raise ValueError("weights are missing")
    return model.float()


def inputs_for(model, rows=1):
    if model.main_input_name == "pixel_values":
        size = getattr(model.config, "encoder", model.config).image_size
        return torch.arange(rows * 3 * size * size).sin().view(rows, 3, size, size)
    return PROMPT.repeat(rows, 1)


def logits_of(model):
    more = {"decoder_input_ids": PROMPT} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(inputs_for(model), **more)[0]


def generated_by(model, first=None, rows=1):
    """Greedy tokens and their scores, without an attention mask. The first row starts with `first`, if given."""
    steps = []

    def script(_, scores):
        if first is not None and not steps:
            scores[0, first] = torch.inf
        steps.append(scores)
        return scores

    tokens = model.generate(inputs_for(model, rows), max_new_tokens=3, do_sample=False, logits_processor=[script])
    return tokens, torch.stack(steps)


def observe(folder):
    """Each aspect that works. Loading the tokenizer and loading the model can fail apart."""
    tokenizer = attempt(lambda: transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    model = attempt(lambda: load_model(folder))
    aspects = {}
    if not isinstance(tokenizer, Exception) and any(folder.glob("tokenizer*")):
        aspects |= {
            "ids": lambda: [tokenizer(text)["input_ids"] for text in TEXTS],
            "batch": lambda: tokenizer(["a", "a a a"], padding=True)["attention_mask"],
            "special": lambda: (len(tokenizer), sorted(tokenizer.all_special_tokens)),
            "prompt": lambda: tokenizer.apply_chat_template(CHAT, tokenize=False),
        }
    if not isinstance(model, Exception):
        aspects |= {
            "logits": lambda: logits_of(model),
            "generated": lambda: torch.cat([part.flatten() for part in generated_by(model)]),
            "stopping": lambda: [len(generated_by(model, first)[1]) for first in FIRST_IDS],
        }
    results = {name: attempt(aspect) for name, aspect in aspects.items()}
    return {name: result for name, result in results.items() if not isinstance(result, Exception)}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fixed_copy(binary, folder, scratch, *flags):
    """None if --fix leaves the folder alone."""
    copy = shutil.copytree(folder, Path(scratch, "fixed"))
    done = subprocess.run([binary, "check", copy, "--fix", *flags], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return None if contents(copy) == contents(folder) else copy


def is_same(result, other):
    """Weights that lie in another order in memory round differently."""
    if not (torch.is_tensor(result) and torch.is_tensor(other)):
        return type(result) is type(other) and result == other
    return result.shape == other.shape and torch.allclose(result, other, rtol=1e-4, atol=1e-4, equal_nan=True)


def changes(before, after):
    return {name for name, result in before.items() if not is_same(result, after.get(name))}


def main():
    binary, fixtures = map(Path, sys.argv[1:])
    quieten()
    torch.set_num_threads(1)
    tally = Tally(f"unchanged behaviour in transformers {VERSION}")
    unmet = {name for name, (versions, _, _) in PROVEN.items() if VERSION in versions}
    for path in sorted(fixtures.glob("*/*/case.json")):
        folder, name = path.with_name("model"), f"{path.parent.parent.name}/{path.parent.name}"
        flags = read_json(path)["args"]
        with tempfile.TemporaryDirectory() as scratch:
            fixed = fixed_copy(binary, folder, scratch, *flags) if (folder / "config.json").exists() else None
            before = observe(folder) if fixed else {}
            if not before:
                continue
            changed = changes(before, observe(fixed))
        allowed = set(PROVEN[name][1].split()) if name in unmet else set()
        tally.expect(changed <= allowed, f"{name}: --fix changes {', '.join(sorted(changed - allowed))}")
        unmet -= {name} if changed else set()
    for name in sorted(unmet):
        tally.expect(False, f"{name}: it is listed as proven, and nothing changes")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

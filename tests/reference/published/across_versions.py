"""Saves published models with transformers 5, repairs them for 4, and requires the same ids and logits from both.

With one folder as its only argument, it prints what the installed transformers makes of that folder.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import huggingface_hub
import torch
import transformers

MODELS = [
    "openai-community/gpt2",
    "google-t5/t5-small",
    "google/flan-t5-base",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "openai/whisper-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
TEXT = "In 2024,  Zoë's 12 cats (mostly) slept.\nNaïve? 你好"


def load(folder):
    name = json.loads(Path(folder, "config.json").read_text())["architectures"][0]
    return getattr(transformers, name).from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


def observe(folder):
    model, tokenizer = load(folder)
    ids = tokenizer(f"{TEXT}{tokenizer.eos_token or ''} again")
    inputs = {"input_ids": torch.tensor([ids["input_ids"]])}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    if model.main_input_name == "input_features":
        del inputs["input_ids"]
        inputs["input_features"] = torch.linspace(-1, 1, 80 * 3000).view(1, 80, 3000)
    with torch.no_grad():
        output = model.float()(**inputs)
    values = output["logits" if "logits" in output else "last_hidden_state"][0, -1, :512]
    chat = [{"role": "user", "content": TEXT}]
    prompt = tokenizer.chat_template and tokenizer.apply_chat_template(chat, tokenize=False)
    facts = {"ids": ids["input_ids"], "tokens": len(tokenizer), "special": sorted(tokenizer.all_special_ids)}
    return facts | {"prompt": prompt, "logits": values.tolist()}


def observe_with(python, folder):
    done = subprocess.run([python, __file__, folder], capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else None


def differences(found, wanted):
    if found is None:
        return ["it does not load"]
    is_close = torch.allclose(torch.tensor(found["logits"]), torch.tensor(wanted["logits"]), atol=1e-3)
    return [key for key in wanted if not (is_close if key == "logits" else found[key] == wanted[key])]


def try_model(binary, version_4, published, folder):
    for part in load(published):
        part.save_pretrained(folder)
    wanted = observe(folder)
    needs_repair = bool(differences(observe_with(version_4, folder), wanted))
    done = subprocess.run(
        [binary, "check", folder, "--fix", "--target", "transformers4"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for version, found in ((4, observe_with(version_4, folder)), (5, observe(folder))):
        assert not (wrong := differences(found, wanted)), f"under transformers {version}: {', '.join(wrong)}"
    return "repaired" if needs_repair else "sound as saved"


def main(binary, version_4):
    tally = Counter()
    for name in MODELS:
        try:
            published = huggingface_hub.snapshot_download(name)
        except Exception as error:  # The client has no one class for a network that is not there.
            result, why = "skipped", f": it could not be downloaded ({type(error).__name__})"
        else:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    result, why = try_model(binary, version_4, published, folder), ""
                except AssertionError as error:
                    result, why = "failed", f": {error}"
        tally[result] += 1
        print(f"{result} {name}{why}", flush=True)
    print("from 5 to 4: " + ", ".join(f"{count} {result}" for result, count in tally.items()))
    return 1 if tally["failed"] or tally["skipped"] == tally.total() else 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if len(sys.argv) == 2:
        print(json.dumps(observe(sys.argv[1])))
    else:
        sys.exit(main(*sys.argv[1:]))

#!/usr/bin/env python3
"""Train a LoRA on a published model, merge it, and compare the result with the live model: trained_lora.py BINARY."""

import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers

MODEL = "distilbert/distilgpt2"
SENTENCE = "The checkpoint doctor<|visit|> lives in a lighthouse."


def main():
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        base = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    except OSError as error:
        sys.exit(f"{MODEL} could not be downloaded, so nothing was checked: {error}")
    tokenizer.add_tokens(["<|visit|>"])
    base.resize_token_embeddings(len(tokenizer))
    settings = peft.LoraConfig(
        r=8,
        lora_alpha=32,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
        trainable_token_indices=[len(tokenizer) - 1],
    )
    model = peft.get_peft_model(base, settings).eval()  # without dropout, it learns in a few steps
    tokens = tokenizer(SENTENCE, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=1e-3)
    for _ in range(40):
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with tempfile.TemporaryDirectory() as scratch:
        adapter, output = Path(scratch) / "adapter", Path(scratch) / "merged"
        model.save_pretrained(adapter, save_embedding_layers=False)
        tokenizer.save_pretrained(adapter)
        # Without --base, so that the base is found in the cache.
        subprocess.run([sys.argv[1], "merge", adapter, "--output", output], check=True)
        merged = transformers.AutoModelForCausalLM.from_pretrained(output)
        gap = (merged(tokens).logits - model(tokens).logits).abs().max().item()
        written = merged.generate(tokens[:, :3], max_length=tokens.shape[1], do_sample=False, pad_token_id=0)
        text = transformers.AutoTokenizer.from_pretrained(output).decode(written[0])
    assert gap < 1e-3, gap
    assert text == SENTENCE, text
    print(f"the merged model's logits are within {gap:.1e} of the live one's, and it writes the trained sentence")


if __name__ == "__main__":
    main()

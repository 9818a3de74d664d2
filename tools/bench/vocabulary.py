"""A made-up tokenizer of Llama 3's size: 128,000 tokens and 280,000 merges, saved as the tokenizers library does."""

import itertools
import json
import random
from pathlib import Path

TOKENS, MERGES, ADDED = 128_000, 280_000, 256
LETTERS = "Ġetaoinshrdlcumwfgypbvkä¸Ń"


def write_tokenizer(folder: Path) -> None:
    words = ("".join(word) for size in itertools.count(1) for word in itertools.product(LETTERS, repeat=size))
    vocabulary = {word: place for place, word in enumerate(itertools.islice(words, TOKENS))}
    splits = [[word[:cut], word[cut:]] for word in vocabulary for cut in range(1, len(word))]
    added = [{"id": TOKENS + place, "content": f"<|{place}|>", "special": True} for place in range(ADDED)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    pipeline = {
        "added_tokens": [token | flags for token in added],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": random.Random(0).sample(splits, MERGES)},
    }
    (folder / "tokenizer.json").write_text(json.dumps(pipeline, indent=2, ensure_ascii=False))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))

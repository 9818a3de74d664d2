"""A tiny tokenizer of each kind that loaders tell apart."""

from __future__ import annotations

import io
import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

VOCABULARY_SIZE = 320
SPECIALS = {"pad_token": "<unk>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
KINDS = ("byte-level", "byte-fallback", "wordpiece", "unigram", "sentencepiece")
FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model")
_FIRST = ["<unk>", "<s>", "</s>"]
_LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def _numbered(tokens: list[str]) -> dict[str, int]:
    return {token: place for place, token in enumerate([*_FIRST, *tokens])}


def _tokenizer(kind: str, size: int) -> Tokenizer:
    if kind == "byte-level":
        tokenizer = Tokenizer(models.BPE(_numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]), [("a", "b")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    elif kind == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(_numbered([*_LETTERS, "##a"]), unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "unigram":
        tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in _numbered(["▁", *_LETTERS])], 0))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        others = [*_LETTERS[2:], *(f"<0x{byte:02X}>" for byte in range(256))]
        tokens = _numbered(["▁", "a", "b", "ab", *others][: size - len(_FIRST)])
        tokenizer = Tokenizer(models.BPE(tokens, [("a", "b")], unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(_FIRST)
    return tokenizer


def _sentencepiece_model() -> bytes:
    import sentencepiece  # not every environment has it

    model = io.BytesIO()
    options = {"vocab_size": 288, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ab ab", *_LETTERS]), model_writer=model, **options
    )
    return model.getvalue()


def save(kind: str | None, folder: Path, size: int | None = None) -> None:
    """Replaces the folder's tokenizer. One with byte fallback is cut to `size`; `sentencepiece` adds a .model file."""
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    if kind is None:
        return
    _tokenizer(kind, size or VOCABULARY_SIZE).save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | SPECIALS))
    if kind == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(_sentencepiece_model())

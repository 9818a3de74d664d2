"""What the real vLLM and the real converter make of a folder: an empty string if it works, or else why not."""

import json
import re
import tempfile
from pathlib import Path
from unittest import mock

import real_vllm
import torch
import transformers
from forked import reason_of
from real_converter import base, convert, gguf
from safetensors.torch import load_file

# Tensors that a model for text does without, and the leftovers of older releases.
IDLE = re.compile(r"vis|pooler|image_newline|position_ids|inv_freq|masked_bias|attn\.bias|^cls\.|^mtp\.")


def stored_in(folder):
    """What transformers would read; empty for a layout other than the plain one."""
    return load_file(folder / "model.safetensors") if (folder / "model.safetensors").exists() else {}


def is_repeated(name, tensors):
    return any(
        other != name and one.shape == tensors[name].shape and one.equal(tensors[name])
        for other, one in tensors.items()
    )


def wanted_by_transformers(folder, names):
    """Those of the names that it would use, since a target may skip what it skips too."""
    config = json.loads((folder / "config.json").read_text())
    model_class = getattr(transformers, (config.get("architectures") or [""])[0], None)
    if not names or model_class is None:
        return names
    unexpected = model_class.from_pretrained(folder, output_loading_info=True)[1]["unexpected_keys"]
    ends = {name.split(".", 2)[-1] for name in unexpected}
    return [name for name in names if not any(name.endswith(end) for end in ends)]


def is_empty(tokenizer):
    """Without files, transformers 5 builds a tokenizer that has only special tokens."""
    return set(tokenizer.get_vocab()) <= {*tokenizer.all_special_tokens, "▁"}


def in_vllm(folder, sound=None):
    """It must be served in the same way as the `sound` folder."""
    try:
        config = real_vllm.config_of(folder, dtype="bfloat16")
        real_vllm.load_text_side(config)
        if real_vllm.lacks_processor(config):
            return "no processor"
        if is_empty(real_vllm.cached_tokenizer_from_config(config.model_config)):
            return "an empty tokenizer"
        runner = config.model_config.runner_type
        if sound and runner != real_vllm.config_of(sound).model_config.runner_type:
            return "served as an embedding model"
        model = real_vllm.Model(config)
        model.blank()
        read, used = model.load()
    except Exception as error:
        return reason_of(error)
    if unfilled := model.unfilled():
        return f"no values for {unfilled[0]}"
    if any(name in read and not one.equal(read[name]) for name, one in stored_in(folder).items()):
        return "other values than transformers"
    lost = [name for name in read if name not in used and not IDLE.search(name) and not is_repeated(name, read)]
    lost = wanted_by_transformers(folder, [name for name in lost if runner == "generate" or "lm_head" not in name])
    return f"drops {lost[0]}" if lost else ""


def with_adapter(base_folder, adapter, matrices):
    """Every one of the adapter's `matrices` must reach the model."""
    try:
        options = real_vllm.Model(real_vllm.config_of(base_folder, dtype="bfloat16")).options_for_lora()
        model = real_vllm.Model(real_vllm.config_of(base_folder, dtype="bfloat16", **options))
        if not model.takes_lora():
            return "the class takes no LoRA"
        updated = model.updated_by(adapter)
    except Exception as error:
        return reason_of(error)
    return "" if updated >= matrices else f"applies {updated} of {matrices} matrices"


def converted(folder, path):
    """The converter's own test of the pre-tokenizer is left out, since no tiny tokenizer passes it."""

    def name_pre_tokenizer(_, tokenizer):
        if is_empty(tokenizer):
            raise ValueError("an empty tokenizer")
        return "default"

    with mock.patch.object(base.TextModel, "get_vocab_base_pre", name_pre_tokenizer):
        return gguf.GGUFReader(convert(folder, path, "f32"))


def in_converter(folder, needed=()):
    """Gives the GGUF file's tensors too. It must have those that are `needed`."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            file = converted(folder, Path(scratch, "model.gguf"))
        except (Exception, SystemExit) as error:
            return reason_of(error), []
        tensors = {one.name: torch.from_numpy(one.data.copy()) for one in file.tensors}
        counts = {key.split(".", 1)[-1]: one.contents() for key, one in file.fields.items() if "tokenizer" not in key}
    blocks = {name.split(".")[1] for name in tensors if name.startswith("blk.")}
    absent = [name for name in ("token_embd.weight", *needed) if name not in tensors]
    if absent or (counts.get("nextn_predict_layers") and len(blocks) < counts["block_count"]):
        return f"the result lacks {absent[0] if absent else 'a layer'}", list(tensors)
    stored = stored_in(folder)
    tables = {
        name: one
        for name, one in stored.items()
        if re.search(
            r"(lm_head|embed_tokens|wte|shared|word_embeddings|tok_embeddings|\.embeddings|embed_in)\.weight$", name
        )
    }
    written = [tensors[name] for name in ("token_embd.weight", "output.weight") if name in tensors]
    for name, table in tables.items():
        if not any(one.shape[1:] == table.shape[1:] and one[0].float().equal(table[0].float()) for one in written):
            return f"the result has other values than {name}", list(tensors)
    return "", list(tensors)

#!/usr/bin/env python3
"""Puts the same faults into folders of many tokenizer and model classes, which the installed transformers saves.

    fixes_by_class.py BINARY FIXTURES

A plain --fix must change nothing that worked, and with --unsafe-fixes nothing that worked may raise.
"""

import functools
import shutil
import sys
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers
from builders import CONFIG, DECODER, LAYERS, TOKENS, edited_json, set_config, set_keys
from chat_models import GENERATION, TOKENIZER, TOKENIZER_CONFIG, byte_tokenizer
from load_repairs import quieten, read_json
from unchanged_behaviour import VERSION, changes, fixed_copy, generated_by, load_model, observe
from verdicts import Tally, attempt

TOKENIZER_CLASSES = "Bart Bert Bloom CodeGen CodeLlama Cohere Gemma GPT2 GPTNeoX Llama Nllb Qwen2 Roberta T5 Whisper"
# One of bytes and one in Llama's manner, which transformers 4 saved.
PIPELINES = ("chat-model-saved-by-4", "added-token-only-in-tokenizer-json")

ROWS = len(byte_tokenizer())
TEXT = DECODER | {"vocab_size": ROWS, "head_dim": 4, "pad_token_id": 3}
SEQ2SEQ = TOKENS | {"vocab_size": ROWS, "d_model": 8, "decoder_start_token_id": 1, "max_position_embeddings": 16}
SEQ2SEQ |= {f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")}
VIT = LAYERS | {"model_type": "vit", "image_size": 4, "patch_size": 2}
MODELS = {
    "LlamaForCausalLM": TEXT,
    "Gemma2ForCausalLM": TEXT,
    "GPT2LMHeadModel": TEXT,
    "OPTForCausalLM": TEXT | {"ffn_dim": 8, "word_embed_proj_dim": 8},
    "RobertaForCausalLM": TEXT | {"is_decoder": True},
    "XGLMForCausalLM": TEXT | {"ffn_dim": 8},
    "BartForConditionalGeneration": SEQ2SEQ,
    "M2M100ForConditionalGeneration": SEQ2SEQ,
    "VisionEncoderDecoderModel": {
        "encoder": VIT,
        "decoder": SEQ2SEQ | {"model_type": "trocr", "is_decoder": True, "add_cross_attention": True},
    },
    "MusicgenForCausalLM": TEXT
    | {"ffn_dim": 8, "num_codebooks": 1, "pad_token_id": ROWS, "bos_token_id": ROWS, "eos_token_id": None},
}
if VERSION == 5:  # On loading, it zeroes the row of the pad id.
    MODELS["YoutuForCausalLM"] = TEXT | {"num_key_value_heads": 2, "qk_rope_head_dim": 4}


def name_class(folder, name, wraps):
    set_keys(folder / TOKENIZER_CONFIG, tokenizer_class=f"{name}Tokenizer", unk_token="<pad>", mask_token="<pad>")
    if wraps:
        pipeline = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        pipeline.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A <|im_end|>", special_tokens=[("<s>", 1), ("<|im_end|>", 4)]
        )
        pipeline.save(str(folder / TOKENIZER))
    # Under 5 this is a model that was trained there, beside the tokenizer files of its base.
    set_config(folder, transformers_version=transformers.__version__)


def save_model(folder, name):
    model_class = getattr(transformers, name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class.from_dict(dict(MODELS[name])))
    for parameter in model.parameters():
        parameter.data.normal_()
    model.save_pretrained(folder)
    # It pads with BOS, and its EOS is none of the model's.
    byte_tokenizer(pad_token="<s>", chat_template=None).save_pretrained(folder)


def drop_generation_config(folder):
    (folder / GENERATION).unlink()


def pad_past_in_config(folder):
    drop_generation_config(folder)
    set_keys(folder / TOKENIZER_CONFIG, pad_token="<pad>")
    with edited_json(folder / CONFIG) as config:
        config.get("decoder", config)["pad_token_id"] = 99


FAULTS = {
    "another EOS": lambda _: None,
    "no generation config": drop_generation_config,
    "no stop token": lambda folder: set_keys(folder / GENERATION, eos_token_id=None),
    "no stop token and a negative pad": lambda folder: set_keys(
        folder / GENERATION, eos_token_id=None, pad_token_id=-1
    ),
    "generation pad past the rows": lambda folder: set_keys(folder / GENERATION, pad_token_id=99),
    "config pad past the rows": pad_past_in_config,
}


def batches_that_work(folder):
    """The tokens that one row of a batch can start with, and perhaps end on."""
    model = attempt(lambda: load_model(folder))
    results = {first: attempt(functools.partial(generated_by, model, first, rows=2)) for first in (2, 4)}
    return {first for first, result in results.items() if not isinstance(result, Exception)}


def judge(binary, folder, case, tally, flags=()):
    before = None
    for unsafe in ([], ["--unsafe-fixes"]):
        with tempfile.TemporaryDirectory() as scratch:
            fixed = fixed_copy(binary, folder, scratch, *flags, *unsafe)
            if fixed is None:
                continue
            before, after = before or observe(folder), observe(fixed)
            if unsafe:
                broken = (before.keys() - after.keys()) | (batches_that_work(folder) - batches_that_work(fixed))
                tally.expect(not broken, f"{case}: after --unsafe-fixes, {broken} raises")
            else:
                tally.expect(not changes(before, after), f"{case}: --fix changes {changes(before, after)}")


def main():
    binary, fixtures = map(Path, sys.argv[1:])
    quieten()
    torch.set_num_threads(1)
    tally = Tally(f"fixes by class in transformers {VERSION}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in TOKENIZER_CLASSES.split():
            for base, wraps in ((base, wraps) for base in PIPELINES for wraps in (False, True)):
                case = f"{name} over {base}{' with a post-processor' * wraps}"
                folder = shutil.copytree(fixtures / "text" / base / "model", Path(scratch, case))
                name_class(folder, name, wraps)
                judge(binary, folder, case, tally, ["--select", "tokenizer-config", "--target", "transformers5"])
        for name in MODELS:
            save_model(Path(scratch, name), name)
            sound = observe(Path(scratch, name))
            tally.expect("logits" in sound, f"{name} does not work without a fault")
            for fault, damage in FAULTS.items():
                folder = shutil.copytree(Path(scratch, name), Path(scratch, f"{name} {fault}"))
                damage(folder)
                judge(binary, folder, f"{name} with {fault}", tally)
                # A model that did not load must come back as it was trained.
                fixed = fixed_copy(binary, folder, Path(scratch, f"{name} {fault} fixed"))
                if fixed and read_json(fixed / CONFIG) != read_json(folder / CONFIG):
                    tally.expect("logits" not in changes(sound, observe(fixed)), f"{name} with {fault}: other logits")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

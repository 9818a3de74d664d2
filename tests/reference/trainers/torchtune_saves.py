"""Trains torchtune's models, and saves them with its checkpointers: torchtune_saves.py OUT [GLOB]."""

import json
import shutil
from dataclasses import dataclass, field

import torch
from tiny_runs import (
    INPUT_IDS,
    SIZES,
    loss_of,
    tiny_config,
    tiny_model,
    tiny_tokenizer,
    versions,
    write_cases,
    write_facts,
    write_result,
)
from torchtune import training
from torchtune.models import convert_weights, llama3, llama3_2

SHAPE = {"vocab_size": SIZES["vocab_size"], "num_layers": 2, "num_heads": 4, "num_kv_heads": 2, "embed_dim": 32}
SHAPE |= {"max_seq_len": 64, "intermediate_dim": SIZES["intermediate_size"]}
PARAMS = {"dim": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": SIZES["vocab_size"]}
PARAMS |= {"norm_eps": 1e-5, "rope_theta": 500000.0}
SCALING = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALING |= {"original_max_position_embeddings": 8192}
LLAMA_3_2 = {"tie_word_embeddings": True, "rope_scaling": SCALING, "max_position_embeddings": 131072}
TARGET = ["--target", "transformers5"]
WITH_BASE = {"args": [*TARGET, "--base", "base"]}
GUESSED = {"args": TARGET, "outcome": "unsafe"}


@dataclass
class Case:
    about: str
    model_type: str = "LLAMA3"
    meta: bool = False
    facts: dict = field(default_factory=dict)


CASES = {
    "torchtune-hf": Case("The Hugging Face checkpointer's folder loads as it is.", facts={"outcome": "sound"}),
    "torchtune-meta": Case("Meta's names in a .bin, beside params.json.", meta=True, facts=GUESSED),
    "torchtune-meta-base": Case("Meta's names in a .bin, with a config from --base.", meta=True, facts=WITH_BASE),
    "torchtune-meta-tied": Case("Llama 3.2, whose tied head is stored.", "LLAMA3_2", meta=True, facts=WITH_BASE),
}


def write(folder, case):
    base, source, run = folder / "base", folder / "source", folder / "model"
    tied = case.model_type == "LLAMA3_2"
    model = tiny_model(tiny_config("llama", rms_norm_eps=1e-5, rope_theta=500000.0, **LLAMA_3_2 if tied else {}))
    model.save_pretrained(base)
    tiny_tokenizer().save_pretrained(base)
    heads = {"num_heads": 4, "num_kv_heads": 2, "dim": 32}
    if case.meta:
        source.mkdir()
        weights = convert_weights.tune_to_meta(convert_weights.hf_to_tune(model.state_dict(), **heads))
        torch.save(weights, source / "consolidated.00.pth")
        (source / "params.json").write_text(json.dumps(PARAMS | ({"use_scaled_rope": True} if tied else {})))
        saver = training.FullModelMetaCheckpointer(source, ["consolidated.00.pth"], case.model_type, run)
    else:
        saver = training.FullModelHFCheckpointer(base, ["model.safetensors"], case.model_type, run)
    live = llama3_2.llama3_2(**SHAPE) if tied else llama3.llama3(**SHAPE)
    live.load_state_dict(saver.load_checkpoint()[training.MODEL_KEY])
    optimizer = torch.optim.AdamW(live.parameters(), lr=0.01)
    loss_of(live(INPUT_IDS)).backward()
    optimizer.step()
    state = {training.MODEL_KEY: live.state_dict(), training.OPT_KEY: optimizer.state_dict()}
    saver.save_checkpoint(state, epoch=0, intermediate_checkpoint=True)
    model.load_state_dict(convert_weights.tune_to_hf(live.state_dict(), **heads), strict=not tied)
    write_result(folder, model, live(INPUT_IDS), 1e-4)
    if case.meta:
        shutil.rmtree(source)
    if "args" not in case.facts:
        shutil.rmtree(base)
    write_facts(folder, case.about, versions("torchtune"), 1e-4, path="epoch_0", **case.facts)


if __name__ == "__main__":
    write_cases(CASES, write)

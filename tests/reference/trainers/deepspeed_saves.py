"""Trains and saves with DeepSpeed's engine: deepspeed_saves.py OUT [GLOB].

The cases depend on the DeepSpeed that is installed.
"""

import argparse
import copy
import shutil
from dataclasses import dataclass, field

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint import ds_to_universal
from tiny_runs import (
    INPUT_IDS,
    TIED,
    loss_of,
    on_ranks,
    tiny_config,
    tiny_model,
    tolerance_of,
    versions,
    write_cases,
    write_facts,
    write_result,
)

RELEASE = "".join(deepspeed.__version__.split(".")[:2])
BF16 = torch.bfloat16


@dataclass
class Case:
    family: str
    stage: int
    ranks: int
    tensor: int = 1
    expert: int = 1
    settings: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    frozen: tuple = ()
    universal: bool = False
    outcome: str = "repaired"


FOUR_KEYS = {"num_attention_heads": 8, "num_key_value_heads": 4}
# Phi-3's attention does not run once it is cut, so only its MLP is.
PHI3_SPECS = [
    {"patterns": [r".*gate_up_proj\.weight$"], "partition_type": "column", "shape": [2, -1], "partition_dim": 0},
    {"patterns": [r".*down_proj\.weight$"], "partition_type": "row"},
]
FROZEN = ("embed_tokens", "layers.0.self_attn.o_proj", "layers.1.mlp.up_proj")
CASES = {
    "zero0-qwen3": Case("qwen3", 0, 2),
    "zero0-tied-frozen": Case("llama", 0, 1, settings=TIED, frozen=FROZEN),
    "tp2-zero0-qwen2": Case("qwen2", 0, 2, tensor=2),
    "tp2-dp2-zero0-bf16": Case("llama", 0, 4, tensor=2, dtype=BF16),
    "tp2-dp2-zero1-qwen3": Case("qwen3", 1, 4, tensor=2),
    "tp2-dp2-zero2-qwen2-bf16": Case("qwen2", 2, 4, tensor=2, dtype=BF16),
    "tp4-zero1-mistral": Case("mistral", 1, 4, tensor=4, settings=FOUR_KEYS),
    "tp2-zero2-tied": Case("qwen2", 2, 2, tensor=2, settings=TIED),
    "tp2-zero1-frozen": Case("llama", 1, 2, tensor=2, frozen=FROZEN),
    "tp2-zero1-row-bias": Case("llama", 1, 2, tensor=2, settings={"attention_bias": True, "mlp_bias": True}),
    "universal-zero1-qwen2": Case("qwen2", 1, 3, universal=True),
    "universal-zero2-tied-bf16": Case("qwen3", 2, 2, settings=TIED, dtype=BF16, universal=True),
    "universal-zero3-mistral": Case("mistral", 3, 2, universal=True),
    "universal-zero2-frozen-buffers": Case("glm4_moe", 2, 2, frozen=FROZEN, universal=True),
    "universal-zero3-frozen-buffers": Case("glm4_moe", 3, 3, frozen=FROZEN, universal=True),
}
if RELEASE == "018":
    # This version does not sum the gradients of q_norm and k_norm, so the ranks' copies drift apart.
    CASES["tp2-dp2-zero1-qwen3"].outcome = "refused"
else:
    CASES |= {
        "tp2-zero1-phi3": Case("phi3", 1, 2, tensor=2),
        "tp2-zero3-llama": Case("llama", 3, 2, tensor=2),
        "tp2-dp2-zero3-qwen2-bf16": Case("qwen2", 3, 4, tensor=2, settings=TIED, dtype=BF16),
        "ep2-zero0-mixtral": Case("mixtral", 0, 2, expert=2),
        "ep2-dp2-zero1-mixtral-bf16": Case("mixtral", 1, 4, expert=2, dtype=BF16),
        "ep2-dp2-zero2-qwen3moe": Case("qwen3_moe", 2, 4, expert=2),
        "ep4-zero1-qwen3moe-bf16": Case("qwen3_moe", 1, 4, expert=4, dtype=BF16),
        "ep2-dp2-zero3-qwen3moe": Case("qwen3_moe", 3, 4, expert=2),
        "universal-tp2-dp2-zero1": Case("qwen2", 1, 4, tensor=2, universal=True),
        "universal-tp2-zero2-tied": Case("qwen3", 2, 2, tensor=2, settings=TIED, universal=True),
        "universal-tp2-zero1-frozen": Case("llama", 1, 2, tensor=2, frozen=FROZEN, universal=True, outcome="refused"),
        "universal-tp2-zero3": Case("llama", 3, 2, tensor=2, universal=True),
        "universal-ep2-zero1": Case("qwen3_moe", 1, 2, expert=2, universal=True),
    }


def start(model, case):
    settings = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": case.stage}}
    settings |= {"bf16": {"enabled": case.dtype == BF16}}
    settings |= {"optimizer": {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}}}
    if case.tensor > 1:
        settings["tensor_parallel"] = {"autotp_size": case.tensor}
    if case.family == "phi3":
        settings["tensor_parallel"]["partition_config"] = {"use_default_specs": False, "layer_specs": PHI3_SPECS}
    if case.expert > 1:
        settings["expert_parallel"] = {"enabled": True, "autoep_size": case.expert, "preset_model": case.family}
        settings["expert_parallel"]["use_grouped_mm"] = False
    for name, parameter in model.named_parameters():
        parameter.requires_grad = not any(part in name for part in case.frozen)
    deepspeed.init_distributed("gloo")
    if case.tensor > 1 and RELEASE == "018":
        model = deepspeed.tp_model_init(model, case.tensor, case.dtype)
    return deepspeed.initialize(model=model, config=settings)[0]


def from_ranks(value, case):
    """The value on each of the ranks that together hold one copy of the model."""
    values = [None] * case.ranks
    dist.all_gather_object(values, value)
    return values[: case.tensor * case.expert]


def joined(pieces, shape):
    axes = [axis for axis, size in enumerate(shape) if pieces[0].shape[axis] != size]
    return torch.cat(pieces, *axes) if axes else pieces[0]


def live_weights(module, model, case):
    """The weights that the ranks compute with, under the names and shapes of the undivided model."""
    own = module.state_dict(keep_vars=True)
    for name, tensor in own.items():
        with deepspeed.zero.GatheredParameters([tensor]):
            own[name] = tensor.data.clone()
    ranks = from_ranks(own, case)
    for weights in ranks:
        for block in [name.removesuffix("experts.w1") for name in weights if name.endswith("experts.w1")]:
            gate, up, down = (weights[f"{block}experts.{part}"] for part in ("w1", "w3", "w2"))
            weights[f"{block}experts.gate_up_proj"] = torch.cat([gate, up], 1)
            weights[f"{block}experts.down_proj"] = down
            weights[f"{block}gate.weight"] = weights[f"{block}router.gate.weight"]
    weights = {}
    for name, whole in model.state_dict().items():
        # Each rank has its piece of the gate, then its piece of the up projection.
        parts = 2 if name.endswith("gate_up_proj.weight") else 1
        pieces = [piece for part in zip(*(one[name].chunk(parts) for one in ranks), strict=True) for piece in part]
        weights[name] = joined(pieces, whole.shape)
    return weights


def make_universal(save):
    folders = {"input_folder": str(save / "global_step2"), "output_folder": str(save / "global_step2_universal")}
    options = {"num_extract_workers": 1, "num_merge_workers": 1, "keep_temp_folder": False, "strict": False}
    ds_to_universal.main(argparse.Namespace(**folders, **options, inject_missing_state=True))
    shutil.rmtree(save / "global_step2")
    (save / "latest").unlink()


def write(folder, case):
    model, save = tiny_model(tiny_config(case.family, **case.settings)).to(case.dtype), folder / "model"
    model.config.architectures, model.config.dtype = [type(model).__name__], case.dtype

    def work():
        engine = start(copy.deepcopy(model), case)
        for _ in range(2):
            engine.backward(loss_of(engine(input_ids=INPUT_IDS, use_cache=False).logits))
            engine.step()
        engine.save_checkpoint(save)
        if case.outcome == "refused":
            return
        with torch.no_grad():
            logits = engine(input_ids=INPUT_IDS, use_cache=False).logits
        # A tied head leaves each tensor rank the logits of its own part of the vocabulary.
        logits = joined(from_ranks(logits, case), (*INPUT_IDS.shape, model.config.vocab_size))
        weights = live_weights(engine.module, model, case)
        if dist.get_rank() == 0:
            model.load_state_dict(weights)
            write_result(folder, model, logits, tolerance_of(case.dtype))

    on_ranks(case.ranks, work)
    if case.universal:
        on_ranks(1, lambda: make_universal(save))
    # DeepSpeed saves no config, so the user puts one there.
    model.config.save_pretrained(save)
    about = f"{case.family} under ZeRO-{case.stage} on {case.ranks} ranks; AutoTP {case.tensor}, AutoEP {case.expert}."
    about += " Some parameters are frozen." * bool(case.frozen) + " Converted by ds_to_universal." * case.universal
    write_facts(folder, about, versions("deepspeed"), tolerance_of(case.dtype), case.outcome)


if __name__ == "__main__":
    # Gloo does the same work, and needs no compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    write_cases({f"ds{RELEASE}-{name}": case for name, case in CASES.items()}, write)

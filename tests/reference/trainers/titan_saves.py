"""Saves tiny models with the installed torchtitan: its own model, parallelism, optimizer and CheckpointManager.

The weights are copied in by its own adapter. The live logits come from its unsharded model, loaded from the save.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.metadata import version
from unittest import mock

import torch
import torch.distributed.checkpoint as dcp
import torch.distributed.pipelining
import twins
from torch.distributed.tensor import DTensor, distribute_tensor
from twins import rope

VERSION = version("torchtitan")
os.environ["TORCHDYNAMO_DISABLE"] = "1"
torch._utils._get_available_device_type = lambda: "cpu"
if VERSION.startswith("0.2"):
    # Only the data loader and the metrics need these.
    for name in ("datasets", "datasets.distributed", "torch.utils.tensorboard"):
        sys.modules[name] = mock.Mock(__spec__=mock.Mock())
    import titan_02 as titan
else:
    # Only pipelines need these, which are of a later torch.
    torch.distributed.pipelining.analyze_pipeline_activation_liveness = mock.Mock
    torch.distributed.pipelining.PipelineStageInfo = mock.Mock
    import titan_04 as titan


@dataclass
class Case(twins.Case):
    replicas: int = 1
    tp: int = 1
    ep: int = 1
    last: bool = True  # The last step's save holds only the model.


def save(case, config, tensors, folder):
    run = titan.Run(case, config, folder)
    state = run.adapter.from_hf(tensors)
    for name, parameter in run.model.named_parameters():
        whole = state[name]
        if isinstance(parameter, DTensor):
            whole = distribute_tensor(whole, parameter.device_mesh, parameter.placements, src_data_rank=None)
        parameter.copy_(whole)
    run.checkpointer().save(2, last_step=case.last)
    torch.distributed.barrier()
    model = run.build().eval()
    state = model.state_dict()
    dcp.load(state, checkpoint_id=folder / "checkpoint/step-2")
    model.load_state_dict(state)
    torch.distributed.barrier()
    if torch.distributed.get_rank() == 0:
        # The folder to repair is that of the step.
        (folder / "checkpoint/step-2").rename(folder.with_name("step"))
        shutil.rmtree(folder)
        folder.with_name("step").rename(folder)
    return run.logits(model, twins.INPUT_IDS)


def case(name, about, family, ranks, config=None, **others):
    settings = {"vocab_size": 68} | (rope(5e5, 8.0) if family == "llama" else rope(1e6) | {"rms_norm_eps": 1e-6})
    if family == "qwen3_moe" and not VERSION.startswith("0.2"):
        others["tolerance"] = 0.1  # Its experts compute in bfloat16.
    if VERSION.startswith("0.2") and others.get("last", True):
        others.setdefault("outcome", "unsafe")  # Nothing in the model alone shows that torchtitan saved it.
    name = f"titan{VERSION.replace('.', '')[:2]}-{name}"
    return Case(name, f"torchtitan. {about}.", family, ranks, settings | (config or {}), **others)


TIED = {"tie_word_embeddings": True}
CASES = [
    case("llama-fsdp3", "FSDP on three ranks, uneven, with the optimizer", "llama", 3, last=False),
    case("llama-fsdp2-tp2", "FSDP over tensor ranks", "llama", 4, tp=2),
    case("llama-hsdp", "Two replicas of two shards, saved in bfloat16", "llama", 4, replicas=2, dtype=torch.bfloat16),
    case(
        "llama-bare", "No config says how many heads there are", "llama", 2, beside=False, outcome="refused", last=False
    ),
    case("qwen3-fsdp2-tied", "A tied head, and heads wider than the model", "qwen3", 2, TIED | {"head_dim": 16}),
    case("qwen3-fsdp2-tp2", "FSDP over tensor ranks, with the optimizer", "qwen3", 4, tp=2, last=False),
    case("qwen3moe-fsdp3", "Four experts on three ranks", "qwen3_moe", 3),
    case("qwen3moe-fsdp4-ep2", "Experts spread over two ranks, with the optimizer", "qwen3_moe", 4, ep=2, last=False),
    case("qwen3moe-tp2-ep4", "Twelve experts, and tensor ranks", "qwen3_moe", 4, {"num_experts": 12}, tp=2, ep=4),
]

if __name__ == "__main__":
    how = "its own model, parallelism, adapter, optimizer and CheckpointManager; weights copied in; SDPA attention"
    twins.main(CASES, save, f"torchtitan {VERSION}: {how}")

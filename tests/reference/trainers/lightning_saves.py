"""Trains and saves with Lightning's strategies that write a folder: lightning_saves.py OUT [GLOB]."""

import copy
from dataclasses import dataclass, field
from unittest import mock

import deepspeed
import lightning
import torch
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch import strategies
from lightning.pytorch.accelerators import CPUAccelerator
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
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import parallel


@dataclass
class Case:
    strategy: str
    family: str
    ranks: int
    attribute: str
    settings: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    tensor: int = 1


CASES = {
    "lightning-zero3-net": Case("zero3", "qwen2", 3, "net"),
    "lightning-zero3-tied-bf16": Case("zero3", "llama", 2, "model", TIED, torch.bfloat16),
    "lightning-zero1-nested": Case("zero1", "mistral", 2, "policy.llm"),
    "lightning-fsdp1-backbone": Case("fsdp1", "qwen3", 3, "backbone"),
    "lightning-fsdp2-tied": Case("fsdp2", "qwen2", 3, "language_model", TIED),
    "lightning-fsdp2-tp2-dp2": Case("fsdp2", "llama", 4, "transformer", tensor=2),
    "lightning-fsdp2-experts": Case("fsdp2", "mixtral", 2, "lm"),
}


class Module(lightning.LightningModule):
    def __init__(self, model, case):
        super().__init__()
        self.case = case
        outer, *inner = case.attribute.split(".")
        self.add_module(outer, torch.nn.ModuleDict({inner[0]: model}) if inner else model)
        self.save_hyperparameters({"learning_rate": 0.01})

    def configure_model(self):
        if self.case.strategy != "fsdp2":
            return
        model = self.get_submodule(self.case.attribute)
        for layer in model.model.layers:
            if self.case.tensor > 1:
                plan = {name: parallel.ColwiseParallel() for name in ("gate_proj", "up_proj")}
                plan["down_proj"] = parallel.RowwiseParallel()
                parallel.parallelize_module(layer.mlp, self.device_mesh["tensor_parallel"], plan)
            fully_shard(layer, mesh=self.device_mesh["data_parallel"])
        fully_shard(model, mesh=self.device_mesh["data_parallel"])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.learning_rate)

    def forward(self, batch):
        return self.get_submodule(self.case.attribute)(input_ids=batch, use_cache=False).logits

    def training_step(self, batch):
        return loss_of(self(batch))


class FSDPOnCPU(strategies.FSDPStrategy):
    """Trainer asks for a GPU only if the strategy is of exactly the base class."""

    def _setup_model(self, model):
        # FSDP takes the CPU only if it is named.
        return super()._setup_model(FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs))


def strategy_of(case, model):
    if case.strategy == "fsdp2":
        return strategies.ModelParallelStrategy(case.ranks // case.tensor, case.tensor)
    if case.strategy == "fsdp1":
        layers = {type(model.model.layers[0])}
        return FSDPOnCPU(auto_wrap_policy=layers, state_dict_type="sharded")
    devices = [torch.device("cpu", rank) for rank in range(case.ranks)]
    return strategies.DeepSpeedStrategy(
        stage=int(case.strategy[-1]), parallel_devices=devices, logging_batch_size_per_gpu=2
    )


def write(folder, case):
    model, save = tiny_model(tiny_config(case.family, **case.settings)).to(case.dtype), folder / "model"
    model.config.architectures, model.config.dtype = [type(model).__name__], case.dtype

    def work():
        module = Module(copy.deepcopy(model), case)
        trainer = lightning.Trainer(
            strategy=strategy_of(case, model),
            accelerator="cpu",
            devices=case.ranks,
            plugins=TorchElasticEnvironment(),
            precision="32-true" if case.dtype == torch.float32 else "bf16-true",
            max_steps=2,
            barebones=True,
        )
        trainer.fit(module, torch.utils.data.DataLoader(INPUT_IDS.repeat(8, 1), batch_size=2))
        trainer.save_checkpoint(save)
        with torch.no_grad():
            logits = (trainer.strategy.model if case.strategy == "fsdp1" else module)(INPUT_IDS)
        if case.strategy.startswith("zero"):
            with deepspeed.zero.GatheredParameters(list(module.parameters())):
                weights = copy.deepcopy(module.state_dict())
        else:
            weights = get_model_state_dict(trainer.strategy.model, options=StateDictOptions(full_state_dict=True))
        if trainer.is_global_zero:
            model.load_state_dict({name.removeprefix(f"{case.attribute}."): one for name, one in weights.items()})
            write_result(folder, model, logits, tolerance_of(case.dtype))

    on_ranks(case.ranks, work)
    # Lightning saves no config, so the user puts one there.
    model.config.save_pretrained(save)
    about = f"{case.family} under {case.strategy} on {case.ranks} ranks, which the module holds as `{case.attribute}`."
    write_facts(folder, about, versions("lightning", "deepspeed"), tolerance_of(case.dtype))


if __name__ == "__main__":
    # Gloo does the same work, and needs no compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    # The strategy asks for CUDA, although DeepSpeed runs without it.
    with mock.patch.object(strategies.deepspeed, "CUDAAccelerator", CPUAccelerator):
        write_cases(CASES, write)

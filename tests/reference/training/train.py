"""One rank of a short training run: train.py STRATEGY METHOD BASE OUT. run.py starts two of them.

It leaves the checkpoint in OUT/checkpoint-3, and in OUT/live.pt the trained parameters as they were in memory.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import accelerate
import datasets
import deepspeed
import peft
import torch
import transformers
import trl
from torch.distributed.fsdp import fully_shard

STEPS = 3
TEXTS = [f"Checkpoint {number} holds a week of training, and no other copy exists." for number in range(4 * STEPS)]


def load_model(base, method):
    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    if method == "full":
        return model
    lora = peft.LoraConfig(
        r=4, target_modules=["q_proj", "v_proj"], modules_to_save=["model.norm"], task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(model, lora)


def trained(model):
    return [(name, value) for name, value in model.named_parameters() if value.requires_grad]


def train_with_deepspeed(stage, method, base, out):
    settings = {"zero_optimization": {"stage": stage}, "train_micro_batch_size_per_gpu": 1}
    # accelerate uses DeepSpeed only when it is not told to use the CPU, and then counts ranks only on accelerators.
    accelerate.PartialState._prepare_backend = lambda *_: ("gloo", accelerate.DistributedType.MULTI_CPU)
    model = load_model(base, method)
    arguments = trl.SFTConfig(
        output_dir=out,
        deepspeed=settings,
        bf16=False,
        max_steps=STEPS,
        save_steps=STEPS,
        per_device_train_batch_size=1,
        learning_rate=1e-3,
        optim="adamw_torch",
        ddp_backend="gloo",
        report_to="none",
    )
    trainer = trl.SFTTrainer(model, args=arguments, train_dataset=datasets.Dataset.from_dict({"text": TEXTS}))
    trainer.train()
    assert trainer.is_deepspeed_enabled
    with deepspeed.zero.GatheredParameters([value for _, value in trained(model)], enabled=stage == 3):
        return {name: value.detach().clone() for name, value in trained(model)}


def train_with_fsdp(method, base, out):
    """accelerate shards only on accelerators, so this shards the model itself and calls Trainer's saver."""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    model = load_model(base, method)
    for layer in [module for module in model.modules() if type(module).__name__.endswith("DecoderLayer")]:
        fully_shard(layer)
    fully_shard(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    optimizer = torch.optim.AdamW([value for _, value in trained(model)], lr=1e-3)
    for step in range(STEPS):
        tokens = tokenizer(TEXTS[2 * step + rank], return_tensors="pt").input_ids
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    folder = out / f"checkpoint-{STEPS}"
    accelerate.PartialState(cpu=True)
    plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    ranks = SimpleNamespace(num_processes=2, process_index=rank)
    accelerate.utils.save_fsdp_model(plugin, ranks, model, folder, adapter_only=True)
    if rank == 0:
        (model.config if method == "full" else model.active_peft_config).save_pretrained(folder)
    return {name: value.detach().full_tensor() for name, value in trained(model)}


def main():
    strategy, method, base, out = *sys.argv[1:4], Path(sys.argv[4])
    if strategy == "fsdp":
        live = train_with_fsdp(method, base, out)
    else:
        live = train_with_deepspeed(int(strategy.removeprefix("zero")), method, base, out)
    if torch.distributed.get_rank() == 0:
        torch.save(live, out / "live.pt")
    torch.distributed.barrier()


if __name__ == "__main__":
    main()

"""Trains under FSDP as verl's workers do, and saves with verl's checkpoint manager: verl_saves.py OUT [GLOB].

The cases depend on the verl that is installed. No Ray worker runs, and the mesh is on the CPU.
"""

import copy
import importlib.metadata
import json
import shutil
from dataclasses import dataclass, field
from types import SimpleNamespace

import peft
import torch
import torch.distributed as dist
import transformers
from tiny_runs import (
    INPUT_IDS,
    SIZES,
    TIED,
    loss_of,
    on_ranks,
    tiny_config,
    tiny_model,
    tiny_tokenizer,
    tolerance_of,
    versions,
    write_cases,
    write_facts,
    write_result,
)
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
from verl.utils import fsdp_utils
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
RELEASE = "".join(importlib.metadata.version("verl").split(".")[:2])
BF16 = torch.bfloat16


@dataclass
class Case:
    about: str
    family: str
    fsdp: int
    mesh: tuple
    settings: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    role: str = "actor"
    lora: dict | None = None
    saving: dict = field(default_factory=dict)
    no_mesh: bool = False
    whole_run: bool = False
    facts: dict = field(default_factory=dict)


ALL_LINEAR = {"r": 4, "lora_alpha": 10, "target_modules": "all-linear"}
ATTENTION = {"r": 2, "lora_alpha": 7, "target_modules": ["q_proj", "o_proj"]}
HF_MODEL = {"save_contents": ["model", "optimizer", "extra", "hf_model"]}
CRITIC = "A critic. Its config still names the class of the language model."
CASES = {
    "fsdp1-5-llama": Case("Uneven, with empty pieces.", "llama", 1, (5,)),
    "fsdp1-2x2-qwen3": Case("Hybrid sharding.", "qwen3", 1, (2, 2)),
    "fsdp1-3-no-mesh": Case("ShardedTensors.", "qwen2", 1, (3,), no_mesh=True),
    "fsdp2-4-qwen2-bf16": Case("bfloat16, biases and a tied head.", "qwen2", 2, (4,), TIED, BF16),
    "fsdp2-2x2-mistral": Case("Hybrid sharding.", "mistral", 2, (2, 2)),
    "fsdp2-1-llama": Case("A mesh of one rank.", "llama", 2, (1,)),
    "fsdp1-3-gemma2": Case("Gemma 2, with a tied head.", "gemma2", 1, (3,), TIED),
    "fsdp2-2-gemma3": Case("Gemma 3, with a tied head.", "gemma3_text", 2, (2,), TIED),
    "fsdp2-3-mixtral": Case("Experts.", "mixtral", 2, (3,)),
    "fsdp1-2-qwen2moe": Case("Experts, and a shared one.", "qwen2_moe", 1, (2,)),
    "fsdp2-5-qwen3moe-bf16": Case("More ranks than experts.", "qwen3_moe", 2, (5,), dtype=BF16),
    "fsdp2-2-gptoss": Case("Experts that stay fused in the saved model.", "gpt_oss", 2, (2,)),
    "fsdp2-3-qwen25vl": Case("A vision-language model, which save_pretrained renames.", "qwen2_5_vl", 2, (3,)),
    "fsdp1-3-critic": Case(CRITIC, "qwen2", 1, (3,), role="critic"),
    "fsdp2-2-critic-tied": Case(CRITIC, "llama", 2, (2,), TIED, role="critic"),
    "fsdp1-3-lora": Case("LoRA on every linear layer.", "qwen2", 1, (3,), TIED, lora=ALL_LINEAR),
    "fsdp2-2x2-lora": Case("LoRA with hybrid sharding.", "llama", 2, (2, 2), lora=ATTENTION),
    "fsdp2-2-hf-model": Case(
        "huggingface/ holds the weights too.",
        "qwen3",
        2,
        (2,),
        saving=HF_MODEL,
        facts={"args": ["--target", "transformers5", "--dtype", "float32"]},
    ),
    "fsdp2-2-run": Case("A run's folder, with two steps and a critic.", "qwen2", 2, (2,), whole_run=True),
}
if RELEASE == "06":
    CASES |= {
        "fsdp2-2-lora-no-alpha": Case(
            "LoRA as the SFT trainer saves it, with no record of alpha.",
            *("llama", 2, (2,)),
            role="sft",
            lora=ATTENTION,
            facts={"outcome": "refused"},
        ),
        "fsdp2-2-value-head": Case(
            "A critic with TRL's value head, which transformers has no class for.",
            *("llama", 2, (2,)),
            role="value-head",
            facts={"unexpected": ["v_head.summary.bias", "v_head.summary.weight"]},
        ),
    }
else:
    CASES |= {
        "fsdp1-2-lora-only-bf16": Case(
            "The adapter alone.", "qwen3", 1, (2,), dtype=BF16, lora=ALL_LINEAR, saving={"save_lora_only": True}
        ),
        "fsdp1-3-pretrained": Case(
            f"{PRETRAINED}, untrained, in verl's float32.", PRETRAINED, 1, (3,), facts={"args": ["--dtype", "bfloat16"]}
        ),
        "fsdp2-3-pretrained-bf16": Case(f"{PRETRAINED}, untrained.", PRETRAINED, 2, (3,), dtype=BF16),
    }


def write_base(base, case):
    if case.family == PRETRAINED:
        model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype="auto")
        tokenizer = transformers.AutoTokenizer.from_pretrained(PRETRAINED)
    elif case.family == "qwen2_5_vl":
        vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 20, "num_heads": 2, "out_hidden_size": 32}
        text = SIZES | {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
        marks = {"image_token_id": 63, "video_token_id": 64, "vision_start_token_id": 65, "vision_end_token_id": 66}
        config = transformers.Qwen2_5_VLConfig(
            text_config=text, vision_config=vision | {"patch_size": 2}, tie_word_embeddings=False, **marks
        )
        model, tokenizer = tiny_model(config, transformers.AutoModelForImageTextToText), tiny_tokenizer()
    else:
        model, tokenizer = tiny_model(tiny_config(case.family, **case.settings)), tiny_tokenizer()
    model.save_pretrained(base)
    tokenizer.save_pretrained(base)
    return tokenizer


def load(base, case, role):
    torch.manual_seed(1)
    config = transformers.AutoConfig.from_pretrained(base)
    kind = getattr(transformers, config.architectures[0])
    if role in ("critic", "value-head"):
        config.num_labels, config.classifier_dropout, config.hidden_dropout = 1, 0.0, "0"
        config.summary_dropout_prob = 0.0
    if role == "critic":
        kind = transformers.AutoModelForTokenClassification
    model = kind.from_pretrained(base, config=config, torch_dtype=case.dtype)
    if role == "value-head":
        import trl
        from verl.utils.model import patch_valuehead_model

        model = trl.AutoModelForCausalLMWithValueHead.from_pretrained(model)
        patch_valuehead_model(model)
    if case.lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type=peft.TaskType.CAUSAL_LM, **case.lora))
        # verl casts the adapter to the dtype of the base.
        model.to(case.dtype)
    return model


def shard(model, case):
    hybrid = len(case.mesh) == 2
    mesh = init_device_mesh("cpu", case.mesh, mesh_dim_names=("ddp", "fsdp") if hybrid else ("fsdp",))
    if case.fsdp == 2:
        # The workers of 0.6 cut each tensor along the first axis that the ranks divide.
        placing = fsdp_utils.get_shard_placement_fn(case.mesh[-1]) if RELEASE == "06" else None
        options = {"mesh": mesh, "shard_placement_fn": placing, "reshard_after_forward": True}
        fsdp_utils.apply_fsdp2(model, options, {})
        return model
    return FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp_utils.get_fsdp_wrap_policy(model, is_lora=bool(case.lora)),
        device_id=torch.device("cpu"),
        sharding_strategy=ShardingStrategy.HYBRID_SHARD if hybrid else ShardingStrategy.FULL_SHARD,
        device_mesh=None if case.no_mesh else mesh,
    )


def save(manager, path, step, case):
    if RELEASE == "06" and case.lora and case.role == "actor":
        # It is the worker that writes lora_adapter/.
        from verl.workers.fsdp_workers import ActorRolloutRefWorker

        torch.cpu.empty_cache = lambda: None
        worker = SimpleNamespace(_is_actor=True, _is_lora=True, _is_offload_param=False, rank=dist.get_rank())
        worker.checkpoint_manager, worker.actor_module_fsdp = manager, manager.model
        ActorRolloutRefWorker.save_checkpoint(worker, str(path), global_step=step)
    else:
        manager.save_checkpoint(str(path), global_step=step)


def train(model, tokenizer, case, paths):
    """Saves after the steps that `paths` has a folder for. Gives the last weights and logits."""
    model = shard(copy.deepcopy(model), case)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    manager = FSDPCheckpointManager(model, optimizer, schedule, tokenizer, checkpoint_config=case.saving)
    # On the CPU, torch 2.7 has no backward pass for FSDP2 on a hybrid mesh.
    no_backward = RELEASE == "06" and case.fsdp == 2 and len(case.mesh) == 2
    for step in (1, 2):
        if case.family != PRETRAINED and not no_backward:
            output = model(input_ids=INPUT_IDS, use_cache=False)
            loss_of(output[-1 if case.role == "value-head" else 0]).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if step in paths:
            save(manager, paths[step], step, case)
    if case.fsdp == 1:
        weights = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    else:
        weights = {name: tensor.full_tensor() for name, tensor in model.state_dict().items()}
    with torch.no_grad():
        return weights, model.eval()(input_ids=INPUT_IDS, use_cache=False)[0]


def write(folder, case):
    base, run = folder / "base", folder / "model"
    tokenizer = write_base(base, case)
    model = load(base, case, case.role)
    tolerance = tolerance_of(case.dtype) * (15 if case.family == PRETRAINED else 1)

    def work():
        paths = {2: run}
        if case.whole_run:
            critic = load(base, case, "critic")
            train(critic, tokenizer, case, {step: run / f"global_step_{step}/critic" for step in (1, 2)})
            paths = {step: run / f"global_step_{step}/actor" for step in (1, 2)}
        weights, logits = train(model, tokenizer, case, paths)
        if dist.get_rank() or case.facts.get("outcome") == "refused":
            return
        if case.family == PRETRAINED:
            return write_result(folder, type(model).from_pretrained(base, dtype="auto"), logits, tolerance)
        if case.role == "value-head":
            # TRL drops this prefix from a state dict.
            weights = {"pretrained_model." * ("v_head" not in name) + name: one for name, one in weights.items()}
        model.load_state_dict(weights)
        write_result(folder, model, logits, tolerance)

    ranks = torch.Size(case.mesh).numel()
    on_ranks(ranks, work)
    facts = case.facts
    if case.whole_run:
        for step in (1, 2):
            torch.save({"_num_yielded": step}, run / f"global_step_{step}/data.pt")
        (run / "latest_checkpointed_iteration.txt").write_text("2")
        facts = {"path": "global_step_2/actor"}
    if case.family == "qwen2_5_vl":
        # verl saves the model's processor, which cannot be built without torchvision.
        processor = {"processor_class": "Qwen2_5_VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
        (run / "huggingface/preprocessor_config.json").write_text(json.dumps(processor | {"patch_size": 2}))
    if not case.lora:
        shutil.rmtree(base)
    write_facts(folder, f"FSDP{case.fsdp} on {ranks} ranks. {case.about}", versions("verl"), tolerance, **facts)


if __name__ == "__main__":
    write_cases({f"verl{RELEASE}-{name}": case for name, case in CASES.items()}, write)

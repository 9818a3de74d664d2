"""Writes cases for judge.py by copying a transformers model, the twin, into a trainer's own model.

The twin's tensors are what a repair must give. A case is kept only if the trainer's model gives the twin's logits,
which proves that the copy was right. A save that must be refused in spite of its config has to give other logits.
"""

import argparse
import fnmatch
import json
import logging
import multiprocessing.connection
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch
import transformers

SIZES = {"vocab_size": 67, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 16384, "rms_norm_eps": 1e-5}
SIZES |= {"tie_word_embeddings": False, "bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "mistral": {"sliding_window": None},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "norm_topk_prob": True},
}
INPUT_IDS = torch.randint(SIZES["vocab_size"], (1, 48), generator=torch.Generator().manual_seed(0))


@dataclass
class Case:
    name: str
    about: str
    family: str  # A model type, or a model on the Hub.
    ranks: int = 1
    config: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    outcome: str = "repaired"
    beside: bool = True  # Whether the user has put the twin's config.json beside the save.
    misstated: dict = field(default_factory=dict)  # Fields in which that copy is wrong.
    args: tuple = ()
    tolerance: float = 2e-4


def rope(theta, factor=None):
    """A config's RoPE settings, with Llama 3's scaling if there is a factor."""
    scaling = {"rope_type": "llama3", "factor": factor, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    scaling["original_max_position_embeddings"] = 8192
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta} | (scaling if factor else {})}


def interleave_halves(weight, head_dim):
    """Turns the rows of queries or keys from transformers' order into Meta's."""
    return weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)


def write_twin(case, folder):
    """Saves the twin, and returns its config and its logits in float32."""
    if "/" in case.family:
        model = transformers.AutoModelForCausalLM.from_pretrained(case.family)
    else:
        torch.manual_seed(0)
        settings = SIZES | rope(10000.0) | FAMILIES.get(case.family, {}) | case.config
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(case.family, **settings)
        )
        for name, parameter in model.named_parameters():
            parameter.data.normal_(mean=1 if "norm" in name else 0, std=0.2)
    model.to(case.dtype).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.config, model(INPUT_IDS).logits


def run_ranks(count, scratch, work):
    """Forks the ranks, so that nothing is imported twice. What they print is shown only if one fails."""

    def rank_main(rank):
        log = os.open(scratch / f"{rank}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), GLOO_SOCKET_IFNAME="lo")
        torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=count)
        work()
        torch.distributed.barrier()

    ranks = [multiprocessing.get_context("fork").Process(target=rank_main, args=(rank,)) for rank in range(count)]
    for process in ranks:
        process.start()
    running = {process.sentinel: process for process in ranks}
    try:
        while running:
            ended = multiprocessing.connection.wait(running, timeout=300)
            if not ended:
                raise RuntimeError("the ranks hang")
            process = running.pop(ended[0])
            process.join()
            if process.exitcode:
                raise RuntimeError((scratch / f"{ranks.index(process)}.log").read_text()[-2500:])
    finally:
        for process in running.values():
            process.kill()


def write_case(case, out, save, written_with):
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        folder = Path(scratch) / "case"
        (folder / "model").mkdir(parents=True)
        config, wanted = write_twin(case, folder / "want")

        def work():
            logits = save(
                case, config, safetensors.torch.load_file(folder / "want/model.safetensors"), folder / "model"
            )
            if torch.distributed.get_rank() == 0:
                live = {"input_ids": INPUT_IDS, "logits": logits[..., : config.vocab_size].float().contiguous()}
                safetensors.torch.save_file(live, folder / "logits.safetensors")

        run_ranks(case.ranks, Path(scratch), work)
        distance = (safetensors.torch.load_file(folder / "logits.safetensors")["logits"] - wanted).abs().max().item()
        other_model = case.outcome == "refused" and case.beside
        if not (distance > 10 * case.tolerance if other_model else distance <= case.tolerance):
            raise RuntimeError(f"the live logits are {distance:.2g} from the twin's")
        if case.beside:
            stated = json.loads((folder / "want/config.json").read_text()) | case.misstated
            (folder / "model/config.json").write_text(json.dumps(stated, indent=2))
        if case.outcome == "refused":
            shutil.rmtree(folder / "want")
        facts = {name: getattr(case, name) for name in ("about", "outcome", "args", "tolerance")}
        if case.outcome == "repaired" and not case.beside:
            facts["outcome"] = "unsafe"  # A new config is a guess.
        facts["written_with"] = f"{written_with}; torch {torch.__version__}; CPU, gloo."
        (folder / "case.json").write_text(json.dumps(facts, indent=2) + "\n")
        shutil.rmtree(out / case.name, ignore_errors=True)
        folder.rename(out / case.name)
        return distance


def main(cases, save, written_with):
    """Each rank calls save(case, config, tensors, folder), which returns the live logits."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("glob", nargs="?", default="*")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    # A pool of threads does not survive a fork.
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    logging.disable(logging.INFO)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    chosen = [case for case in cases if fnmatch.fnmatch(case.name, options.glob)]
    failed = not chosen
    for case in chosen:
        try:
            distance = write_case(case, options.out.resolve(), save, written_with)
            print(f"{case.name}: logits {distance:.1e} from the twin's", flush=True)
        except RuntimeError as error:
            print(f"{case.name} FAILED: {error}", flush=True)
            failed = True
    sys.exit(failed)

"""What the generators of saves share: tiny models, forked ranks, and the files of a case that judge.py describes."""

import fnmatch
import importlib.metadata
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
from datetime import timedelta
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import torch._dynamo  # The optimizers import it at their first step, which would be once in every rank.
import torch.distributed as dist
import transformers

# Few of the degrees of parallelism divide these.
SIZES = {"vocab_size": 67, "hidden_size": 32, "intermediate_size": 44, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": False}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": QWEN_EXPERTS | {"shared_expert_intermediate_size": 20},
    "qwen3_moe": QWEN_EXPERTS,
    "glm4_moe": {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "max_position_embeddings": 131072},
}
TIED = {"tie_word_embeddings": True}
INPUT_IDS = torch.randint(3, 48, (2, 12), generator=torch.Generator().manual_seed(0))


def tiny_config(family, **settings):
    return transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | settings)


def tiny_model(config, kind=transformers.AutoModelForCausalLM):
    """No two values are alike, norms and biases included, so a piece in the wrong place shows."""
    torch.manual_seed(0)
    model = kind.from_config(config)
    with torch.no_grad():
        for tensor in model.state_dict().values():
            tensor.add_(torch.randn_like(tensor), alpha=0.1)
    return model


def tiny_tokenizer(size=SIZES["vocab_size"]):
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    words = [*special.values(), *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())][:size]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({word: number for number, word in enumerate(words)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def loss_of(logits):
    return logits.float().square().mean()


def versions(*packages):
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in (*packages, "torch", "transformers"))


def write_result(folder, model, logits, tolerance):
    """Saves an undivided model as want/, after checking that it gives the logits of the trainer's model."""
    logits = logits.detach().float().contiguous()
    model.save_pretrained(folder / "want")
    with torch.no_grad():
        torch.testing.assert_close(model.float().eval()(input_ids=INPUT_IDS)[0], logits, atol=tolerance, rtol=0)
    safetensors.torch.save_file({"input_ids": INPUT_IDS, "logits": logits}, folder / "logits.safetensors")


def tolerance_of(dtype):
    return 1e-4 if dtype == torch.float32 else 0.15


def write_facts(folder, about, written_with, tolerance, outcome="repaired", args=(), **more):
    facts = {"about": about, "written_with": f"{written_with}; CPU, gloo.", "outcome": outcome, "args": list(args)}
    (folder / "case.json").write_text(json.dumps(facts | {"tolerance": tolerance} | more, indent=2) + "\n")


def on_ranks(count, work):
    """Runs `work` in forked ranks, which saves each of them the imports."""

    def run(rank, store):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
        dist.init_process_group("gloo", f"file://{store}", timedelta(minutes=5), count, rank)
        work()
        dist.barrier()

    with tempfile.TemporaryDirectory() as scratch:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run, args=(rank, Path(scratch, "store"))) for rank in range(count)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
    if any(rank.exitcode for rank in ranks):
        raise ChildProcessError


def write_cases(cases, write):
    """Calls `write(folder, case)` for each case that the command line, OUT [GLOB], selects."""
    out, pattern = Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else "*"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failed = []
    for name in fnmatch.filter(cases, pattern):
        shutil.rmtree(out / name, ignore_errors=True)
        (out / name).mkdir(parents=True)
        try:
            write(out / name, cases[name])
            print(f"wrote {name}", flush=True)
        except ChildProcessError:
            shutil.rmtree(out / name)
            failed.append(name)
            print(f"failed to write {name}", flush=True)
    sys.exit(f"{len(failed)} cases failed: {', '.join(failed)}" if failed else 0)

#!/usr/bin/env python3
"""Casts, shards and completes models with --output, and loads the copies with the installed libraries.

    releases.py BINARY FIXTURES

A cast copy must hold what the library holds once it has loaded the original in that dtype.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import diffusers
import peft
import torch
import transformers
from builders import SINGLE, load_tensors, randomised, tiny, tiny_llava, tiny_t5, trained_further, with_lora
from load_repairs import quieten
from misnamed_tensors import are_equal, tensors_in
from verdicts import Tally

BINARY, FIXTURES = sys.argv[1], Path(sys.argv[2])
IS_VERSION_5 = transformers.__version__.startswith("5.")
EXPERTS = {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 4, "n_group": 1, "topk_group": 1}
MODELS = {
    "llama": lambda: tiny("llama"),
    "tied gpt2": lambda: tiny("gpt2"),
    "t5": tiny_t5,
    "llava": lambda: tiny_llava(tied=False),
    "mixtral": lambda: tiny("mixtral"),
    "float64 llama": lambda: tiny("llama").double(),
}
if IS_VERSION_5:  # It keeps the router in float32, which 4 does not.
    MODELS["glm4_moe"] = lambda: tiny("glm4_moe", **EXPERTS, first_k_dense_replace=1, head_dim=4)
LARGEST = 3000


def release(source, output, *flags):
    shutil.rmtree(output, ignore_errors=True)
    command = [BINARY, "check", source, "--fix", "--output", output, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def are_same(left, right):
    return are_equal(left, right) and all(left[name].dtype == right[name].dtype for name in left)


def in_full_precision(model):
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter, dtype=torch.promote_types(parameter.dtype, torch.float32))
    return model


def try_casts(scratch, tally):
    source, output, wanted = scratch / "source", scratch / "output", scratch / "wanted"
    for title, build in MODELS.items():
        model = in_full_precision(build())
        model.save_pretrained(source)
        for dtype in ("bfloat16", "float16", "float32"):
            status, report = release(source, output, "--dtype", dtype, "--max-shard-size", str(LARGEST))
            loaded = type(model).from_pretrained(source, dtype=getattr(torch, dtype))
            loaded.save_pretrained(wanted)
            shards = list(output.glob("*.safetensors"))
            checks = (
                status == 0,
                are_same(tensors_in(output), tensors_in(wanted)),
                all(path.stat().st_size <= LARGEST or len(load_tensors(path)) == 1 for path in shards),
                status == 0
                and are_same(type(model).from_pretrained(output, dtype="auto").state_dict(), loaded.state_dict()),
            )
            tally.expect(all(checks), f"{title} as {dtype}: {checks} {report}")


def try_other_libraries(scratch, tally):
    source, output = scratch / "source", scratch / "output"
    sizes = {"num_attention_heads": 2, "attention_head_dim": 12, "text_dim": 8, "freq_dim": 8, "ffn_dim": 8}
    model = in_full_precision(diffusers.WanTransformer3DModel(**sizes, num_layers=1, rope_max_seq_len=8))
    model.save_pretrained(source)
    status, report = release(source, output, "--dtype", "bfloat16", "--max-shard-size", "20KB")
    stored = {name: tensor for path in output.glob("*.safetensors") for name, tensor in load_tensors(path).items()}
    copy, original = (
        type(model).from_pretrained(one, torch_dtype=torch.bfloat16).state_dict() for one in (output, source)
    )
    tally.expect(status == 0 and are_same(stored, original) and are_same(copy, original), f"Wan: {report}")

    adapter = with_lora(tiny("llama").float())
    adapter.save_pretrained(scratch / "adapter")
    status, report = release(scratch / "adapter", output, "--dtype", "float16")
    loaded = peft.get_peft_model_state_dict(peft.PeftModel.from_pretrained(tiny("llama").float(), output))
    rounded = {name: tensor.half().float() for name, tensor in peft.get_peft_model_state_dict(adapter).items()}
    tally.expect(status == 0 and are_equal(loaded, rounded), f"LoRA: {report}")


def try_completions(scratch, tally):
    base, output = FIXTURES / "text/chat-model-saved-by-4/model", scratch / "output"
    model = in_full_precision(trained_further(transformers.AutoModelForCausalLM.from_pretrained(base)))
    model.save_pretrained(scratch / "whole")
    state = model.state_dict()
    for name in ("weights", "pickle", "shards", "lone"):
        (scratch / name).mkdir()
    shutil.copy(scratch / "whole" / SINGLE, scratch / "weights")
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, scratch / "pickle/pytorch_model.bin")
    for number in (0, 1):
        torch.save(dict(list(state.items())[number::2]), scratch / f"shards/hf_model_000{number + 1}_0.pt")
    lightning = {"state_dict": {f"model.{name}": tensor for name, tensor in state.items()}, "epoch": 1}
    torch.save(lightning | {"pytorch-lightning_version": "2.6.6"}, scratch / "lone/last.ckpt")

    def prompt_in(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], return_dict=True)["input_ids"]

    for source in ("whole", "weights", "pickle", "shards", "lone/last.ckpt"):
        for flags in ((), ("--max-shard-size", "8KB")):
            status, report = release(scratch / source, output, "--base", base, *flags)
            holds = status == 0 and are_same(type(model).from_pretrained(output, dtype="auto").state_dict(), state)
            tally.expect(holds and prompt_in(output) == prompt_in(base), f"{source} completed: {report}")

    model.resize_token_embeddings(model.config.vocab_size + 8)
    randomised(model).save_pretrained(scratch / "resized")
    status, report = release(scratch / "resized", output, "--base", base)
    tally.expect(status == 2 and not output.exists(), f"resized: {report}")


def main():
    quieten()
    tally = Tally(f"releases, transformers {transformers.__version__}")
    for attempt in (try_casts, try_other_libraries, try_completions):
        with tempfile.TemporaryDirectory() as scratch:
            attempt(Path(scratch), tally)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

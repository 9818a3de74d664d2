"""Runs the real Trainer with the callback, in one process and on two ranks."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import ckpt_doctor
import torch
import transformers
from ckpt_doctor.trainer import CheckpointCallback, has_errors
from verdicts import Tally, attempt

ROOT = Path(__file__).parents[2]
DATA = [{"input_ids": list(range(start, start + 8)), "labels": list(range(start, start + 8))} for start in range(4)]
SETTINGS = {"max_steps": 8, "save_steps": 2, "save_total_limit": 1, "per_device_train_batch_size": 1, "use_cpu": True}
QUIET = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}


def new_model(diverges_after=None):
    """After that many steps, its loss is NaN."""
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, **sizes))
    steps = []

    def spoil(module, _, output):
        steps.extend([None] * module.training)
        return output * float("nan") if diverges_after is not None and len(steps) > diverges_after else output

    model.model.norm.register_forward_hook(spoil)
    return model


def train(out, callback, diverges_after=None, resume=None, **settings):
    """The last step or the exception, and the steps of the checkpoints that are left."""
    arguments = transformers.TrainingArguments(str(out), **SETTINGS | QUIET | settings)
    trainer = transformers.Trainer(
        new_model(diverges_after),
        arguments,
        train_dataset=DATA,
        eval_dataset=DATA,
        callbacks=[callback] * bool(callback),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    result = attempt(lambda: trainer.train(resume).global_step)
    assert arguments.save_total_limit == (SETTINGS | settings)["save_total_limit"]
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    steps = sorted(int(path.name.split("-")[1]) for path in Path(out).glob("checkpoint-*"))
    return type(result) if isinstance(result, Exception) else result, steps


def on_every_rank(tally, scratch):
    for name, on_error, diverges_after, wanted in (
        ("healthy", "stop", None, (8, [8])),
        ("stop", "stop", 3, (4, [2, 4])),
        ("raise", "raise", 3, (ckpt_doctor.CheckpointError, [2, 4])),
        ("warn", "warn", 3, (8, [2, 8])),
    ):
        found = train(scratch / name, CheckpointCallback(on_error), diverges_after)
        tally.expect(found == wanted, f"{name}: {found}")
    tally.expect(ckpt_doctor.check(scratch / "stop/checkpoint-2", deep=True).ok, "the last good checkpoint")
    with mock.patch.dict(os.environ, CKPT_DOCTOR="/bin/false"):
        found = train(scratch / "broken", CheckpointCallback("raise"))
    tally.expect(found == (8, [8]), f"a broken checker: {found}")


def in_one_process(tally, scratch):
    tally.expect(train(scratch / "without", None, 3) == (8, [8]), "without the callback, the good checkpoint is lost")
    found = train(scratch / "epochs", CheckpointCallback(), 5, save_strategy="epoch", max_steps=16)
    tally.expect(found == (8, [4, 8]), f"by epochs: {found}")
    train(scratch / "resumed", None, max_steps=2)
    found = train(scratch / "resumed", CheckpointCallback("warn"), 0, resume=True)
    tally.expect(found == (8, [2, 8]), f"resumed: {found}")
    best = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss", "greater_is_better": True}
    for place, settings in enumerate(({"save_total_limit": 2}, best, best | {"save_strategy": "best"})):
        plain, checked = (
            train(scratch / f"{place}-{bool(one)}", one, **settings) for one in (None, CheckpointCallback())
        )
        tally.expect(plain == checked, f"{settings}: {plain} without the callback, and {checked} with it")
    for name, is_bad in (("zero3-2rank-lora", False), ("fsdp1-local-flat", False), ("zero3-rank-missing", True)):
        tally.expect(has_errors(ckpt_doctor.check(ROOT / "fixtures/distributed" / name / "model")) == is_bad, name)


class Damaging(CheckpointCallback):
    """Cuts the weights of every save from step 4 on. From `blind_from` on, the checker fails too."""

    def __init__(self, on_error, blind_from=99):
        super().__init__(on_error)
        self.blind_from = blind_from

    def on_save(self, args, state, control, **_):
        if state.global_step >= 4:
            os.truncate(f"{args.output_dir}/checkpoint-{state.global_step}/model.safetensors", 100)
        with mock.patch.dict(os.environ, {"CKPT_DOCTOR": "/bin/false"} if state.global_step >= self.blind_from else {}):
            super().on_save(args, state, control)


def the_last_good_one_survives(tally, scratch):
    # The model in memory is sound, so each cut save becomes the best one.
    best = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss", "learning_rate": 0.01}
    for name, callback, settings in (
        ("best, stop", Damaging("stop"), best),
        ("best, warn", Damaging("warn"), best),
        ("unchecked, warn", Damaging("warn", 6), {}),
        ("unchecked, stop", Damaging("stop", 4), {}),
    ):
        found = train(scratch / name, callback, **settings)
        tally.expect(2 in found[1], f"{name}: {found}")


def the_manual(tally, scratch):
    for page in ("README.md", "docs/python.md"):
        [example] = [
            one for one in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S) if "Trainer" in one
        ]
        arguments = transformers.TrainingArguments(str(scratch / page), **SETTINGS | QUIET)
        names = {"Trainer": transformers.Trainer, "model": new_model(3), "args": arguments, "dataset": DATA}
        exec(example, names)
        tally.expect(names["trainer"].state.global_step == 4, page)


def with_trl(tally, scratch):
    import datasets
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT / "fixtures/text/chat-model-saved-by-5/model")
    for diverges_after, wanted in ((None, 8), (3, 4)):
        model = new_model(diverges_after)
        model.resize_token_embeddings(max(len(tokenizer), 32))
        arguments = trl.SFTConfig(
            str(scratch / f"trl-{wanted}"), **SETTINGS | QUIET, bf16=False, gradient_checkpointing=False
        )
        data, callbacks = datasets.Dataset.from_list(DATA), [CheckpointCallback()]
        trainer = trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=callbacks)
        tally.expect(trainer.train().global_step == wanted, f"TRL: {callbacks[0].report}")


def main():
    logging.disable(logging.ERROR)
    if rank := os.environ.get("RANK"):
        tally = Tally(f"rank {rank}")
        SETTINGS["ddp_backend"] = "gloo"
        on_every_rank(tally, Path(sys.argv[1]))
        tally.expect(torch.distributed.get_world_size() == 2, "two ranks")
        return tally.finish()
    tally = Tally(f"callback under transformers {transformers.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        for test in (
            on_every_rank,
            in_one_process,
            the_last_good_one_survives,
            the_manual,
            *[with_trl] * bool(find_spec("trl")),
        ):
            test(tally, Path(scratch))
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        tally.expect(
            subprocess.run([*launcher, __file__, f"{scratch}/ranks"], timeout=300).returncode == 0, "two ranks"
        )
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

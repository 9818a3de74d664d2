"""Short runs of the real Trainer, and faults to put into them."""

import contextlib
import logging
import os
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import safetensors.torch
import torch
import transformers
from verdicts import attempt

ROOT = Path(__file__).parents[3]
DATA = [{"input_ids": list(range(start, start + 8)), "labels": list(range(start, start + 8))} for start in range(4)]
SETTINGS = {"max_steps": 8, "save_steps": 2, "save_total_limit": 1, "per_device_train_batch_size": 1, "use_cpu": True}
SETTINGS |= {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
BEST = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss", "learning_rate": 0.01}


def new_model(diverges_after=None, trains="", **sizes):
    """After that many steps, its loss is NaN. Only the parameters with `trains` in their names are trained."""
    torch.manual_seed(0)
    usual = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_attention_heads=2, **usual | sizes))
    for name, parameter in model.named_parameters():
        parameter.requires_grad = trains in name
    steps = []

    def spoil(module, _, output):
        steps.extend([None] * module.training)
        return output * float("nan") if diverges_after is not None and len(steps) > diverges_after else output

    model.model.norm.register_forward_hook(spoil)
    return model


def new_trainer(out, callbacks, model=None, model_init=None, **settings):
    arguments = transformers.TrainingArguments(str(out), **SETTINGS | settings)
    model = None if model_init else model or new_model()
    data = {"train_dataset": DATA, "eval_dataset": DATA}
    trainer = transformers.Trainer(model, arguments, model_init=model_init, callbacks=list(callbacks), **data)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def steps_in(out):
    return sorted(int(path.name.split("-")[1]) for path in Path(out).glob("checkpoint-*"))


def outcome_of(trainer, resume=None):
    """The last step or the exception's type, and the steps of the checkpoints that are left."""
    limit = trainer.args.save_total_limit
    result = attempt(lambda: trainer.train(resume).global_step)
    assert trainer.args.save_total_limit == limit
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    return type(result) if isinstance(result, Exception) else result, steps_in(trainer.args.output_dir)


def train(out, callbacks, model=None, resume=None, **settings):
    return outcome_of(new_trainer(out, callbacks, model, **settings), resume)


class Damage(transformers.TrainerCallback):
    """Changes the saves of some steps. It is listed before the callback under test."""

    def __init__(self, change, steps=range(4, 99)):
        self.change, self.steps = change, steps

    def on_save(self, args, state, control, **_):
        if state.global_step in self.steps and args.should_save:
            self.change(Path(args.output_dir, f"checkpoint-{state.global_step}"))


def cut(name):
    return lambda folder: os.truncate(folder / name, 100)


def remove(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def rewrite(change):
    def apply(folder):
        tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        change(tensors)
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    return apply


def broken_checker():
    return mock.patch.dict(os.environ, CKPT_DOCTOR="/bin/false")


def is_sound(weights):
    tensors = attempt(lambda: safetensors.torch.load(weights.read_bytes()))
    return isinstance(tensors, dict) and all(one.isfinite().all() for one in tensors.values())


@contextlib.contextmanager
def recorded_uploads():
    """Gives a list that gets, for each upload, its commit message and whether all of its weights were sound."""
    uploads = []

    def upload_folder(*_, folder_path, commit_message, ignore_patterns=None, **__):
        files = [str(path.relative_to(folder_path)) for path in Path(folder_path).rglob("*.safetensors")]
        sent = huggingface_hub.utils.filter_repo_objects(files, ignore_patterns=ignore_patterns)
        uploads.append((commit_message, all(is_sound(Path(folder_path, name)) for name in sent)))
        done = Future()
        done.set_result(None)
        return done

    functions = {"upload_folder": upload_folder, "create_repo": lambda *_, **__: SimpleNamespace(repo_id="owner/name")}
    # transformers 4 imports the two functions, and 5 calls them as methods.
    owner = transformers.trainer if hasattr(transformers.trainer, "upload_folder") else huggingface_hub.HfApi
    with mock.patch.multiple(owner, **functions):
        yield uploads


@contextlib.contextmanager
def recorded_log():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("ckpt_doctor").addHandler(handler)
    yield lines
    logging.getLogger("ckpt_doctor").removeHandler(handler)

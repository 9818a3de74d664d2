"""Runs the real Trainer with the callback, in one process and on two ranks."""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ckpt_doctor
import peft
import torch
import transformers
from ckpt_doctor import CheckpointError, ToolError
from ckpt_doctor.trainer import CheckpointCallback
from runs import (
    BEST,
    DATA,
    ROOT,
    SETTINGS,
    Damage,
    broken_checker,
    cut,
    is_sound,
    new_model,
    new_trainer,
    outcome_of,
    recorded_log,
    recorded_uploads,
    remove,
    rewrite,
    steps_in,
    train,
)
from verdicts import Tally, attempt

WENT_ON, ENDED = (8, [8]), (CheckpointError, [2, 4])
CUT_WEIGHTS = cut("model.safetensors")
UP = "model.layers.1.mlp.up_proj.weight"


class Cases(Tally):
    """Gives each run a folder of its own."""

    def __init__(self, title, scratch):
        super().__init__(title)
        self.scratch = Path(scratch)

    def equal(self, name, found, wanted):
        self.expect(found == wanted, f"{name}: {found}, not {wanted}")

    def run(self, name, wanted, callbacks=None, model=None, **settings):
        callbacks = [CheckpointCallback()] if callbacks is None else callbacks
        trainer = new_trainer(self.scratch / name, callbacks, model, **settings)
        self.equal(name, outcome_of(trainer), wanted)
        return trainer


def each_reaction(cases):
    cases.run("healthy", WENT_ON)
    cases.run("default", ENDED, model=new_model(3))
    cases.run("stop", (4, [2, 4]), [CheckpointCallback("stop")], new_model(3))
    cases.run("warn", (8, [2, 8]), [CheckpointCallback("warn")], new_model(3))
    cases.run("cut", ENDED, [Damage(CUT_WEIGHTS), CheckpointCallback()])
    cases.expect(ckpt_doctor.check(cases.scratch / "default/checkpoint-2", deep=True).ok, "the last good checkpoint")
    with broken_checker():
        cases.run("broken checker", (8, [2, 4, 6, 8]))
        cases.run("broken checker, diverged", ENDED, model=new_model(3))


def a_part_diverges(cases):
    cases.run("without the callback", WENT_ON, [], new_model(3))
    cases.run("one layer", ENDED, model=new_model(3, "layers.31.", num_hidden_layers=32))
    cases.run("one norm", ENDED, model=new_model(3, "layers.1.input_layernorm"))
    lora = peft.LoraConfig(target_modules=["v_proj"], layers_to_transform=[1], task_type="CAUSAL_LM")
    cases.run("one adapter module", ENDED, model=peft.get_peft_model(new_model(3), lora))
    cases.run("a sound adapter", WENT_ON, model=peft.get_peft_model(new_model(), lora))
    # No sample reaches it, and the model in memory is sound.
    spoil = Damage(rewrite(lambda tensors: tensors[UP][1500, 3].fill_(float("nan"))))
    cases.run("one value", ENDED, [spoil, CheckpointCallback()], new_model(intermediate_size=4096))
    cases.run("by epochs", (CheckpointError, [4, 8]), model=new_model(5), save_strategy="epoch", max_steps=16)
    cases.run("after the last save", (CheckpointError, []), model=new_model(3), save_strategy="no")


def only_losses_end_a_run(cases):
    for name, change in {
        "optimizer cut": cut("optimizer.pt"),
        "optimizer absent": remove("optimizer.pt"),
        "random state cut": cut("rng_state.pth"),
        "log cut": cut("trainer_state.json"),
        "all state absent": remove("optimizer.pt", "scheduler.pt", "rng_state.pth"),
        "weights absent": remove("model.safetensors"),
        "tensor absent": rewrite(lambda tensors: tensors.pop(UP)),
        "tensor halved": rewrite(lambda tensors: tensors.update({UP: tensors[UP][:16].clone()})),
        "tensors zeroed": rewrite(lambda tensors: [one.zero_() for one in tensors.values()]),
    }.items():
        cases.run(name, ENDED, [Damage(change), CheckpointCallback()])

    def set_top_k(folder):
        (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": -1}))

    with recorded_log() as lines:
        cases.run("top_k", WENT_ON, [Damage(set_top_k, range(9)), CheckpointCallback()])
    cases.equal("lines about top_k", sum("error[generation-config]" in line for line in lines), 1)
    cases.run("only the model", WENT_ON, save_only_model=True)
    cases.run("random state absent", WENT_ON, [Damage(remove("rng_state.pth")), CheckpointCallback()])

    def zero_a_layer(model):
        for parameter in model.model.layers[0].parameters():
            parameter.requires_grad_(False).zero_()

    for name, change in {
        "compiled layer": lambda model: model.model.layers.append(
            torch.compile(model.model.layers.pop(1), backend="eager")
        ),
        "layer removed": lambda model: model.model.layers.pop(1),
        "stale config": lambda model: setattr(model.config, "intermediate_size", 64),
        "layer of zeros": zero_a_layer,
        "infinite buffer": lambda model: model.register_buffer("forbidden", torch.full([4], -torch.inf)),
    }.items():
        change(model := new_model())
        with torch.compiler.set_stance("force_eager"):
            cases.run(name, WENT_ON, model=model)


def rank_files_are_no_loss(cases):
    def replace_weights_by(name):
        def change(folder):
            remove("model.safetensors", "config.json", "generation_config.json")(folder)
            shutil.copytree(ROOT / "fixtures/distributed" / name / "model", folder, dirs_exist_ok=True)

        return [Damage(change), CheckpointCallback()]

    for name, wanted in (("zero3-2rank-lora", WENT_ON), ("fsdp1-local-flat", WENT_ON), ("zero3-rank-missing", ENDED)):
        cases.run(name, wanted, replace_weights_by(name))
    # The program cannot read the values of these.
    cases.run("flat and diverged", ENDED, replace_weights_by("fsdp1-local-flat"), new_model(3))


def a_sound_run_is_as_without_it(cases):
    worst = BEST | {"greater_is_better": True}
    for place, settings in enumerate(({"save_total_limit": 2}, BEST, worst, worst | {"save_strategy": "best"})):
        cases.run(f"checked {place}", train(cases.scratch / f"plain {place}", [], **settings), **settings)
    saved = torch.load(cases.scratch / "checked 0/checkpoint-8/training_args.bin", weights_only=False)
    cases.equal("the limit in training_args.bin", saved.save_total_limit, 2)
    trainer = cases.run("removed", WENT_ON)
    trainer.remove_callback(CheckpointCallback)
    cases.equal("after its removal", outcome_of(trainer), WENT_ON)


def the_last_good_one_survives(cases):
    class Asking(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = state.global_step % 2 == 0

    cases.run("asked for later", ENDED, [CheckpointCallback(), Asking()], new_model(3), save_strategy="no")
    train(cases.scratch / "resumed", [], max_steps=2)
    found = train(cases.scratch / "resumed", [CheckpointCallback("warn")], new_model(0), resume=True)
    cases.equal("resumed", found, (8, [2, 8]))

    # The model in memory is sound, so each cut save would become the best one.
    loading = BEST | {"load_best_model_at_end": True}
    for on_error, wanted in (("stop", (4, [2, 4])), ("warn", (8, [2]))):
        trainer = cases.run(f"best, {on_error}", wanted, [Damage(CUT_WEIGHTS), CheckpointCallback(on_error)], **loading)
        cases.equal("the best", Path(trainer.state.best_model_checkpoint).name, "checkpoint-2")
    with mock.patch.dict(os.environ):
        blind = Damage(lambda folder: (CUT_WEIGHTS(folder), os.environ.update(CKPT_DOCTOR="/bin/false")))
        cases.run("best, unchecked", (8, [2, 4, 6, 8]), [blind, CheckpointCallback()], **BEST)
    cases.run("timed out", (8, [2, 4, 6, 8]), [CheckpointCallback(timeout=0)])

    ignoring = CheckpointCallback(ignore=["malformed-file", "truncated-file"])
    cases.run("ignored", (8, [2, 4, 6, 8]), [Damage(CUT_WEIGHTS), ignoring])
    cases.run("not selected", (8, [2, 4, 6, 8]), [CheckpointCallback(select="model-card")], new_model(3))

    # What an earlier run left has the latest time, which is all that Trainer goes by.
    (stale := cases.scratch / "clock/checkpoint-99").mkdir(parents=True)
    os.utime(stale, (time.time() + 3600,) * 2)
    cases.run("clock", WENT_ON)


def pushing(cases):
    def steps_of(uploads):
        return sorted({int(step) for message, _ in uploads for step in re.findall(r"step (\d+)", message)})

    for strategy in ("end", "every_save", "checkpoint", "all_checkpoints"):
        settings = {"push_to_hub": True, "hub_strategy": strategy, "save_total_limit": None}
        with recorded_uploads() as plain:
            trainer = new_trainer(cases.scratch / f"plain {strategy}", [], **settings)
            trainer.train()
            trainer.save_model()
        with recorded_uploads() as checked:
            cases.run(f"sound {strategy}", (8, [2, 4, 6, 8]), **settings).save_model()
        cases.equal(f"uploads under {strategy}", checked, plain)
        with recorded_uploads() as uploads:
            callbacks = [CheckpointCallback("warn")]
            trainer = cases.run(f"bad {strategy}", (8, [2, 4, 6, 8]), callbacks, new_model(3), **settings)
            for publish in (trainer.push_to_hub, trainer.save_model):
                cases.equal(f"{strategy}, at the end", type(attempt(publish)), CheckpointError)
        cases.equal(f"steps pushed under {strategy}", steps_of(uploads), [] if strategy == "end" else [2])
        cases.expect(all(sound for _, sound in uploads), f"{strategy}: {uploads}")

    with recorded_uploads() as uploads:
        with broken_checker():
            trainer = cases.run("push unchecked", (8, [2, 4, 6, 8]), push_to_hub=True)
            cases.equal("unchecked, at the end", type(attempt(trainer.push_to_hub)), ToolError)
        save = trainer._save
        with mock.patch.object(trainer, "_save", lambda out: (save(out), CUT_WEIGHTS(Path(out)))):
            cases.equal("cut, at the end", type(attempt(trainer.push_to_hub)), CheckpointError)
        cases.equal("uploads of what is cut or unchecked", uploads, [])
        # A bad checkpoint below output_dir is no part of the upload.
        CUT_WEIGHTS(cases.scratch / "push unchecked/checkpoint-4")
        trainer.push_to_hub()
    cases.equal("the sound model", uploads, [("End of training", True)])


def the_final_model(cases):
    final = cases.scratch / "final"
    trainer = cases.run("first run", WENT_ON)
    # Under ZeRO-3 too, a final model has some of what resuming needs.
    final.mkdir()
    shutil.copy(cases.scratch / "first run/checkpoint-8/scheduler.pt", final)
    cases.equal("need not resume", attempt(lambda: trainer.save_model(str(final))), None)
    trainer = cases.run("second run", (4, [2, 4]), [CheckpointCallback("stop")], new_model(3))
    cases.equal("over a sound model", type(attempt(lambda: trainer.save_model(str(final)))), CheckpointError)
    cases.expect(is_sound(final / "model.safetensors"), "the earlier final model")
    cases.equal("for a post-mortem", attempt(lambda: trainer.save_model(str(cases.scratch / "post-mortem"))), None)


def trials(cases):
    """As the optuna backend runs them. The first diverges."""
    models = iter([new_model(), new_model(3), new_model()])
    with recorded_uploads() as uploads:
        out = cases.scratch / "search"
        trainer = new_trainer(out, [CheckpointCallback()], model_init=lambda: next(models), push_to_hub=True)
        trainer.hp_search_backend, trainer.hp_space = transformers.trainer_utils.HPSearchBackend.OPTUNA, lambda _: {}
        with mock.patch.object(transformers.trainer, "hp_params", create=True, return_value={}):
            with mock.patch("transformers.integrations.hp_params", return_value={}):
                found = []
                for number in range(2):
                    step = trainer.train(trial=SimpleNamespace(number=number, params={})).global_step
                    found.append((step, steps_in(out / f"run-{number}")))
    cases.equal("trials", found, [(4, [2, 4]), WENT_ON])
    cases.expect(len(uploads) == 5 and all(sound for _, sound in uploads), f"trials: {uploads}")
    cases.equal("the rejected trial", steps_in(out / "_rejected/run-0"), [4])


def on_sigterm(cases):
    def terminated(name, wanted, step, event="on_optimizer_step", model=None, prepare=lambda _: None, **settings):
        trainer = new_trainer(
            cases.scratch / name, [CheckpointCallback()], model, enable_jit_checkpoint=True, **settings
        )
        [manager] = [one.jit_manager for one in trainer.callback_handler.callbacks if hasattr(one, "jit_manager")]
        manager.kill_wait = 0

        def terminate(args, state, control, **_):
            if state.global_step == step:
                prepare(trainer)
                signal.raise_signal(signal.SIGTERM)
                while not manager.is_checkpoint_requested:
                    time.sleep(0.01)

        trainer.add_callback(sender := transformers.TrainerCallback())
        setattr(sender, event, terminate)
        cases.equal(name, outcome_of(trainer), wanted)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    terminated("sigterm", (3, [3]), 2)
    terminated("sigterm, with a best", (3, [2, 3]), 2, **BEST)
    with recorded_uploads() as uploads:
        terminated("sigterm, diverged", (CheckpointError, [2, 3]), 2, model=new_model(2), push_to_hub=True)
    cases.equal("uploads on SIGTERM", uploads, [("Training in progress, step 2", True)])

    def fail_halfway(trainer):
        def save(out):
            os.makedirs(out, exist_ok=True)
            Path(out, "model.safetensors").write_bytes(b"")
            raise OSError("the job is killed")

        trainer._save = save

    # The signal comes before step 3 has changed anything, so Trainer saves step 2 again.
    terminated("sigterm, same step", (3, [2]), 2, "on_step_begin", prepare=fail_halfway)
    cases.expect(ckpt_doctor.check(cases.scratch / "sigterm, same step", strict=True).ok, "the save of that step")
    terminated("killed", (OSError, [2, 3]), 2, prepare=fail_halfway)
    files = [one.file for one in ckpt_doctor.check(cases.scratch / "killed/checkpoint-3").findings]
    cases.expect("checkpoint-is-incomplete.txt" in files, f"Trainer's marker: {files}")
    found = train(
        cases.scratch / "killed",
        [CheckpointCallback()],
        resume=str(cases.scratch / "killed/checkpoint-2"),
        save_steps=3,
        max_steps=3,
    )
    cases.equal("a whole save over the marker", found, (3, [3]))


def the_manual(cases):
    for page in ("README.md", "docs/guide/training.md"):
        examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
        [example] = [one for one in examples if "Trainer" in one]
        arguments = transformers.TrainingArguments(str(cases.scratch / page), **SETTINGS)
        names = {"Trainer": transformers.Trainer, "model": new_model(3), "args": arguments, "dataset": DATA}
        error = attempt(lambda: exec(example, names))  # noqa: B023
        cases.expect(isinstance(error, CheckpointError) and str(error).endswith("checkpoint-2."), f"{page}: {error}")


def with_trl(cases):
    import datasets
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT / "fixtures/text/chat-model-saved-by-5/model")
    for diverges_after, wanted in ((None, WENT_ON), (3, ENDED)):
        model = new_model(diverges_after, vocab_size=max(len(tokenizer), 32))
        out = str(cases.scratch / f"trl-{diverges_after}")
        arguments = trl.SFTConfig(out, **SETTINGS, bf16=False, gradient_checkpointing=False)
        data, callbacks = datasets.Dataset.from_list(DATA), [CheckpointCallback()]
        trainer = trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=callbacks)
        cases.equal("TRL", outcome_of(trainer), wanted)


def on_two_ranks(cases):
    SETTINGS.update(ddp_backend="gloo", ddp_find_unused_parameters=False)
    each_reaction(cases)
    rank = torch.distributed.get_rank()
    cases.equal("ranks", torch.distributed.get_world_size(), 2)
    trainer = cases.run("one rank saves the final model", WENT_ON)
    if rank == 0:
        trainer.save_model()

    def lose_a_rank(folder):
        remove("model.safetensors")(folder)
        shutil.copytree(ROOT / "fixtures/distributed/dcp-rank-missing/model", folder, dirs_exist_ok=True)

    cases.run("one disk", ENDED, [Damage(lose_a_rank), CheckpointCallback()])
    trainer = new_trainer(cases.scratch / f"node {rank}", [Damage(lose_a_rank), CheckpointCallback()])
    cases.equal("a disk for each node", outcome_of(trainer), (8, [2, 4, 6, 8] if rank else [8]))


def main():
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("ckpt_doctor").addHandler(logging.NullHandler())
    logging.getLogger("ckpt_doctor").propagate = False
    if rank := os.environ.get("RANK"):
        on_two_ranks(cases := Cases(f"rank {rank}", sys.argv[1]))
        return cases.finish()
    tests = [each_reaction, a_part_diverges, only_losses_end_a_run, rank_files_are_no_loss]
    tests += [a_sound_run_is_as_without_it, the_last_good_one_survives, pushing, the_final_model, trials, the_manual]
    tests += [on_sigterm] * hasattr(transformers.TrainingArguments, "enable_jit_checkpoint")
    tests += [with_trl] * bool(find_spec("trl"))
    with tempfile.TemporaryDirectory() as scratch:
        cases = Cases(f"callback under transformers {transformers.__version__}", scratch)
        for test in tests:
            test(cases)
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        ranks = subprocess.run([*launcher, "--nproc-per-node=2", __file__, f"{scratch}/ranks"], timeout=600)
        cases.equal("the status of two ranks", ranks.returncode, 0)
    return cases.finish()


if __name__ == "__main__":
    sys.exit(main())

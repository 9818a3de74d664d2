#!/usr/bin/env python3
"""Deletes or empties each file of a real run's checkpoint, and resumes from it: resuming.py BINARY.

A resume that raises or ends with other weights must get a finding that says which of the two. A run that diverged must
fail a plain check.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import accelerate
import torch
import transformers
from load_repairs import quieten
from training_runs import trainer_in
from verdicts import Tally, attempt, findings


def run_trainer(folder, checkpoint=None):
    transformers.set_seed(0)
    trainer = trainer_in(folder)
    for module in trainer.model.modules():
        module.attention_dropout = 0.5  # so that the random state matters
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    return trainer.model.lm_head.weight


def run_accelerate(folder, checkpoint=None):
    transformers.set_seed(0)
    accelerator, model = accelerate.Accelerator(cpu=True), torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1))
    if checkpoint:
        accelerator.load_state(checkpoint)
    for step in range(2 if checkpoint else 0, 4):
        accelerator.backward(model(torch.randn(4)).square().sum())
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if step == 1:
            accelerator.save_state(folder / "checkpoint-2")
    return model.weight


RUNS = {
    run_trainer: ["optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json"],
    run_accelerate: ["optimizer.bin", "random_states_0.pkl"],
}


def main():
    binary = sys.argv[1]
    quieten()
    tally = Tally(f"resuming with transformers {transformers.__version__}")
    for run, names in RUNS.items():
        with tempfile.TemporaryDirectory() as scratch:
            wanted, saved = run(Path(scratch)), Path(scratch, "checkpoint-2")
            is_exact = torch.equal(run(Path(scratch, "again"), saved), wanted)
            tally.expect(is_exact and not findings(binary, saved), f"{run.__name__}: {findings(binary, saved)}")
            for name in names:
                for is_emptied in (False, True):
                    folder = shutil.copytree(saved, Path(scratch, f"{name}-{is_emptied}"))
                    (folder / name).write_bytes(b"") if is_emptied else (folder / name).unlink()
                    said = str(findings(binary, folder))
                    result = attempt(lambda folder=folder, run=run: run(folder / "resumed", folder))
                    is_raised = isinstance(result, Exception)
                    is_told = "raises" in said if is_raised else "silently" in said and not torch.equal(result, wanted)
                    tally.expect(is_told, f"{folder.name}: {result!r}: {said}")
    with tempfile.TemporaryDirectory() as scratch:
        trainer_in(scratch, learning_rate=1e30).train()
        found = findings(binary, Path(scratch, "checkpoint-4"))
        tally.expect([(one["severity"], one["rule"]) for one in found] == [("error", "non-finite-values")], found)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

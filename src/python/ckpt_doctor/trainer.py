"""A callback for transformers' Trainer, and so for TRL, that checks each checkpoint as it is saved."""

import copy
import glob
import logging
import os
from typing import Any, Literal

import torch.distributed
import transformers
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ._commands import check
from ._program import Names, StrPath
from ._report import CheckpointError, Report

__all__ = ["CheckpointCallback"]

logger = logging.getLogger("ckpt_doctor")


def has_errors(report: Report) -> bool:
    """A sound run may save only rank files. They need a repair before they are published, and resume as they are."""
    sharded = {one.checkpoint for one in report.findings if one.rule == "unconsolidated-checkpoint"}
    return any(
        one.severity == "error"
        and not (one.checkpoint in sharded and (one.fix or one.rule == "unconsolidated-checkpoint"))
        for one in report.findings
    )


def rotate(args: TrainingArguments, protected: str | None) -> None:
    """Deletes old checkpoints with Trainer's own code, which always keeps the newest and the protected one."""
    if function := getattr(transformers.trainer_utils, "rotate_checkpoints", None):
        function(
            output_dir=args.output_dir,
            save_total_limit=args.save_total_limit,
            best_model_checkpoint=protected,
            use_mtime=True,
        )
    else:  # In transformers 4 it is a method, and a callback is not given the Trainer.
        trainer = object.__new__(transformers.Trainer)
        trainer.args, trainer.state = args, TrainerState(best_model_checkpoint=protected)
        trainer._rotate_checkpoints(use_mtime=True, output_dir=args.output_dir)


class CheckpointCallback(TrainerCallback):
    """Checks each new checkpoint on the main process. Add it on every rank.

    On an error it logs the report, and then goes on ("warn"), ends the run ("stop") or raises CheckpointError on every
    rank ("raise"). The other keywords are those of `check`. `timeout` must be shorter than that of the process group,
    since the other ranks wait for the answer.
    """

    def __init__(
        self,
        on_error: Literal["warn", "stop", "raise"] = "stop",
        *,
        deep: bool = False,
        base: StrPath | None = None,
        target: Names | None = None,
        select: Names | None = None,
        ignore: Names | None = None,
        jobs: int | None = None,
        timeout: float = 300,
    ) -> None:
        if on_error not in ("warn", "stop", "raise"):
            raise ValueError(f'on_error must be "warn", "stop" or "raise", not {on_error!r}')
        self.on_error = on_error
        self.report: Report | None = None
        """Of the last save. None if it could not be checked."""
        self._options: dict[str, Any] = {"deep": deep, "base": base, "target": target, "select": select}
        self._options |= {"ignore": ignore, "jobs": jobs, "timeout": timeout}
        self._is_training = False
        self._held_limit: int | None = None
        self._last_good: str | None = None
        self._doubtful: set[str] = set()  # with errors, or not checked

    # Trainer deletes old checkpoints before it calls on_save, so the limit is lifted for the save and applied later.
    def _hold_limit(self, args: TrainingArguments, state: TrainerState) -> None:
        if args.save_total_limit and not state.is_hyper_param_search:
            self._held_limit, args.save_total_limit = args.save_total_limit, None

    def _release_limit(self, args: TrainingArguments) -> None:
        if self._held_limit:
            args.save_total_limit, self._held_limit = self._held_limit, None

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if control.should_save:
            self._hold_limit(args, state)

    on_epoch_end = on_step_end

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if args.save_strategy == "best" and self._is_training:
            self._hold_limit(args, state)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._is_training = True
        # Under XLA the ranks cannot be told the verdict, and those that went on would wait for ever.
        if args.world_size > 1 and not torch.distributed.is_initialized() and self.on_error != "warn":
            logger.warning("Without torch.distributed, errors in checkpoints are only logged.")
            self.on_error = "warn"
        resumed = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        self._last_good = resumed if os.path.isdir(resumed) else None

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._is_training = False
        self._release_limit(args)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_hyper_param_search:  # Each trial has a folder, whose name a callback is not always told.
            trials = glob.glob(os.path.join(glob.escape(args.output_dir), "*", os.path.basename(folder)))
            folder = max(trials, key=os.path.getmtime, default=folder)
        report = self.report = self._check_together(folder, state.is_world_process_zero)
        is_bad = report is not None and has_errors(report)
        if is_bad and state.is_world_process_zero:
            logger.error("%s has errors:\n%s", folder, report)
        if report is None or is_bad:
            self._doubtful.add(folder)
        else:
            self._doubtful.discard(folder)
            self._last_good = folder
        if not is_bad or self.on_error == "warn":
            self._apply_limit(args, folder, state.best_model_checkpoint)
        elif self.on_error == "stop":
            control.should_training_stop = True
        elif report is not None:
            self._release_limit(args)
            raise CheckpointError(report)

    def _apply_limit(self, args: TrainingArguments, newest: str, best: str | None) -> None:
        # The limit stays lifted while that could cost the last good one. At its end, Trainer keeps only the best.
        is_best_doubtful = self._last_good is not None and best in self._doubtful
        if self._held_limit and args.should_save and not (is_best_doubtful and newest in self._doubtful):
            limited = copy.copy(args)
            limited.save_total_limit = self._held_limit
            try:
                rotate(limited, best or (self._last_good if newest in self._doubtful else None))
            except Exception:
                logger.exception("Old checkpoints could not be deleted.")
        if not is_best_doubtful:
            self._release_limit(args)

    def _check_together(self, folder: str, is_main: bool) -> Report | None:
        """Every rank takes part in both collective calls, whatever becomes of the check."""
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_distributed:
            torch.distributed.barrier()
        answer: list[Report | None] = [None]
        if is_main:
            try:
                answer[0] = check(folder, **self._options)
            except Exception as error:
                logger.warning("%s could not be checked, and training goes on: %s", folder, error)
        if is_distributed:
            torch.distributed.broadcast_object_list(answer, src=0)
        return answer[0]

"""Runs each job in a process of its own, since foreign loaders crash, hang and keep state."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any

SECONDS_PER_JOB = 60


def _serve(function: Callable[[Any], Any], job: Any, pipe: Connection) -> None:
    signal.alarm(SECONDS_PER_JOB)
    if not os.environ.get("CKPT_DOCTOR_VERBOSE"):
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    pipe.send(function(job))


def map_forked(function: Callable[[Any], Any], jobs: Iterable[Any]) -> dict[Any, Any]:
    """The result of each job, or None if its process died. The children share what the caller has imported."""
    gc.freeze()
    context = multiprocessing.get_context("fork")
    results = dict.fromkeys(jobs)
    waiting = list(reversed(results))
    running: dict[Any, tuple[Any, Any]] = {}
    while waiting or running:
        while waiting and len(running) < (os.cpu_count() or 1):
            job, (ours, theirs) = waiting.pop(), context.Pipe(duplex=False)
            process = context.Process(target=_serve, args=(function, job, theirs))
            process.start()
            theirs.close()
            running[ours] = job, process
        ready = wait(list(running))
        for pipe in [one for one in running if one in ready]:
            job, process = running.pop(pipe)
            try:
                results[job] = pipe.recv()
            except EOFError:
                print(f"no result for {job}", file=sys.stderr)
            process.kill()
            process.join()
    return results


def reason_of(error: BaseException) -> str:
    """One line of an exception, for a table or a log."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]

"""One function for each command. Each raises ToolError where the program would exit with status 2."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping

from ._decoding import decode
from ._program import FlagValue, Names, Repeated, StrPath, run
from ._report import Report
from ._views import Diff, Explanation, Inspection, Undone


def report_of(
    command: str, paths: Iterable[StrPath], flags: Mapping[str, FlagValue], timeout: float | None = None
) -> Report:
    ok, output = run(command, paths, {**flags, "format": "json", "with_text": True}, timeout=timeout)
    return decode(Report, json.loads(output) | {"ok": ok})


def trial_flags(
    is_wanted: bool, python: StrPath | Iterable[StrPath] | None, run_text: StrPath | None
) -> dict[str, FlagValue]:
    if python is None:
        python = [sys.executable] if is_wanted and sys.executable else []
    programs = (python,) if isinstance(python, str | os.PathLike) else tuple(python)
    return {"run": is_wanted, "python": Repeated(programs), "run_text": run_text}


def check(
    path: StrPath = ".",
    *more_paths: StrPath,
    deep: bool = False,
    run: bool = False,
    python: StrPath | Iterable[StrPath] | None = None,
    run_text: StrPath | None = None,
    base: StrPath | None = None,
    source: StrPath | None = None,
    target: Names | None = None,
    select: Names | None = None,
    ignore: Names | None = None,
    strict: bool = False,
    quiet: bool = False,
    verbose: bool = False,
    keep: StrPath | None = None,
    keep_tied: bool = False,
    dtype: str | None = None,
    jobs: int | None = None,
    staged: bool = False,
    upload_to: str | None = None,
    timeout: float | None = None,
) -> Report:
    """Checks folders, files or hf:// addresses, and writes nothing. `timeout` is in seconds."""
    flags: dict[str, FlagValue]
    flags = {"deep": deep, "base": base, "target": target, "select": select, "ignore": ignore, "strict": strict}
    flags |= {"keep": keep, "keep_tied": keep_tied, "dtype": dtype, "staged": staged, "upload_to": upload_to}
    flags |= trial_flags(run, python, run_text) | {"quiet": quiet, "verbose": verbose}
    return report_of("check", [path, *more_paths], {**flags, "source": source, "jobs": jobs}, timeout)


def fix(
    path: StrPath,
    *more_paths: StrPath,
    output: StrPath | None = None,
    unsafe_fixes: bool = False,
    recursive: bool = False,
    dry_run: bool = False,
    deep: bool = False,
    run: bool = False,
    python: StrPath | Iterable[StrPath] | None = None,
    run_text: StrPath | None = None,
    base: StrPath | None = None,
    source: StrPath | None = None,
    target: Names | None = None,
    select: Names | None = None,
    ignore: Names | None = None,
    strict: bool = False,
    quiet: bool = False,
    verbose: bool = False,
    keep: StrPath | None = None,
    keep_tied: bool = False,
    dtype: str | None = None,
    max_shard_size: int | str | None = None,
    jobs: int | None = None,
) -> Report:
    """Applies the safe repairs and keeps the originals, as `check --fix` does."""
    flags: dict[str, FlagValue]
    flags = {"deep": deep, "base": base, "target": target, "select": select, "ignore": ignore, "strict": strict}
    flags |= {"keep": keep, "keep_tied": keep_tied, "dtype": dtype, "output": output, "unsafe_fixes": unsafe_fixes}
    flags |= {"recursive": recursive, "dry_run": dry_run, "max_shard_size": max_shard_size, "fix": True}
    flags |= trial_flags(run, python, run_text) | {"quiet": quiet, "verbose": verbose}
    return report_of("check", [path, *more_paths], {**flags, "source": source, "jobs": jobs})


def merge(
    adapter: StrPath,
    *,
    output: StrPath,
    base: StrPath | None = None,
    dtype: str | None = None,
    max_shard_size: int | str | None = None,
    target: Names | None = None,
    ignore: Names | None = None,
    quiet: bool = False,
    verbose: bool = False,
    jobs: int | None = None,
) -> Report:
    """Adds a LoRA to its base. The report is not `ok` if they do not fit, and nothing is written then."""
    flags: dict[str, FlagValue]
    flags = {"output": output, "base": base, "dtype": dtype, "target": target, "ignore": ignore}
    flags |= {"quiet": quiet, "verbose": verbose}
    return report_of("merge", [adapter], {**flags, "max_shard_size": max_shard_size, "jobs": jobs})


def undo(path: StrPath, *, recursive: bool = False) -> Undone:
    """Restores a folder as it was before its last repair."""
    return Undone(run("undo", [path], {"recursive": recursive})[1])


def inspect(path: StrPath = ".", *more_paths: StrPath, chat: bool = False, jobs: int | None = None) -> Inspection:
    """Lists each checkpoint's files and tensors without judging them, or with `chat` the prompts of its templates."""
    flags: dict[str, FlagValue] = {"format": "json", "chat": chat, "jobs": jobs}
    return decode(Inspection, json.loads(run("inspect", [path, *more_paths], flags)[1]))


def diff(a: StrPath, b: StrPath, *, jobs: int | None = None) -> Diff:
    """Compares the names, shapes and values of two models, in any formats."""
    return decode(Diff, json.loads(run("diff", [a, b], {"format": "json", "jobs": jobs})[1]))


def explain(subject: str | BaseException | None = None) -> Explanation:
    """Gives a rule's page, or the rules behind an error or a log. Without a subject, it lists all rules."""
    if subject is None:
        operands, log = [], ""
    elif isinstance(subject, BaseException):
        operands, log = ["-"], f"{type(subject).__name__}: {subject}"
    else:
        operands, log = ([subject], "") if re.fullmatch(r"[a-z]+(-[a-z]+)+", subject) else (["-"], subject)
    return decode(Explanation, json.loads(run("explain", operands, {"format": "json"}, log)[1]))

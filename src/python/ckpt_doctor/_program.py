"""Finds the program, and runs it."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

StrPath = str | os.PathLike[str]
Names = str | Iterable[str]


@dataclass(frozen=True)
class Repeated:
    """The flag is given once for each path, since a path may hold a comma."""

    paths: tuple[StrPath, ...]


FlagValue = bool | int | StrPath | Names | Repeated | None


class ToolError(Exception):
    """The program could not do its job, which says nothing about the checkpoint."""


def find_program() -> str:
    if chosen := os.environ.get("CKPT_DOCTOR"):
        return chosen
    from importlib import metadata  # which is slow to import

    # PATH is not searched, because an unrelated project has a command of the same name.
    site = Path(__file__).parents[1]
    installed = metadata.distributions(name="ckpt-doctor-bin", path=[str(site)])
    places = [Path(file.locate()) for one in installed for file in one.files or [] if file.name == "ckpt-doctor"]
    for place in [site / "bin/ckpt-doctor", *places]:  # pip install --target uses the first
        if place.is_file():
            return str(place)
    raise ToolError("the program is not beside the package; install ckpt-doctor-bin again, or set CKPT_DOCTOR")


def arguments_for(flag: str, value: FlagValue) -> list[str]:
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Repeated):
        return [word for path in value.paths for word in arguments_for(flag, path)]
    if isinstance(value, int):
        text = str(value)
    elif isinstance(value, str | os.PathLike):
        text = os.fspath(value)
    else:
        text = ",".join(value)
    # Joined, so that a value is never taken for a flag. An empty one cannot be joined.
    return [f"{flag}={text}"] if text else [flag, ""]


def run(
    command: str,
    operands: Iterable[StrPath],
    flags: Mapping[str, FlagValue],
    stdin: str = "",
    timeout: float | None = None,
) -> tuple[bool, str]:
    """Returns whether the exit status was 0, and the output."""
    arguments = [word for name, value in flags.items() for word in arguments_for("--" + name.replace("_", "-"), value)]
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            [find_program(), command, *arguments, "--", *operands],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"cannot run the program: {error}") from error
    try:
        output, message = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        # Not waited for: a process that hangs on a network disk does not end even when it is killed.
        process.kill()
        threading.Thread(target=process.communicate, daemon=True).start()
        raise ToolError(f"the program gave no answer in {timeout} seconds") from None
    except BaseException:
        # A repair stops at a safe point on SIGINT, and takes back what it has begun.
        process.send_signal(signal.SIGINT)
        process.communicate()
        raise
    if process.returncode in (0, 1):
        return process.returncode == 0, output
    lines = [line.removeprefix("ckpt-doctor: ") for line in message.splitlines()]
    raise ToolError("\n".join(lines) or f"the program ended with status {process.returncode}")

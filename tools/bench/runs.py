"""The jobs that run a model."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jobs import HERE, Jobs
from timing import Contender, race

ALLOWED_MIB = 768


def anonymous_mib(process: int) -> float:
    """Of a process and all below it. Mapped files do not count, since the system can drop them at any time."""
    try:
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return int(fields.get("RssAnon", "0").split()[0]) / 1024 + sum(anonymous_mib(int(child)) for child in children)


def peak_of(command: Sequence[str | Path]) -> tuple[float, str]:
    """The most anonymous memory that a command has, in samples 5 ms apart, and its output."""
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_mib(process.pid))
            time.sleep(0.005)
        return peak, process.communicate()[0]


class Runs(Jobs):
    def __init__(self, binary: Path, folder: Path, pythons: list[str]) -> None:
        super().__init__(binary, folder)
        self.pythons = pythons

    def run(self, kind: str, runs: int) -> None:
        model = self.written(kind)
        size = sum(path.stat().st_size for path in model.glob("*.safetensors"))
        for python in self.pythons:
            # The weights are noise, which is an error.
            ours = Contender("ckpt-doctor", [self.binary, "check", model, "--run", "--python", python], status=1)
            whole = Contender("whole, in float32", [python, "-B", HERE / "whole_run.py", model])
            race(f"Run: {kind}, {size / 2**20:,.0f} MiB of bf16, in {python}", [ours, whole], runs)
            peak, report = peak_of(ours.command)
            print(f"  anonymous memory: {peak:,.0f} MiB, and {peak_of(whole.command)[0]:,.0f} MiB when loaded whole")
            if "its loss is" not in report or peak > ALLOWED_MIB:
                sys.exit(f"it must run in {ALLOWED_MIB} MiB\n{report}")

    def jobs(self) -> dict[str, Callable[[], None]]:
        return {"run-dense": lambda: self.run("runnable", 3), "run-experts": lambda: self.run("experts", 1)}

"""Times whole processes in turns, so that a change in the machine's load reaches all of them alike."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Contender:
    name: str
    command: Sequence[str | Path]
    prepare: Callable[[], object] = lambda: None
    most_runs: int = 1000
    status: int = 0
    seconds: list[float] = field(default_factory=list)
    peak_kib: int = 0
    read_bytes: int = 0

    def run(self) -> float:
        self.prepare()
        with tempfile.NamedTemporaryFile("r") as usage:
            start = time.perf_counter()
            # A child's peak memory starts at its parent's, so the small GNU time stands between.
            done = subprocess.run(
                ["time", "-q", "-f", "%M %I", "-o", usage.name, *self.command], stdout=subprocess.DEVNULL
            )
            elapsed = time.perf_counter() - start
            peak, blocks = map(int, usage.read().split())
        if done.returncode != self.status:
            raise RuntimeError(f"{self.name} ended with status {done.returncode}")
        self.peak_kib, self.read_bytes = max(self.peak_kib, peak), 512 * blocks
        return elapsed

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def race(title: str, contenders: list[Contender], runs: int) -> None:
    """Prints each contender's median, and its ratio to the first one's."""
    os.sync()
    for contender in contenders:
        if contender.most_runs >= runs:
            contender.run()  # warms the cache
    for turn in range(runs):
        for contender in contenders:
            if turn < contender.most_runs:
                contender.seconds.append(contender.run())
    print(title)
    for one in contenders:
        spread = f"{min(one.seconds):.4f} to {max(one.seconds):.4f} in {len(one.seconds)}"
        ratio = one.median / contenders[0].median
        print(
            f"  {one.name:<24}{one.median:8.4f} s ({spread}) {ratio:7.2f}x {one.peak_kib / 1024:7.0f} MiB", flush=True
        )


def evict(folder: Path) -> None:
    """Drops a folder's files from the page cache."""
    os.sync()
    for path in folder.iterdir():
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

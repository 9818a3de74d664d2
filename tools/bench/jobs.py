"""What the benchmark's jobs share."""

import shutil
import subprocess
import sys
from pathlib import Path

from timing import Contender

HERE = Path(__file__).parent


class Jobs:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.scratch = folder / "peer-output"

    def written(self, kind: str) -> Path:
        model = self.folder / kind
        if not (model / "ready").exists():
            shutil.rmtree(model, ignore_errors=True)
            subprocess.run([sys.executable, HERE / "inputs.py", "write", kind, model], check=True)
            (model / "ready").touch()
        return model

    def checker(self, name: str, model: Path, *flags: str) -> Contender:
        return Contender(name, [self.binary, "check", model, "--strict", *flags])

    def peer(self, name: str, job: str, *paths: Path, most_runs: int = 1000) -> Contender:
        return Contender(name, [sys.executable, HERE / "peers.py", job, *paths], self.clear, most_runs)

    def clear(self) -> None:
        subprocess.run(["rm", "-rf", self.scratch], check=True)
        subprocess.run(["sync"], check=True)

"""The jobs that read or write every value."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from jobs import HERE, Jobs
from timing import Contender, evict, race


class Repairs(Jobs):
    def copier(self, model: Path) -> Contender:
        script = 'cp --reflink=never "$0" "$1" && sync "$1"'
        return Contender("cp and sync", ["sh", "-c", script, model / "model.safetensors", self.scratch], self.clear)

    def repair(self, kind: str, peers: Callable[[Path], list[Contender]] = lambda _: []) -> None:
        model = self.written(kind)

        def undo() -> None:
            subprocess.run([self.binary, "undo", model], capture_output=True, check=False)
            self.clear()

        # The result is copied, so that cp moves as many bytes as the repair writes.
        fix = Contender("ckpt-doctor", [self.binary, "check", model, "--fix"], undo)
        contenders = [fix, self.copier(model)]
        race(f"Repair: {kind}", contenders, 5 if kind in ("pickle", "verl", "megatron") else 3)
        subprocess.run([sys.executable, HERE / "inputs.py", "verify", model], check=True)
        print(f"  {(model / 'model.safetensors').stat().st_size:,} bytes, equal bit for bit to what torch computes")
        undo()
        if others := peers(model):
            race(f"Peer: {kind}", others, 3)
        self.clear()

    def verls_merger(self, model: Path) -> list[Contender]:
        command: list[str | Path] = [os.environ["VERL_PYTHON"], "-m", "verl.model_merger", "merge", "--backend", "fsdp"]
        return [
            Contender("verl's merger", [*command, "--local_dir", model, "--target_dir", self.scratch], self.clear, 2)
        ]

    def merge(self) -> None:
        base, adapter = self.written("safetensors"), self.written("lora")
        command: list[str | Path] = [self.binary, "merge", adapter, "--base", base, "--output", self.scratch]
        peft = self.peer("PEFT", "merge", adapter, base, self.scratch, most_runs=2)
        race("Merge: rank 16 into 2.2 GB", [Contender("ckpt-doctor", command, self.clear), self.copier(base), peft], 7)
        self.clear()

    def deep(self) -> None:
        model = self.written("safetensors")
        cat = Contender("cat", ["cat", model / "model.safetensors"])
        torch = self.peer("torch", "scan", model, most_runs=3)
        race("Deep: 2.2 GB of bf16", [self.checker("ckpt-doctor", model, "--deep"), cat, torch], 7)
        cold = self.checker("ckpt-doctor", model)
        evict(model)
        cold.run()
        print(f"  a plain check of the cold folder reads {cold.read_bytes:,} bytes")

    def jobs(self) -> dict[str, Callable[[], None]]:
        return {
            "pickle": lambda: self.repair(
                "pickle", lambda model: [self.peer("torch", "convert", model, self.scratch, most_runs=2)]
            ),
            "dcp": lambda: self.repair(
                "dcp", lambda model: [self.peer("dcp_to_torch_save", "consolidate", model, self.scratch, most_runs=2)]
            ),
            "zero2": lambda: self.repair("zero2"),
            "zero3": lambda: self.repair("zero3"),
            "verl": lambda: self.repair("verl", self.verls_merger),
            "megatron": lambda: self.repair("megatron"),
            "merge": self.merge,
            "deep": self.deep,
            "pickle-float32": lambda: self.repair("pickle-float32"),
            "transposed": lambda: self.repair("transposed"),
        }

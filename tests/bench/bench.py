"""Times ckpt-doctor beside its peers: bench.py BINARY [--folder DIR] [JOB...].

The inputs take about 35 GB. With --folder they are kept there, and used again by the next run.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gguf_input import build_reader, write_gguf
from mock_hub import MockHub, Repository, files_in
from shapes import LLAMA_8B, llama, mixtral, write_sparse
from timing import Contender, evict, race
from vocabulary import write_tokenizer

HERE = Path(__file__).parent


class Bench:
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

    def copier(self, model: Path) -> Contender:
        script = 'cp --reflink=never "$0" "$1" && sync "$1"'
        return Contender("cp and sync", ["sh", "-c", script, model / "model.safetensors", self.scratch], self.clear)

    def clear(self) -> None:
        subprocess.run(["rm", "-rf", self.scratch], check=True)
        subprocess.run(["sync"], check=True)

    def headers(self) -> None:
        for title, config, shards in (("8B Llama", LLAMA_8B, 4), ("776 GiB MoE", mixtral(64, 512), 160)):
            model = self.folder / title
            write_sparse(model, config, shards)
            race(f"Check: {title}", [self.checker("ckpt-doctor", model), self.peer("Python", "check", model)], 11)

    def tokenizer(self) -> None:
        model = self.folder / "8B Llama with a tokenizer"
        write_sparse(model, LLAMA_8B, 4)
        write_tokenizer(model)
        size = (model / "tokenizer.json").stat().st_size
        contenders = [self.checker("ckpt-doctor", model), self.peer("Python", "check", model)]
        race(f"Check: 8B Llama with a tokenizer.json of {size / 1e6:.0f} MB", contenders, 11)

    def hub(self) -> None:
        model = self.folder / "776 GiB MoE"
        write_sparse(model, mixtral(64, 512), 160)
        hub = MockHub()
        hub.repositories["owner/name"], hub.delay = Repository(files_in(model)), 0.05
        variables = ["env", "-i", *map("=".join, hub.variables(self.scratch).items())]
        ours = Contender("ckpt-doctor", [*variables, self.binary, "check", "hf://owner/name", "--strict"])
        theirs = Contender(
            "huggingface_hub", [*variables, sys.executable, HERE / "peers.py", "metadata", "owner/name"], self.clear
        )
        race("Hub: 160 shards at 50 ms a request", [ours, theirs], 5)
        for contender in (ours, theirs):
            hub.sent, hub.requests = 0, []
            contender.run()
            print(f"  {contender.name} is sent {hub.sent / 1e6:.1f} MB in {len(hub.requests)} requests")

    def gguf(self) -> None:
        model = self.folder / "model.gguf"
        size = write_gguf(model)
        reader = Contender("gguf_init_from_file", [build_reader(self.folder / "gguf-reader"), model])
        race(f"Check: GGUF with a header of {size / 1e6:.1f} MB", [self.checker("ckpt-doctor", model), reader], 21)

    def repair(self, kind: str, peers: Callable[[Path], list[Contender]] = lambda _: []) -> None:
        model = self.written(kind)

        def undo() -> None:
            subprocess.run([self.binary, "undo", model], capture_output=True, check=False)
            self.clear()

        # The result is copied, so that cp moves as many bytes as the repair writes.
        fix = Contender("ckpt-doctor", [self.binary, "check", model, "--fix"], undo)
        contenders = [fix, self.copier(model)]
        race(f"Repair: {kind}", contenders, 5 if kind == "pickle" else 3)
        subprocess.run([sys.executable, HERE / "inputs.py", "verify", model], check=True)
        print(f"  {(model / 'model.safetensors').stat().st_size:,} bytes, equal bit for bit to what torch computes")
        undo()
        if others := peers(model):
            race(f"Peer: {kind}", others, 3)
        self.clear()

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

    def scaling(self) -> None:
        for name, layers in (("tensors", 6), ("tensors x10", 60)):
            write_sparse(self.folder / name, mixtral(layers, 512), layers * 2)
        race(
            "Ten times the tensors", [self.checker(name, self.folder / name) for name in ("tensors", "tensors x10")], 7
        )
        # The holes of a sparse file read as zeros, which --deep would rightly report.
        for name, layers in (("bytes", 4), ("bytes x10", 40)):
            write_sparse(self.folder / name, llama(layers, 2048, 8192, 32, 32), 1)
        small, large = (
            sum(file.stat().st_size for file in (self.folder / name).iterdir()) for name in ("bytes", "bytes x10")
        )
        flags = ("--deep", "--ignore", "zeroed-weights")
        race(
            f"{large / small:.1f} times the bytes",
            [self.checker(name, self.folder / name, *flags) for name in ("bytes", "bytes x10")],
            5,
        )

    def jobs(self) -> dict[str, Callable[[], None]]:
        return {
            "headers": self.headers,
            "tokenizer": self.tokenizer,
            "pickle": lambda: self.repair(
                "pickle", lambda model: [self.peer("torch", "convert", model, self.scratch, most_runs=2)]
            ),
            "dcp": lambda: self.repair(
                "dcp", lambda model: [self.peer("dcp_to_torch_save", "consolidate", model, self.scratch, most_runs=2)]
            ),
            "zero2": lambda: self.repair("zero2"),
            "zero3": lambda: self.repair("zero3"),
            "hub": self.hub,
            "gguf": self.gguf,
            "merge": self.merge,
            "deep": self.deep,
            "pickle-float32": lambda: self.repair("pickle-float32"),
            "transposed": lambda: self.repair("transposed"),
            "scaling": self.scaling,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("jobs", nargs="*")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        jobs = Bench(options.binary.resolve(), options.folder or Path(temporary)).jobs()
        if unknown := set(options.jobs) - set(jobs):
            parser.error(f"unknown jobs {sorted(unknown)}; choose from {list(jobs)}")
        for name in options.jobs or jobs:
            jobs[name]()


if __name__ == "__main__":
    main()

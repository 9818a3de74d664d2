"""The jobs that read headers, configs and tokenizers."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gguf_input import build_reader, write_gguf
from jobs import HERE, Jobs
from mock_hub import MockHub, Repository, files_in
from shapes import LLAMA_8B, Config, llama, mixtral, write_patterned_adapter, write_sparse
from timing import Contender, race
from vocabulary import write_tokenizer

FILE_CALLS = "%file,%fstat,getdents64,read,pread64,preadv,preadv2"


class Checks(Jobs):
    def sparse(self, name: str, config: Config, shards: int, prefix: str = "") -> Path:
        if not (self.folder / name / "model.safetensors.index.json").exists():
            write_sparse(self.folder / name, config, shards, prefix)
        return self.folder / name

    def experts(self, layers: int = 64) -> Path:
        return self.sparse(f"experts in {layers} layers", mixtral(layers, 512), layers * 5 // 2)

    def with_tokenizer(self) -> Path:
        model = self.sparse("8B Llama with a tokenizer", LLAMA_8B, 4)
        if not (model / "tokenizer.json").exists():
            write_tokenizer(model)
        return model

    def run_of(self, count: int) -> Path:
        run = self.folder / f"run of {count}"
        run.mkdir(parents=True, exist_ok=True)
        for copy in (run / f"checkpoint-{step}" for step in range(count)):
            if not copy.exists():
                subprocess.run(["cp", "-R", "--sparse=always", self.with_tokenizer(), copy], check=True)
        return run

    def with_dataset(self, count: int) -> Path:
        model = self.sparse(f"8B Llama and {count} files", LLAMA_8B, 4)
        for number in range(0 if (model / f"{count - 1}.png").exists() else count):
            (model / f"{number}.png").write_text("image")
        return model

    def count_calls(self, contender: Contender, calls: str = FILE_CALLS) -> None:
        strace = ["strace", "-f", "--seccomp-bpf", "-c", "-e", f"trace={calls}"]
        contender.prepare()
        summary = subprocess.run([*strace, *contender.command], capture_output=True, text=True).stderr
        print(f"  {contender.name} makes {int(summary.splitlines()[-1].split()[3]):,} calls of {calls}")

    def headers(self) -> None:
        models = {"8B Llama": self.sparse("8B Llama", LLAMA_8B, 4), "160 shards": self.experts()}
        for title, model in (models | {"810 shards": self.experts(324)}).items():
            race(f"Check: {title}", [self.checker("ckpt-doctor", model), self.peer("Python", "check", model)], 11)

    def tokenizer(self) -> None:
        model = self.with_tokenizer()
        size = (model / "tokenizer.json").stat().st_size
        contenders = [self.checker("ckpt-doctor", model), self.peer("Python", "check_with_tokenizer", model)]
        race(f"Check: 8B Llama with a tokenizer.json of {size / 1e6:.0f} MB", contenders, 11)

    def targets(self) -> None:
        experts = self.sparse("experts with a tokenizer", mixtral(64, 512) | {"vocab_size": 128256}, 160)
        if not (experts / "tokenizer.json").exists():
            write_tokenizer(experts)
        models = {"8B Llama": self.sparse("8B Llama", LLAMA_8B, 4), "the same with a tokenizer": self.with_tokenizer()}
        for title, model in (models | {"160 shards and a tokenizer": experts}).items():
            every = self.checker(
                "all targets", model, "--target", "vllm,llama.cpp,mergekit,transformers4,transformers5"
            )
            every.status = int(not (model / "tokenizer.json").exists())
            race(f"Check for targets: {title}", [self.checker("plain", model), every], 41)

    def template(self) -> None:
        source = Path(os.environ["LLAMA_CPP_SOURCE"], "models/templates/openai-gpt-oss-120b.jinja")
        model = self.sparse("8B Llama with a template", LLAMA_8B, 4)
        shutil.copyfile(source, model / "chat_template.jinja")
        both = {"without": self.sparse("8B Llama", LLAMA_8B, 4), "with": model}
        contenders = [Contender(name, [self.binary, "check", folder]) for name, folder in both.items()]
        race(f"Check: 8B Llama and a chat template of {source.stat().st_size:,} bytes", contenders, 41)

    def run(self) -> None:
        run = self.run_of(50)
        cat = Contender("cat", ["cat", *run.glob("*/*.json")])
        race("Check: 50 checkpoints", [self.checker("ckpt-doctor", run), cat], 11)

    def slow_disk(self) -> None:
        strace = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", f"trace={FILE_CALLS}"]
        strace += ["-e", f"inject={FILE_CALLS}:delay_enter=10ms"]
        for title, model in (("160 shards", self.experts()), ("50 checkpoints", self.run_of(50))):
            checker = self.checker("ckpt-doctor", model)
            race(f"Check at 10 ms a call: {title}", [Contender("ckpt-doctor", [*strace, *checker.command])], 3)
            self.count_calls(checker)

    def hub(self) -> None:
        hub = MockHub()
        hub.repositories["owner/name"], hub.delay = Repository(files_in(self.experts())), 0.05
        variables = ["env", "-i", *map("=".join, hub.variables(self.scratch).items())]
        ours = Contender("ckpt-doctor", [*variables, self.binary, "check", "hf://owner/name", "--strict"])
        script: list[str | Path] = [sys.executable, HERE / "peers.py", "metadata", "owner/name"]
        theirs = Contender("huggingface_hub", [*variables, *script], self.clear)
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

    def tenfold(self, what: str, model_of: Callable[[int], Path], size: int, *flags: str, status: int = 0) -> Contender:
        both = [self.checker(f"{count:,} {what}", model_of(count), *flags) for count in (size // 10, size)]
        for contender in both:
            contender.status = status
        race(f"Ten times the {what}", both, 5)
        return both[1]

    def scaling(self) -> None:
        def wrapped(count: int) -> Path:
            return self.sparse(f"{count} wrapped", mixtral(count // 1500, 500), count // 1500, "module.")

        def layers(count: int) -> Path:
            return self.sparse(f"{count} layers", llama(count, 2048, 8192, 32, 32), 1)

        self.tenfold("tensors", lambda count: self.experts(round(count / 1543)), 500_000)
        self.tenfold("wrapped tensors", wrapped, 90_000, status=1)
        self.tenfold("checkpoints", self.run_of, 500)
        self.count_calls(self.tenfold("unrelated files", self.with_dataset, 200_000))
        # The holes of a sparse file read as zeros, which --deep would rightly report.
        self.tenfold("layers under --deep", layers, 40, "--deep", "--ignore", "zeroed-weights")

    def patterns(self) -> None:
        def adapter(kind: str, key_of: Callable[[str], str], count: int) -> Path:
            write_patterned_adapter(self.folder / f"{count} {kind}", count, key_of)
            return self.folder / f"{count} {kind}"

        kinds: dict[str, Callable[[str], str]] = {"plain keys": str, "regex keys": lambda name: "^" + re.escape(name)}
        for kind, key_of in kinds.items():
            self.tenfold(kind, partial(adapter, kind, key_of), 4000)

    def ranks(self) -> None:
        few, many = (self.checker(f"{count} ranks", self.written(f"dcp-{count}")) for count in (64, 1024))
        few.status = many.status = 1
        race("Check: a distributed checkpoint", [few, many], 3)
        self.count_calls(few, "pread64")
        fix: list[str | Path] = [self.binary, "check", self.written("dcp-1024"), "--fix", "--output", self.scratch]
        self.count_calls(Contender("its repair at 1024 ranks", fix, self.clear), "openat")
        self.clear()

    def huge_saves(self) -> None:
        saves = [self.checker(trainer, self.written(f"huge-{trainer}")) for trainer in ("megatron", "verl")]
        for save in saves:
            report = subprocess.run([*save.command, "--format", "json"], capture_output=True, check=False).stdout
            if json.loads(report)["checkpoints"][0]["verdict"] != "repairable":
                raise RuntimeError(f"the save of {save.name} was not understood")
            save.status = 1
        race("Check: 640B parameters on 512 ranks", saves, 3)

    def jobs(self) -> dict[str, Callable[[], None]]:
        jobs = [
            self.headers,
            self.tokenizer,
            self.targets,
            self.template,
            self.run,
            self.slow_disk,
            self.hub,
            self.gguf,
        ]
        jobs += [self.scaling, self.patterns, self.ranks, self.huge_saves]
        return {job.__name__.replace("_", "-"): job for job in jobs}

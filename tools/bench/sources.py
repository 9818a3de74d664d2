"""The jobs that compare a model with its source."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from jobs import HERE, Jobs
from shapes import LLAMA_8B, write_sparse
from timing import Contender, race


class Sources(Jobs):
    def converted(self, kind: str) -> Path:
        path, tools = self.folder / f"{kind}.gguf", Path(os.environ["LLAMA_CPP_PREFIX"], "bin")
        if not path.exists() and kind == "BF16":
            subprocess.run(
                [tools / "python", HERE / "converted_input.py", self.written("safetensors"), path], check=True
            )
        elif not path.exists():
            subprocess.run(
                [tools / "llama-quantize", self.converted("BF16"), path, kind], check=True, capture_output=True
            )
        return path

    def sampled(self) -> None:
        copy, source = (self.folder / f"8B Llama as a {role}" for role in ("copy", "source"))
        for folder in (copy, source):
            write_sparse(folder, LLAMA_8B, 4)
        with_base = ("--source", str(self.converted("BF16")), "--base", str(self.converted("Q8_0")))
        contenders = [self.checker("8B over sparse files", copy, "--source", str(source))]
        race(
            "Source: by samples",
            [*contenders, self.checker("Q4_K_M with a base", self.converted("Q4_K_M"), *with_base)],
            7,
        )

    def in_full(self) -> None:
        source = self.written("safetensors")
        for kind in ("BF16", "Q8_0", "Q4_K_M"):
            copy = self.converted(kind)
            cat = Contender("cat", ["cat", copy, source / "model.safetensors"])
            race(
                f"Source: {kind} against 2.2 GB",
                [self.checker("ckpt-doctor", copy, "--source", str(source), "--deep"), cat],
                7,
            )

    def jobs(self) -> dict[str, Callable[[], None]]:
        return {"source": self.sampled, "source-deep": self.in_full}

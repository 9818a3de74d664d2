"""llama.cpp's converter, from the folder that LLAMA_CPP_SOURCE names, in this process."""

import logging
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

SOURCE = Path(os.environ["LLAMA_CPP_SOURCE"])
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]

import conversion  # noqa: E402
import convert_hf_to_gguf  # noqa: E402
import gguf  # noqa: E402
from conversion import base  # noqa: E402

__all__ = ["base", "class_for", "conversion", "convert", "gguf"]


def convert(folder: Path, path: Path, kind: str = "bf16", *flags: str) -> Path:
    logging.disable(logging.WARNING)
    with mock.patch.object(sys, "argv", ["", str(folder), "--outfile", str(path), "--outtype", kind, *flags]):
        convert_hf_to_gguf.main()
    return path


def class_for(name: str) -> Any:
    return conversion.get_model_class(name)

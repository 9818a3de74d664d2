"""Keeps the libraries from the network, from code that a checkpoint names, and from outliving the program."""

import contextlib
import os
import socket
import sys
import threading
from typing import Any, TextIO

VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0",
    "TRUST_REMOTE_CODE": "False",  # some tokenizers unpickle their vocabulary otherwise
    "USE_HUB_KERNELS": "NO",
    "CUDA_VISIBLE_DEVICES": "",  # a training run may need all of the GPU's memory
    "TORCHDYNAMO_DISABLE": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "USE_TF": "0",
    "USE_FLAX": "0",
}


class NotRun(Exception):
    """The model cannot be tried here, which says nothing against it. The message is a clause."""


def own_output() -> TextIO:
    """Takes over standard output. Whatever a library prints goes to standard error."""
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return output


def end_with_parent() -> None:
    """The program holds our standard input open, so its end shows even if it was killed."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname") or (
        event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    ):
        raise NotRun("loading it needs the network")


def confine(scratch: str) -> None:
    """Must run before torch and transformers are imported."""
    os.chdir(scratch)
    os.environ.update(VARIABLES, TMPDIR=scratch)
    # config.json can name a repository of kernels, which this package would import from the cache.
    sys.modules["kernels"] = None  # type: ignore[assignment]
    sys.addaudithook(refuse_network)
    # If memory runs out, Linux should end this process and no other.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")

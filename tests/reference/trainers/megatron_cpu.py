"""Points Megatron's calls to CUDA at the CPU. Import it before Megatron."""

import multiprocessing
import os
import types
from unittest import mock

import torch

os.environ.update(TORCHDYNAMO_DISABLE="1", CUDA_DEVICE_MAX_CONNECTIONS="1")


def on_cpu(function):
    def patched(*args, **options):
        if isinstance(options.get("device"), int) or str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        options.pop("pin_memory", None)
        return function(*args, **options)

    return patched


def with_lists(function):
    """Megatron turns the sizes of an exchange into numbers only while moving them off a GPU."""

    def patched(*args, **options):
        return function(*args, **{name: one.tolist() if torch.is_tensor(one) else one for name, one in options.items()})

    return patched


def patch():
    """Only for a rank's own process, since transformers must see torch as it is."""
    for name in ("tensor", "empty", "zeros", "ones", "full", "arange"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.Tensor.to, torch.Tensor.new_empty = on_cpu(torch.Tensor.to), on_cpu(torch.Tensor.new_empty)
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self
    torch.cuda.current_device = lambda: 0
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda *_, **__: torch.get_rng_state()
    torch.cuda.get_device_properties = lambda *_: types.SimpleNamespace(major=8, minor=0)
    torch.cuda.Stream = torch.cuda.current_stream = torch.cuda.stream = mock.MagicMock()
    torch.Tensor.record_stream = lambda *_: None
    torch.distributed.all_to_all_single = with_lists(torch.distributed.all_to_all_single)
    # A spawned writer would import everything again.
    fork = multiprocessing.get_context("fork")
    torch.multiprocessing.get_context = lambda *_: fork

"""Computes in float32 with weights that stay in their mapped files, in the dtype that they have there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map

BLOCK_VALUES = 1 << 21  # of a matrix that are widened at once


class Widened(torch.Tensor):
    """A float32 tensor to the model's code. Only the part that an operation needs is ever held in float32."""

    stored: torch.Tensor

    @staticmethod
    def __new__(cls: Any, stored: torch.Tensor) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(cls, stored.shape, dtype=torch.float32)
        tensor.stored = stored
        return tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function is functional.linear and len(arguments) > 1 and isinstance(arguments[1], cls):
            return linear_in_blocks(*arguments, **keywords)
        if function is functional.embedding and isinstance(arguments[1], cls) and not keywords.get("max_norm"):
            return arguments[1].stored[arguments[0]].float()
        if function is torch.Tensor.__getitem__ and isinstance(arguments[0], cls):  # one of a stack of experts
            return arguments[0].stored[arguments[1]].float()
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **keywords)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function._schema.is_mutable and isinstance(arguments[0], cls):  # RWKV rescales its weights in place
            arguments[0].stored = arguments[0].stored.float()
        return function(*tree_map(in_float32, arguments), **tree_map(in_float32, keywords or {}))


def in_float32(value: Any) -> Any:
    return value.stored.float().contiguous() if isinstance(value, Widened) else value


def linear_in_blocks(inputs: torch.Tensor, weight: Widened, bias: torch.Tensor | None = None) -> torch.Tensor:
    rows, columns = weight.stored.shape
    step = max(1, BLOCK_VALUES // max(1, columns))
    flat = in_float32(inputs).reshape(-1, columns)
    outputs, block = torch.empty(len(flat), rows), torch.empty(min(step, rows), columns)
    for start in range(0, rows, step):
        part = weight.stored[start : start + step]
        torch.mm(flat, block[: len(part)].copy_(part).T, out=outputs[:, start : start + step])
    if bias is not None:
        outputs += in_float32(bias)
    return outputs.reshape(*inputs.shape[:-1], rows)


@contextlib.contextmanager
def widened(model: torch.nn.Module) -> Iterator[None]:
    narrow = [
        (table, name, tensor)
        for module in model.modules()
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None and tensor.dtype in (torch.float16, torch.bfloat16)
    ]
    for table, name, tensor in narrow:
        table[name] = Widened(tensor.data) if tensor.dim() > 1 else tensor.data.float()
    try:
        yield
    finally:
        for table, name, tensor in narrow:
            table[name] = tensor

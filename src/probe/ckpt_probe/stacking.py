"""Keeps transformers 5 from copying a model's experts into memory as it fuses them."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map


class Stacked(torch.Tensor):
    """A stack of matrices that is never built. Each matrix is a list of mapped tensors, which hold its rows."""

    members: list[list[torch.Tensor]]

    @staticmethod
    def __new__(cls: Any, members: list[list[torch.Tensor]]) -> Any:
        first = members[0]
        shape = (len(members), sum(map(len, first)), first[0].shape[1])
        tensor = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=first[0].dtype)
        tensor.members = members
        return tensor

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.Tensor.__getitem__ and isinstance(arguments[0], cls):
            index = arguments[1]
            if isinstance(index, int) or (isinstance(index, torch.Tensor) and index.dim() == 0):
                return torch.cat(arguments[0].members[index])
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **(keywords or {}))

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].members)
        whole = tree_map(built, arguments)
        result = function(*whole, **tree_map(built, keywords or {}))
        if function._schema.is_mutable and isinstance(arguments[0], cls):
            arguments[0].members[:] = [[matrix] for matrix in whole[0]]
        return result


def built(value: Any) -> Any:
    return torch.stack([torch.cat(parts) for parts in value.members]) if isinstance(value, Stacked) else value


def are_alike(tensors: Any, kind: type, shared_axes: slice) -> bool:
    """Otherwise the real operation is made, so that a misfit raises as it does for the user."""
    return all(isinstance(one, kind) for one in tensors) and (
        len({(one.dtype, one.device.type, one.dim(), one.shape[shared_axes]) for one in tensors}) == 1
    )


class LazyStacking(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in (torch.stack, torch.cat) and len(arguments) == 1:
            tensors = arguments[0]
            if function is torch.stack and keywords == {"dim": 0} and are_alike(tensors, torch.Tensor, slice(None)):
                if tensors[0].dim() == 2 and tensors[0].is_cpu and tensors[0].is_floating_point():
                    return Stacked([[one] for one in tensors])
            if function is torch.cat and keywords == {"dim": 1} and are_alike(tensors, Stacked, slice(None, None, 2)):
                count = len(tensors[0].members)
                return Stacked([[part for one in tensors for part in one.members[at]] for at in range(count)])
        return function(*arguments, **keywords)

"""The parts of torch.nn that hold or replace tensors in ways too dynamic to trace."""

from __future__ import annotations

from typing import Any

from expression import UNKNOWN, Expr, make, variable
from machine import Machine
from operations import children
from values import (
    OPAQUE,
    Choice,
    Container,
    Instance,
    Named,
    Tensor,
    apply,
    lift,
)


def container(spreads: bool, args: list[Any], keywords: dict[str, Any]) -> Container:
    if spreads and not (len(args) == 1 and (isinstance(args[0], dict) or args[0] is OPAQUE)):
        return Container(args)
    return Container(children(next(iter([*args, *keywords.values()]), None)))


def buffer(tensor: Any, persistent: Any) -> Any:
    if isinstance(tensor, Choice):
        return Choice(tensor.test, buffer(tensor.yes, persistent), buffer(tensor.no, persistent))
    if tensor is None:
        return None
    shape = tensor.shape if isinstance(tensor, Tensor) else UNKNOWN
    if isinstance(persistent, Expr):
        return Choice(persistent, Tensor(shape, True), Tensor(shape))
    return Tensor(shape, bool(persistent))


def weight_norm(machine: Machine, layer: Any, axis: int, is_parametrized: bool) -> Any:
    """Replaces a weight by a direction, and a magnitude for each position along one axis."""
    if not isinstance(layer, Instance):
        return OPAQUE
    shape = layer.attributes["weight"].shape
    if shape.op == "list":
        magnitude = lift([size if at == axis else 1 for at, size in enumerate(shape.args)])
    else:
        index = variable()
        size = apply("if", apply("==", index, axis), apply("get", shape, axis), 1)
        magnitude = make("map", index, make("len", shape), lift(size))
    machine.write(layer.attributes, "weight", Tensor(shape))
    if is_parametrized:
        parts = [Named("original0", Tensor(magnitude, True)), Named("original1", Tensor(shape, True))]
        machine.write(layer.attributes, "parametrizations", Container([Named("weight", Container(parts))]))
    else:
        machine.write(layer.attributes, "weight_g", Tensor(magnitude, True))
        machine.write(layer.attributes, "weight_v", Tensor(shape, True))
    return layer

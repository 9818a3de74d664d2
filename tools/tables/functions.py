"""Python's built-in functions, and torch's tensor factories, for arguments that depend on the config."""

from __future__ import annotations

import collections
import collections.abc
import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy
import torch
from expression import UNKNOWN, Expr, make, variable
from operations import lookup, merged, to_dict
from values import Container, Repeat, Tensor, apply, is_data, is_flat, length, lift, lower, segments

_KINDS: dict[Any, str] = {
    bool: "bool",
    int: "int|bool",
    float: "float",
    str: "str",
    list: "list",
    dict: "dict",
    collections.abc.Iterable: "list|str|dict",
    collections.abc.Sequence: "list|str",
    collections.abc.Mapping: "dict",
}
_FILLED = {"empty", "zeros", "ones", "rand", "randn", "Tensor", "FloatTensor"}
_SHAPE_PRESERVING = {"log", "exp", "expm1", "clamp", "abs", "sqrt", "clone", "detach", "contiguous", "to", "float"}
_SHAPE_PRESERVING |= {"long", "type", "tril", "triu", "cumsum", "sigmoid", "zeros_like", "ones_like", "empty_like"}


def json_kinds(classes: list[Any]) -> str:
    """The kinds of JSON value that are instances of the classes, as the `isa` operator spells them."""
    numbers = {"Integral": "int", "Number": "int|float"}
    kinds = ("config" if hasattr(cls, "model_type") else _KINDS.get(cls, numbers.get(cls.__name__)) for cls in classes)
    return "|".join(dict.fromkeys(filter(None, kinds)))


def _generate(count: Any, item: Callable[[Expr], Any]) -> Any:
    index = variable()
    return lower(make("map", index, lift(count), lift(item(index))))


def _range(*bounds: Any) -> Any:
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    span = apply("-", stop, start)
    count = span if step == 1 else apply("ceil", apply("/", span, step))
    return _generate(count, lambda index: apply("+", start, apply("*", index, step)))


def _length(value: Any) -> Any:
    if isinstance(value, list | tuple | Container):
        return lower(length(segments(value)))
    return len(value) if isinstance(value, dict) else apply("len", value)


def _enumerate(source: Any, start: Any = 0) -> Any:
    items = segments(source)
    if is_flat(items):
        return [[apply("+", start, position), item] for position, item in enumerate(items)]
    (loop,) = items
    (item,) = loop.items
    return [Repeat(loop.index, loop.count, [[apply("+", start, loop.index), item]])]


def _zip(*sources: Any, strict: bool = False) -> Any:
    if all(is_flat(source) for source in sources):
        return [list(row) for row in zip(*sources, strict=False)]
    count = _length(sources[0]) if strict else apply("min", [_length(source) for source in sources])
    return _generate(count, lambda index: [apply("get", source, index) for source in sources])


def _each(source: Any, item: Callable[[Any], Any]) -> Any:
    return _generate(_length(source), lambda index: item(apply("get", source, index)))


def _product(source: Any) -> Any:
    index, total = variable(), variable()
    return apply("fold", index, total, _length(source), 1, apply("*", total, apply("get", source, index)))


def count_of(source: Any, wanted: Any) -> Any:
    return apply("sum", _each(source, lambda item: apply("==", item, wanted)))


def _extreme(op: str, *args: Any) -> Any:
    return apply(op, args[0] if len(args) == 1 else args)


def _reversed(source: Any) -> Any:
    return source[::-1] if is_flat(source) else apply("slice", source, None, None, -1)


def _listed(source: Any = ()) -> Any:
    return source if isinstance(source, Expr) else segments(source)


def _dict(source: Any = (), /, **keywords: Any) -> Any:
    return merged(to_dict(source), keywords)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    range: _range,
    len: _length,
    enumerate: _enumerate,
    zip: _zip,
    list: _listed,
    tuple: _listed,
    dict: _dict,
    collections.OrderedDict: _dict,
    reversed: _reversed,
    min: functools.partial(_extreme, "min"),
    max: functools.partial(_extreme, "max"),
    set: lambda source: apply("unique", source),
    sorted: lambda source: apply("sorted", source),
    sum: lambda source: apply("sum", source),
    any: lambda source: apply("in", False, _each(source, lambda item: apply("not", item))),
    all: lambda source: apply("not", apply("in", True, _each(source, lambda item: apply("not", item)))),
    bool: lambda value: apply("not", apply("not", value)),
    float: lambda value: apply("*", value, 1.0),
    abs: lambda value: apply("max", [value, apply("-", 0, value)]),
    pow: lambda base, power: apply("**", base, power),
    divmod: lambda a, b: [apply("//", a, b), apply("%", a, b)],
    math.pow: lambda base, power: apply("**", apply("*", base, 1.0), power),
    math.sqrt: lambda value: apply("**", value, 0.5),
    math.log: lambda value, base=None: apply("/", apply("log", value), 1 if base is None else apply("log", base)),
    math.prod: _product,
    numpy.prod: _product,
    itertools.repeat: lambda value, count: [value] * count,
    copy.copy: lambda value: value,
}
for _function in (int, str, round, math.ceil, math.floor, math.log2, numpy.ceil, numpy.floor, numpy.log2):
    FUNCTIONS[_function] = functools.partial(lambda op, value: apply(op, value), _function.__name__)


def _shape(args: list[Any]) -> Expr:
    """The shape meant by `zeros(2, 3)`, `zeros((2, 3))`, or `zeros(size)` where `size` may be either."""
    if len(args) != 1 or not is_flat(args):
        return lift(args)
    size = lift(args[0])
    if size.op == "+" and "list" in (size.args[0].op, size.args[1].op):
        return size
    if size.op in ("*", "//", "-", "int") and all(arg.op != "list" for arg in size.args):
        return lift(args)
    return make("if", make("isa", size, lift("list")), size, lift(args))


def torch_function(name: str, args: list[Any], keywords: Any) -> Tensor:
    """The result of a function of torch, or of a tensor's method with the tensor as first argument."""
    first = args[0] if args else lookup(keywords, "size")
    if name.endswith("Tensor") and len(args) == 1 and is_flat(first) and not any(map(is_flat, first)):
        return Tensor(lift([len(first)]))
    if name in _FILLED:
        return Tensor(_shape(args or [first]))
    if name == "normal":
        return Tensor(lift(args[2] if args[2:] else lookup(keywords, "size", UNKNOWN)))
    if name == "full":
        return Tensor(lift(first))
    if name == "tensor" and is_data(first, symbolic=False):
        return Tensor(lift(list(torch.tensor(first).shape)))
    if name == "arange" and len(args) < 3:
        return Tensor(lift([first if len(args) == 1 else apply("-", args[1], first)]))
    if isinstance(first, Tensor) and (name in _SHAPE_PRESERVING or name.endswith("_")):
        return Tensor(first.shape)
    return Tensor(UNKNOWN)

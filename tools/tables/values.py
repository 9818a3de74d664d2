"""What variables hold while a constructor is traced: Python's own values, expressions, and the types below.

Lists and dicts are never changed in place. A list may hold `When` and `Repeat` segments beside plain items.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, KeysView, Mapping
from dataclasses import dataclass
from typing import Any

from expression import ABSENT, ONE, UNKNOWN, ZERO, Expr, const, make, substitute, variable

clock = itertools.count()


class UnsupportedError(Exception):
    """The tracer cannot follow this code."""


class RejectedError(Exception):
    """The traced code raises, so no loadable config takes this path."""


class Store(dict[str, Any]):
    """Local variables or attributes. `born` tells a branch whether the store is older than itself."""

    def __init__(self) -> None:
        super().__init__()
        self.born = next(clock)


class Marker(enum.Enum):
    OPAQUE = "the result of code that could not be followed; it may hold tensors"
    INERT = "a module without tensors"


OPAQUE, INERT = Marker.OPAQUE, Marker.INERT


@dataclass(eq=False)
class Instance:
    cls: type
    attributes: Store


@dataclass(frozen=True)
class Tensor:
    shape: Expr = UNKNOWN
    saved: bool = False


@dataclass(eq=False)
class Choice:
    """One of two values that are not plain data."""

    test: Expr
    yes: Any
    no: Any


@dataclass(eq=False)
class When:
    test: Expr
    yes: list[Any]
    no: list[Any]


@dataclass(eq=False)
class Repeat:
    index: Expr
    count: Expr
    items: list[Any]
    is_reversed: bool = False  # Only among the items of a Container.


@dataclass(eq=False)
class Named:
    """A child whose name is not its position."""

    name: Any
    value: Any


@dataclass(eq=False)
class Container:
    """A ModuleList, Sequential, ModuleDict or their like."""

    items: list[Any]
    grew_at_front: bool = False


@dataclass(eq=False)
class Delegate:
    """A model that an auto class picks by the type of a nested config."""

    auto_class: str
    config: Expr


@dataclass(eq=False)
class LayerConfig:
    """What `config.per_layer_config[layer]` gives, or without a layer the list of those."""

    config: Expr
    layer: Any = None


@dataclass(eq=False)
class Native:
    """A callable that the tracer implements, taking the positional and the keyword arguments."""

    run: Callable[[list[Any], Any], Any]


def is_flat(items: Any) -> bool:
    return isinstance(items, list | tuple) and not any(isinstance(item, When | Repeat) for item in items)


def is_data(value: Any, symbolic: bool = True) -> bool:
    """Whether an expression can stand for the value. Without `symbolic`, whether it is wholly known too."""
    if value is None or isinstance(value, int | float | str):
        return True
    if isinstance(value, list | tuple | set | frozenset | range):
        return all(is_data(item, symbolic) for item in value)
    if isinstance(value, dict):
        return all(is_data(key) and is_data(item, symbolic) for key, item in value.items())
    if isinstance(value, When):
        return symbolic and is_data(value.yes) and is_data(value.no)
    return symbolic and (isinstance(value, Expr) or (isinstance(value, Repeat) and is_data(value.items)))


def lift(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, enum.Enum) and not isinstance(value, Marker):
        return lift(value.value)
    if isinstance(value, float):
        return const(float(value)) if math.isfinite(value) else UNKNOWN
    if value is None or isinstance(value, int | str):
        return const(value)
    if isinstance(value, Choice):
        return make("if", value.test, lift(value.yes), lift(value.no))
    if isinstance(value, dict):
        return make("dict", *(lift(part) for pair in value.items() for part in pair))
    if isinstance(value, set | frozenset):
        return lift(sorted(value, key=repr))
    if not isinstance(value, list | tuple | range):
        return UNKNOWN
    result = make("list")
    for plain, group in itertools.groupby(value, lambda item: not isinstance(item, When | Repeat)):
        for part in [make("list", *map(lift, group))] if plain else map(_lift_segment, group):
            result = make("+", result, part)
    return result


def _lift_segment(segment: Any) -> Expr:
    if isinstance(segment, When):
        return make("if", segment.test, lift(segment.yes), lift(segment.no))
    if len(segment.items) == 1 and is_flat(segment.items):
        return make("map", segment.index, segment.count, lift(segment.items[0]))
    return make("flat", make("map", segment.index, segment.count, lift(segment.items)))


def apply(op: str, *args: Any) -> Any:
    """`op(args)`, as a Python value when it is known."""
    return lower(make(op, *map(lift, args)))


def lower(expr: Expr) -> Any:
    return expr.value if expr.op == "const" else [lower(arg) for arg in expr.args] if expr.op == "list" else expr


def segments(iterable: Any) -> list[Any]:
    """The items that iterating over a value yields."""
    if isinstance(iterable, Container):
        return iterable.items
    if isinstance(iterable, list | tuple) and (is_flat(iterable) or not is_data(iterable)):
        return list(iterable)
    if isinstance(iterable, Mapping | KeysView | str | range):
        return list(iterable)
    source = lift(iterable)
    if source.op == "list":
        return list(lower(source))
    index = variable()
    return [Repeat(index, make("len", source), [OPAQUE if iterable is OPAQUE else apply("get", source, index)])]


def length(items: list[Any]) -> Expr:
    total = ZERO
    for item in items:
        size = ONE
        if isinstance(item, When):
            size = make("if", item.test, length(item.yes), length(item.no))
        elif isinstance(item, Repeat):
            size = length_before(item, item.count)
        total = make("+", total, size)
    return total


def length_before(repeat: Repeat, rounds: Expr) -> Expr:
    """How many items the first rounds of a loop yield."""
    each = length(repeat.items)
    if repeat.index not in each.free:
        return make("*", rounds, each)
    earlier = variable()
    return make("sum", make("map", earlier, rounds, substitute(each, {repeat.index: earlier})))


def choose(test: Expr, yes: Any, no: Any) -> Any:
    """The value that is `yes` where `test` holds and `no` elsewhere."""
    if yes is no:
        return yes
    if isinstance(yes, Container) and isinstance(no, Container):
        return Container(_choose_items(test, yes.items, no.items))
    if isinstance(yes, dict) and isinstance(no, dict) and (yes.keys() == no.keys() or not is_data([yes, no])):
        return {key: choose(test, yes.get(key, ABSENT), no.get(key, ABSENT)) for key in yes | no}
    both_lists = isinstance(yes, list | tuple) and isinstance(no, list | tuple)
    if both_lists and (not is_data([yes, no]) or (is_flat(yes) and is_flat(no) and len(yes) == len(no))):
        return _choose_items(test, list(yes), list(no))
    if is_data(yes) and is_data(no):
        return apply("if", test, yes, no)
    return Choice(test, yes, no)


def _choose_items(test: Expr, yes: list[Any], no: list[Any]) -> list[Any]:
    shared = 0
    while shared < min(len(yes), len(no)) and yes[shared] is no[shared]:
        shared += 1
    head, yes, no = yes[:shared], yes[shared:], no[shared:]
    if len(yes) != len(no) or not is_flat(yes + no) or any(isinstance(item, Named) for item in yes + no):
        return [*head, When(test, yes, no)]
    return head + [choose(test, a, b) for a, b in zip(yes, no, strict=True)]

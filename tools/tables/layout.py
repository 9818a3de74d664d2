"""Flattens a traced model into lines: one for each family of tensors that differ only in their indices."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from expression import UNKNOWN, ZERO, Expr, make
from operations import CHILDREN
from torch import nn
from values import (
    OPAQUE,
    Choice,
    Container,
    Delegate,
    Instance,
    Named,
    Repeat,
    Tensor,
    When,
    length,
    length_before,
    lift,
)

HOLE = re.compile(r"\{(\d+)\}")
MAX_LINES = 6000


@dataclass(frozen=True)
class Step:
    """A loop of `value` rounds over `index`, or, without an index, a condition."""

    value: Expr
    index: Expr | None = None


@dataclass(eq=False)
class Line:
    """`kind` is tensor, optional, shared (one of them is enough), opaque (anything of or below it) or delegate."""

    kind: str
    name: str = ""  # As the model has it in memory, with {0}, {1}, ... for the holes.
    holes: tuple[Expr, ...] = ()
    scope: tuple[Step, ...] = ()
    shape: Expr = UNKNOWN  # For a delegate, its config.
    auto_class: str = ""
    spellings: list[str] = field(default_factory=list)  # On disk, the usual one first.
    parts: list[Line] = field(default_factory=list)  # What a fused tensor is saved as.

    def expressions(self) -> list[Expr]:
        own = [self.shape, *self.holes, *(step.value for step in self.scope)]
        return own + [expr for part in self.parts for expr in part.expressions()]

    def under(self, step: Step) -> Line:
        return Line(self.kind, self.name, self.holes, (*self.scope, step))

    def child(self, name: Any) -> Line:
        text, holes = "", list(self.holes)
        for piece in _pieces(lift(name)):
            if piece.op == "const":
                text += str(piece.value)
            else:
                text += f"{{{len(holes)}}}"
                holes.append(piece)
        return Line(self.kind, f"{self.name}.{text}" if self.name else text, tuple(holes), self.scope)


def _pieces(name: Expr) -> list[Expr]:
    """Splits text that was formatted or joined, but not a sum of numbers."""
    if name.op == "str":
        return [name.args[0]]
    if name.op == "+" and _is_text(name):
        return _pieces(name.args[0]) + _pieces(name.args[1])
    return [name]


def _is_text(name: Expr) -> bool:
    return name.op == "str" or isinstance(name.value, str) or (name.op == "+" and any(map(_is_text, name.args)))


def flatten(model: Instance, max_lines: int = MAX_LINES) -> list[Line]:
    lines = list(itertools.islice(_lines(model, Line(""), ()), max_lines))
    if len(lines) == max_lines:
        raise ValueError("too many alternatives")
    return lines


def _lines(value: Any, at: Line, parents: tuple[Instance, ...]) -> Iterator[Line]:
    if isinstance(value, Choice):
        yield from _either(value.test, at, lambda side, place: _lines(side, place, parents), value.yes, value.no)
    elif isinstance(value, Tensor) and value.saved:
        yield Line("tensor", at.name, at.holes, at.scope, value.shape)
    elif isinstance(value, Delegate):
        yield Line("delegate", at.name, at.holes, at.scope, value.config, value.auto_class)
    elif value is OPAQUE:
        yield Line("opaque", at.name, at.holes, at.scope)
    elif isinstance(value, Container):
        yield from _items(value.items, ZERO, at, parents)
    elif isinstance(value, Instance) and issubclass(value.cls, nn.Module) and value not in parents:
        for name, member in value.attributes.items():
            yield from _lines(member, at if name == CHILDREN else at.child(name), (*parents, value))


def _either(test: Expr, at: Line, expand: Any, yes: Any, no: Any) -> Iterator[Line]:
    """The lines of both sides of a condition. A name on both sides becomes one line with a conditional shape."""
    holds, fails = Step(test), Step(make("not", test))
    if test is not UNKNOWN and (holds in at.scope or fails in at.scope):
        yield from expand(yes if holds in at.scope else no, at)
        return
    depth = len(at.scope)

    def identity(line: Line) -> tuple[Any, ...]:
        return line.kind, line.name, line.holes, line.scope[depth + 1 :], line.auto_class

    first, second = list(expand(yes, at.under(holds))), list(expand(no, at.under(fails)))
    twins = {identity(line): line for line in second}
    for line in first:
        if twin := twins.pop(identity(line), None):
            second.remove(twin)
            line.scope = at.scope + line.scope[depth + 1 :]
            line.shape = make("if", test, line.shape, twin.shape)
    yield from first + second


def _items(items: list[Any], offset: Expr, at: Line, parents: tuple[Instance, ...]) -> Iterator[Line]:
    for item in items:
        if isinstance(item, Repeat):
            before = length_before(item, item.index)
            if item.is_reversed:
                before = make("-", length([item]), make("+", before, length(item.items)))
            start = make("+", offset, before)
            yield from _items(item.items, start, at.under(Step(item.count, item.index)), parents)
        elif isinstance(item, When):
            yield from _either(
                item.test, at, lambda side, place, start=offset: _items(side, start, place, parents), item.yes, item.no
            )
        elif isinstance(item, Named):
            yield from _lines(item.value, at.child(item.name), parents)
        else:
            yield from _lines(item, at.child(offset), parents)
        offset = make("+", offset, length([item]))

"""Operators, and the methods of lists and dicts, on traced values."""

from __future__ import annotations

import ast
import operator
from typing import Any

from expression import ABSENT, ARITHMETIC, UNKNOWN, Expr, is_present, make, variable
from machine import Machine
from values import (
    OPAQUE,
    Choice,
    Container,
    Instance,
    Named,
    Repeat,
    Tensor,
    UnsupportedError,
    When,
    apply,
    choose,
    is_data,
    is_flat,
    lift,
    segments,
)

MUTATORS = {"append", "extend", "insert", "add_module", "update", "pop", "setdefault", "reverse"}
# The attribute under which an Instance keeps children that are numbered, or whose names depend on the config.
CHILDREN = "<children>"
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}


def binary(op: ast.operator, left: Any, right: Any) -> Any:
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        shapes = {side.shape for side in (left, right) if isinstance(side, Tensor)}
        return Tensor(shapes.pop() if len(shapes) == 1 and not isinstance(op, ast.MatMult) else UNKNOWN)
    if isinstance(op, ast.BitOr):
        return [left, right] if isinstance(right, type) else merged(left, right)
    if isinstance(op, ast.LShift):
        return apply("*", left, apply("**", 2, right))
    symbol = _SYMBOLS[type(op)]
    if symbol == "+" and isinstance(left, Container):
        return Container(left.items + segments(right))
    if symbol == "+" and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return [*left, *right]
    if is_data([left, right], symbolic=False) or (is_flat(left) and isinstance(right, int)):
        return ARITHMETIC[symbol](left, right)
    if symbol == "*" and isinstance(left, list) and not is_data(left):
        raise UnsupportedError("one module listed many times")
    return apply(symbol, left, right)


def compare(machine: Machine, op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(left, Choice):
        return machine.split(left, lambda side: compare(machine, op, side, right))
    if left is OPAQUE or right is OPAQUE:
        return UNKNOWN
    match op:
        case ast.NotEq() | ast.IsNot():
            return apply("not", compare(machine, ast.Eq(), left, right))
        case ast.NotIn():
            return apply("not", compare(machine, ast.In(), left, right))
        case ast.Eq() | ast.Is():
            if isinstance(left, Tensor) and right is not None:
                return Tensor(left.shape)
            return (
                apply("==", left, right) if is_data([left, right]) and not _known(left, right) else _equal(left, right)
            )
        case ast.In():
            if isinstance(right, dict):
                return present(right.get(left, ABSENT)) if _known(left) else apply("in", left, list(right))
            if _known(left, right) or not is_data(left):
                return left in right
            is_mapping = isinstance(right, Expr) and right.op in ("raw", "put", "without")
            return apply("has", right, left) if is_mapping else apply("in", left, right)
        case ast.Lt() | ast.LtE():
            return apply("<" if isinstance(op, ast.Lt) else "<=", left, right)
    return apply("<" if isinstance(op, ast.Gt) else "<=", right, left)


def _known(*values: Any) -> bool:
    return is_data(values, symbolic=False)


def _equal(left: Any, right: Any) -> bool:
    return bool(list(left) == list(right) if is_flat(left) and is_flat(right) else operator.eq(left, right))


def present(value: Any) -> Any:
    if isinstance(value, Choice):
        return apply("if", value.test, present(value.yes), present(value.no))
    return apply("if", is_present(value), True, False) if isinstance(value, Expr) else True


def or_default(value: Any, default: Any) -> Any:
    test = present(value)
    return choose(test, value, default) if isinstance(test, Expr) else value if test else default


def lookup(mapping: Any, key: Any, default: Any = None) -> Any:
    if not isinstance(mapping, dict):
        return apply("get", mapping, key, default)
    if not isinstance(key, Expr):
        return or_default(mapping.get(key, ABSENT), default)
    if is_data([mapping, default]):
        return apply("get", mapping, key, default)
    for name, value in mapping.items():
        default = choose(make("==", key, lift(name)), value, default)
    return default


def without(mapping: Any, names: list[str]) -> Any:
    if isinstance(mapping, dict):
        return {key: value for key, value in mapping.items() if key not in names}
    return apply("without", mapping, names) if names else mapping


def merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | second
    if isinstance(second, dict):
        for key, value in second.items():
            first = apply("put", first, key, value)
        return first
    if not isinstance(first, dict):
        return apply("merge", first, second)
    result = second
    for key, value in first.items():
        result = apply("put", result, key, lookup(second, key, value))
    return result


def to_dict(pairs: Any) -> Any:
    """A dict, or a Container of named children when the keys depend on the config."""
    if not isinstance(pairs, list | tuple):
        return pairs
    entries = [_conditional_pair(pair) for pair in pairs]
    if is_flat(entries) and all(_known(key) for key, _ in entries):
        return dict(entries)
    if not is_data(pairs):
        return Container(_named(list(pairs)))
    index, filled = variable(), variable()
    key, value = (apply("get", apply("get", pairs, index), side) for side in (0, 1))
    return apply("fold", index, filled, apply("len", pairs), {}, apply("put", filled, key, value))


def _conditional_pair(pair: Any) -> Any:
    if isinstance(pair, When) and len(pair.yes) == 1 and is_flat(pair.yes) and not pair.no:
        key, value = pair.yes[0]
        return [key, choose(pair.test, value, ABSENT)]
    return pair


def _named(pairs: list[Any]) -> list[Any]:
    return [
        Repeat(pair.index, pair.count, _named(pair.items))
        if isinstance(pair, Repeat)
        else When(pair.test, _named(pair.yes), _named(pair.no))
        if isinstance(pair, When)
        else Named(*pair)
        for pair in pairs
    ]


def children(source: Any) -> list[Any]:
    """The items of a Container that is made from a list or a dict of modules."""
    if source is OPAQUE or source is UNKNOWN:
        raise UnsupportedError("unknown children")
    if isinstance(source, Choice):
        return [When(source.test, children(source.yes), children(source.no))]
    if isinstance(source, dict):
        return [Named(name, value) for name, value in source.items()]
    return [] if source is None else segments(source)


def with_item(machine: Machine, holder: Any, key: Any, value: Any) -> Any:
    if isinstance(holder, Tensor):
        return holder
    if isinstance(holder, Instance):
        machine.write(holder.attributes, CHILDREN, with_item(machine, holder.attributes[CHILDREN], key, value))
        return holder
    if isinstance(holder, Container) and not isinstance(key, int):
        return Container([*holder.items, Named(key, value)])
    if isinstance(holder, dict) and not isinstance(key, Expr):
        return without(holder, [key]) if value is ABSENT else holder | {key: value}
    if is_flat(holder) and isinstance(key, int):
        items = list(holder)
        items[key] = value
        return items
    return (
        apply("put", holder, key, value)
        if is_data([holder, key]) and (isinstance(holder, Expr) or is_data(value))
        else OPAQUE
    )


def mutated(machine: Machine, holder: Any, method: str, args: list[Any], keywords: Any) -> Any:
    """The holder as it is after the method has run."""
    if holder is OPAQUE:
        return holder
    if method == "add_module":
        return with_item(machine, holder, *args)
    if isinstance(holder, Container):
        items = mutated(machine, holder.items, "extend" if method == "update" else method, args, keywords)
        return Container(items, method == "insert" and args[0] == 0) if isinstance(items, list) else OPAQUE
    if method in ("append", "extend"):
        added = args if method == "append" else args[0]
        if isinstance(holder, Expr):
            return apply("+", holder, added) if is_data(added) else OPAQUE
        return OPAQUE if added is OPAQUE else [*holder, *children(added)]
    if method == "insert" and (args[0] == 0 or (is_flat(holder) and isinstance(args[0], int))):
        return [*segments(holder)[: args[0]], args[1], *segments(holder)[args[0] :]]
    if method == "reverse":
        return apply("slice", holder, None, None, -1)
    if method == "update":
        return merged(merged(holder, args[0]) if args else holder, keywords)
    if method == "setdefault":
        return with_item(machine, holder, args[0], lookup(holder, *args))
    if method == "pop" and args and isinstance(args[0], str):
        return without(holder, [args[0]])
    return OPAQUE


def mutator_result(machine: Machine, holder: Any, method: str, args: list[Any]) -> Any:
    if method not in ("pop", "setdefault"):
        return None
    return machine.split(holder, lambda side: lookup(side, *args)) if args and isinstance(args[0], str) else OPAQUE

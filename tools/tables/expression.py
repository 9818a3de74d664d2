"""Expressions over a config: interned trees, simplified as they are built."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

# How many leading arguments of an operator are variables that it binds.
BINDERS = {"map": 1, "fold": 2}


class Expr:
    """Equal expressions are the same object, so `is` compares them."""

    __slots__ = ("args", "free", "op", "value")

    def __init__(self, op: str, args: tuple[Expr, ...], value: Any = None) -> None:
        self.op = op
        self.args = args
        self.value = value
        self.free: frozenset[Expr] = frozenset([self]) if op == "var" else frozenset().union(*(a.free for a in args))
        if op in BINDERS:
            self.free -= set(args[: BINDERS[op]])


_interned: dict[tuple[Any, ...], Expr] = {}
_variable_numbers = itertools.count()


def node(op: str, *args: Expr) -> Expr:
    key = (op, *args)
    return _interned.get(key) or _interned.setdefault(key, Expr(op, args))


def const(value: str | float | None) -> Expr:
    key = (type(value), value)
    return _interned.get(key) or _interned.setdefault(key, Expr("const", (), value))


def variable() -> Expr:
    return Expr("var", (), next(_variable_numbers))


UNKNOWN, ABSENT, SELF, RAW = node("?"), node("absent"), node("self"), node("raw")
TRUE, FALSE, NONE, ZERO, ONE = const(True), const(False), const(None), const(0), const(1)
ARITHMETIC: dict[str, Any] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "**": lambda a, b: a**b,
    "<": lambda a, b: a < b,
    "<=": lambda a, b: a <= b,
}
_LITERAL_KINDS = {"list": "list", "map": "list", "dict": "dict", "config": "config"}


def make(op: str, *args: Expr) -> Expr:
    """The expression `op(args)`, in a simpler form where there is one."""
    if op in ("list", "dict", "map", "fold"):
        return _collection(op, args)
    if op in ("if", "and", "or", "not"):
        return _logic(op, args)
    if op in ("get", "has"):
        return _access(op, args)
    if UNKNOWN in (args[:2] if op == "put" else args):
        return UNKNOWN
    first, last = args[0], args[-1]
    if op in ARITHMETIC:
        return _arithmetic(op, first, last)
    if op == "==":
        if first.op == last.op == "const":
            return const(first.value == last.value)
        if last is NONE and (first.op in _LITERAL_KINDS or first.op in ARITHMETIC or first.op == "var"):
            return FALSE
    if op == "isa" and (first.op == "const" or first.op in _LITERAL_KINDS):
        return const(_LITERAL_KINDS.get(first.op, type(first.value).__name__) in last.value.split("|"))
    if op == "len" and first.op in ("list", "map"):
        return const(len(first.args)) if first.op == "list" else first.args[1]
    return node(op, *args)


def _collection(op: str, args: tuple[Expr, ...]) -> Expr:
    if op == "map":
        index, count, body = args
        if count is UNKNOWN:
            return UNKNOWN
        copies = body.op == "get" and body.args[1:] == (index,) and count is node("len", body.args[0])
        if copies:
            return body.args[0]
    return node(op, *args)


def _arithmetic(op: str, left: Expr, right: Expr) -> Expr:
    if left.op == right.op == "const":
        try:
            return const(ARITHMETIC[op](left.value, right.value))
        except (TypeError, ArithmeticError):
            return UNKNOWN
    if (op in ("+", "-") and right is ZERO) or (op in ("*", "//") and right is ONE):
        return left
    if (op == "+" and left in (ZERO, node("list"))) or (op == "*" and left is ONE):
        return right
    if op == "//" and left.op == "*" and right.op == "const" and right in left.args:
        return left.args[left.args[0] is right]
    if op == "+" and left.op == right.op == "list":
        return node("list", *left.args, *right.args)
    return node(op, left, right)


def known_truth(test: Expr) -> bool | None:
    if test.op == "const":
        return bool(test.value)
    return bool(test.args) if test.op in ("list", "dict") else None


def _logic(op: str, args: tuple[Expr, ...]) -> Expr:
    test = args[0]
    truth = known_truth(test)
    if op == "not":
        return const(not truth) if truth is not None else UNKNOWN if test is UNKNOWN else node(op, test)
    if op != "if":
        return node(op, *args) if truth is None else args[1] if truth == (op == "and") else test
    _, yes, no = args
    if truth is not None:
        return yes if truth else no
    if test.op == "not":
        return _logic("if", (test.args[0], no, yes))
    yes = yes.args[1] if yes.op == "if" and yes.args[0] is test else yes
    no = no.args[2] if no.op == "if" and no.args[0] is test else no
    if yes is no:
        return yes
    if test.op == "isa":
        subject, kinds = test.args[0], test.args[1].value
        wrapped = node("list", subject)
        if (kinds, yes, no) in (("list", subject, wrapped), ("int", wrapped, subject)):
            return node("listed", subject)
    if test.op == "has" and yes.op == "get" and yes.args[:2] == test.args:
        return node("get", *test.args, no)
    return UNKNOWN if test is UNKNOWN else node("if", test, yes, no)


def _access(op: str, args: tuple[Expr, ...]) -> Expr:
    holder, key, *default = args
    if UNKNOWN in (holder, key):
        return UNKNOWN

    def found(value: Expr) -> Expr:
        if op == "has":
            return is_present(value)
        return make("if", is_present(value), value, default[0]) if default else value

    if holder.op == "map" and op == "get" and (key.op == "var" or (type(key.value) is int and key.value >= 0)):
        return substitute(holder.args[2], {holder.args[0]: key})
    if key.op != "const":
        return node(op, *args)
    if holder.op == "list" and type(key.value) is int and -len(holder.args) <= key.value < len(holder.args):
        return holder.args[key.value]
    if holder.op == "dict" and all(name.op == "const" for name in holder.args[::2]):
        return found(dict(zip(holder.args[::2], holder.args[1::2], strict=True)).get(key, ABSENT))
    if holder.op == "put" and holder.args[1].op == "const":
        return found(holder.args[2]) if holder.args[1] is key else make(op, holder.args[0], key, *default)
    if holder.op == "without":
        return found(ABSENT) if key in holder.args[1].args else make(op, holder.args[0], key, *default)
    if holder.op == "if" and {holder.args[1].op, holder.args[2].op} & {"put", "without", "list"}:
        return make("if", holder.args[0], *(make(op, side, key, *default) for side in holder.args[1:]))
    return node(op, *args)


def is_present(value: Expr) -> Expr:
    """Whether a value that may be ABSENT is there."""
    if value.op == "if":
        return make("if", value.args[0], is_present(value.args[1]), is_present(value.args[2]))
    if value.op == "get" and len(value.args) == 3:
        fallback = is_present(value.args[2])
        has = node("has", *value.args[:2])
        return TRUE if fallback is TRUE else has if fallback is FALSE else make("or", has, fallback)
    return const(value is not ABSENT)


def substitute(expr: Expr, bindings: dict[Expr, Expr]) -> Expr:
    done = dict(bindings)

    def visit(part: Expr) -> Expr:
        if part.free.isdisjoint(bindings):
            return part
        if part not in done:
            done[part] = make(part.op, *map(visit, part.args))
        return done[part]

    return visit(expr)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every distinct subexpression."""
    seen = set(roots)
    pending = list(roots)
    while pending:
        part = pending.pop()
        yield part
        fresh = [arg for arg in part.args if arg not in seen]
        seen.update(fresh)
        pending += fresh

"""Evaluates expressions on a concrete config. src/analysis/architecture/evaluator.cpp does the same for users."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from expression import ABSENT, ARITHMETIC, UNKNOWN, Expr


class EvaluationError(Exception):
    """The config has a value that the expression cannot work with."""


@dataclass
class Schema:
    """How a config class turns the contents of config.json into attributes."""

    fields: dict[str, Expr]
    aliases: dict[str, str]


class Schemas(Protocol):
    def schema(self, class_name: str) -> Schema: ...

    def class_of_type(self, model_type: str) -> str: ...


@dataclass
class Config:
    """An instance of a config class. Its fields are computed when first read."""

    schemas: Schemas
    class_name: str
    raw: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)

    def canonical(self, name: str) -> str:
        return self.schemas.schema(self.class_name).aliases.get(name, name)

    def read(self, name: str) -> Any:
        name = self.canonical(name)
        if name not in self.values:
            formula = self.schemas.schema(self.class_name).fields.get(name)
            self.values[name] = Evaluator(self).evaluate(formula) if formula else self.raw.get(name, ABSENT)
        return self.values[name]


def _read(holder: Any, key: Any) -> Any:
    if isinstance(holder, Config):
        return holder.read(key)
    if isinstance(holder, dict):
        return holder.get(key, ABSENT)
    return holder[key] if isinstance(holder, list | str) and isinstance(key, int) else ABSENT


def _put(holder: Any, key: Any, value: Any) -> Any:
    if isinstance(holder, Config):
        return Config(holder.schemas, holder.class_name, holder.raw, holder.values | {holder.canonical(key): value})
    if isinstance(holder, dict):
        return {name: item for name, item in (holder | {key: value}).items() if item is not ABSENT}
    items = list(holder)
    items[key] = value
    return items


def _as_dict(config: Config) -> dict[str, Any]:
    fields = dict(config.raw)
    for name in [*config.schemas.schema(config.class_name).fields, *config.values]:
        try:
            fields[name] = config.read(name)
        except EvaluationError:
            fields[name] = UNKNOWN
    return {name: value for name, value in fields.items() if value is not ABSENT}


_FUNCTIONS: dict[str, Callable[..., Any]] = ARITHMETIC | {
    "==": lambda a, b: a == b,
    "not": lambda a: not a,
    "in": lambda a, b: a in b,
    "isa": lambda a, kinds: type(a).__name__.lower() in kinds.split("|"),
    "len": len,
    "listed": lambda a: a if isinstance(a, list) else [a],
    "slice": lambda a, start, stop, step: a[start:stop:step],
    "merge": lambda a, b: a | b,
    "without": lambda a, names: {name: item for name, item in a.items() if name not in names},
    "flat": lambda a: [item for part in a for item in part],
    "sum": sum,
    "min": min,
    "max": max,
    "sorted": sorted,
    "unique": lambda a: list(dict.fromkeys(a)),
    "int": int,
    "ceil": math.ceil,
    "floor": math.floor,
    "round": round,
    "log": math.log,
    "log2": math.log2,
    "str": str,
    "lower": str.lower,
    "strip": str.strip,
    "split": str.split,
    "fields": _as_dict,
    "class": lambda a: a.class_name,
}
OPERATORS = {*_FUNCTIONS, "list", "dict", "if", "and", "or", "get", "has", "put", "map", "fold", "config", "typed"}
# These look at the items of a list, so one unknown item makes the result unknown.
_READS_ITEMS = {"==", "in", "flat", "sum", "min", "max", "sorted", "unique"}


class Evaluator:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.variables: dict[Expr, Any] = {}
        self._closed: dict[Expr, Any] = {}

    def evaluate(self, expr: Expr) -> Any:
        """A JSON value, a Config, ABSENT or UNKNOWN."""
        if expr.op == "const":
            return expr.value
        if expr in self._closed:
            return self._closed[expr]
        try:
            value = self._compute(expr)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            raise EvaluationError(f"{expr.op}: {error!r}") from error
        if not expr.free:
            self._closed[expr] = value
        return value

    def _compute(self, expr: Expr) -> Any:
        op, args = expr.op, expr.args
        if op == "var":
            return self.variables.get(expr, UNKNOWN)
        if op in ("?", "absent", "self", "raw"):
            return {"self": self.config, "raw": self.config.raw}.get(op, expr)
        if op in ("if", "and", "or"):
            test = self.evaluate(args[0])
            if test is UNKNOWN:
                return UNKNOWN
            if op == "if":
                return self.evaluate(args[1 if test else 2])
            return self.evaluate(args[1]) if bool(test) == (op == "and") else test
        if op in ("map", "fold"):
            return self._repeat(expr)
        if op in ("get", "has"):
            return self._access(expr)
        values = [self.evaluate(arg) for arg in args]
        if op == "list":
            return values
        if op == "dict":
            return {key: item for key, item in zip(values[::2], values[1::2], strict=True) if item is not ABSENT}
        for value in values[:2] if op == "put" else values:
            if value is UNKNOWN or (op in _READS_ITEMS and isinstance(value, list) and UNKNOWN in value):
                return UNKNOWN
        if op == "put":
            return _put(*values)
        if op == "config":
            return Config(self.config.schemas, values[0], dict(values[1]))
        if op == "typed":
            return self.config.schemas.class_of_type(values[0])
        return _FUNCTIONS[op](*values)

    def _access(self, expr: Expr) -> Any:
        holder, key = self.evaluate(expr.args[0]), self.evaluate(expr.args[1])
        value = UNKNOWN if holder is UNKNOWN or key is UNKNOWN else _read(holder, key)
        if expr.op == "has":
            return UNKNOWN if value is UNKNOWN else value is not ABSENT
        if value is not ABSENT:
            return value
        if len(expr.args) == 2:
            raise KeyError(key)
        return self.evaluate(expr.args[2])

    def _repeat(self, expr: Expr) -> Any:
        index, body = expr.args[0], expr.args[-1]
        count = self.evaluate(expr.args[1 if expr.op == "map" else 2])
        if count is UNKNOWN:
            return UNKNOWN
        outer = self.variables
        result = [] if expr.op == "map" else self.evaluate(expr.args[3])
        try:
            for position in range(count):
                if expr.op == "map":
                    self.variables = outer | {index: position}
                    result.append(self.evaluate(body))
                else:
                    self.variables = outer | {index: position, expr.args[1]: result}
                    result = self.evaluate(body)
        finally:
            self.variables = outer
        return result

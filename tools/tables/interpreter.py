"""Executes Python statements and expressions on values that depend on the config."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import operations
from expression import ABSENT, UNKNOWN, Expr
from machine import Machine
from source import definition, jumps, only_checks
from values import (
    OPAQUE,
    Instance,
    Native,
    RejectedError,
    Repeat,
    Store,
    UnsupportedError,
    When,
    apply,
    choose,
    is_data,
    is_flat,
    lift,
    segments,
)

MAX_DEPTH = 40
MAX_UNROLLED = 300
# What Python raises when a traced value meets an operation that was written for a real one.
CANNOT_FOLLOW = (UnsupportedError, TypeError, ValueError, AttributeError, LookupError, ArithmeticError, ImportError)
_RETURN_NONE = ast.Return(ast.Constant(None))


class TooLongError(Exception):
    """Tracing took more steps than any sane constructor needs."""


@dataclass
class Frame:
    outer: Frame | dict[str, Any]
    cells: dict[str, Any] = field(default_factory=dict)
    variables: Store = field(default_factory=Store)

    def find(self, name: str) -> Any:
        value = self.variables.get(name, ABSENT)
        if value is not ABSENT:
            return value
        if name in self.cells:
            return self.cells[name]
        if isinstance(self.outer, Frame):
            return self.outer.find(name)
        return self.outer[name] if name in self.outer else getattr(builtins, name)


@dataclass
class Jump:
    kind: type[ast.stmt]
    value: Any = None


def _merge_jumps(test: Expr, yes: Jump | None, no: Jump | None) -> Jump | None:
    if yes and no and yes.kind is no.kind:
        return Jump(yes.kind, choose(test, yes.value, no.value))
    if all(jump is None or jump.kind is ast.Continue for jump in (yes, no)):
        return None
    raise UnsupportedError("a loop that ends early for some configs")


class Interpreter(Machine, ABC):
    """The language. What objects and libraries do is left to a subclass."""

    max_steps = 400_000

    def __init__(self) -> None:
        super().__init__()
        self.gaps: list[str] = []
        self._steps = 0
        self._depth = 0

    @abstractmethod
    def call(self, callee: Any, args: list[Any], keywords: Any) -> Any: ...

    @abstractmethod
    def attribute(self, holder: Any, name: str) -> Any: ...

    @abstractmethod
    def with_attribute(self, holder: Any, name: Any, value: Any) -> Any:
        """Sets an attribute, and returns the holder, or its replacement if it cannot change in place."""

    @abstractmethod
    def subscript(self, holder: Any, key: Any) -> Any: ...

    @abstractmethod
    def inherited(self, instance: Any, after: type, name: str) -> Any: ...

    def run_function(self, function: FunctionType, args: list[Any], keywords: Any) -> Any:
        function = inspect.unwrap(function)
        code = function.__code__
        cells = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
        defaults = {n: p.default for n, p in _signature(function).parameters.items() if p.default is not p.empty}
        tree = definition(code)
        return self._invoke(tree.args, tree.body, Frame(function.__globals__, cells), defaults, args, keywords)

    def _invoke(
        self,
        spec: ast.arguments,
        body: list[ast.stmt],
        frame: Frame,
        defaults: dict[str, Any],
        args: Any,
        keywords: Any,
    ) -> Any:
        positional = [arg.arg for arg in spec.posonlyargs + spec.args]
        if self._depth > MAX_DEPTH or not is_flat(args[: len(positional)]):
            raise UnsupportedError("too deep, or an unknown number of arguments")
        frame.variables.update(zip(positional, args, strict=False))
        by_name = positional[len(args) :] + [arg.arg for arg in spec.kwonlyargs]
        for name in by_name:
            frame.variables[name] = operations.lookup(keywords, name, defaults.get(name, UNKNOWN))
        if spec.vararg:
            frame.variables[spec.vararg.arg] = args[len(positional) :]
        if spec.kwarg:
            frame.variables[spec.kwarg.arg] = operations.without(keywords, by_name)
        frame.cells["<self>"] = args[0] if args else None
        self._depth += 1
        try:
            jump = self._block([*body, _RETURN_NONE], frame)
        finally:
            self._depth -= 1
        return jump.value if jump else None

    def _closure(self, spec: ast.arguments, body: list[ast.stmt], frame: Frame) -> Native:
        pairs = zip(reversed(spec.args), reversed(spec.defaults), strict=False)
        defaults = {arg.arg: self.evaluate(default, frame) for arg, default in pairs}
        return Native(lambda args, keywords: self._invoke(spec, body, Frame(frame), defaults, args, keywords))

    def _block(self, statements: list[ast.stmt], frame: Frame) -> Jump | None:
        for position, statement in enumerate(statements):
            if only_checks(statement):
                continue
            if isinstance(statement, ast.If) and jumps(statement):
                # Each side runs on to the end of the block, so that both end in a jump that can be merged.
                return self._if(statement, statements[position + 1 :], frame)
            try:
                jump = self._statement(statement, frame)
            except CANNOT_FOLLOW as error:
                self.gaps.append(f"{ast.unparse(statement)[:80]}: {error!r}")
                if any(isinstance(part, ast.Return) for part in ast.walk(statement)):
                    return Jump(ast.Return, OPAQUE)
                self._forget_targets(statement, frame)
                continue
            if jump:
                return jump
        return None

    def _if(self, statement: ast.If, rest: list[ast.stmt], frame: Frame) -> Jump | None:
        jump: Jump | None = self.branch(
            self.evaluate(statement.test, frame),
            lambda: self._block(statement.body + rest, frame),
            lambda: self._block(statement.orelse + rest, frame),
            _merge_jumps,
        )
        return jump

    def _forget_targets(self, statement: ast.stmt, frame: Frame) -> None:
        """Whatever a skipped statement might have changed is no longer known."""
        for target in _changed_by(statement):
            try:
                self._assign(target, OPAQUE, frame)
            except CANNOT_FOLLOW:
                continue

    def _statement(self, statement: ast.stmt, frame: Frame) -> Jump | None:
        match statement:
            case ast.Expr(value):
                self.evaluate(value, frame)
            case ast.Assign(targets, value):
                result = self.evaluate(value, frame)
                for target in targets:
                    self._assign(target, result, frame)
            case ast.AnnAssign(target, _, value):
                if value:
                    self._assign(target, self.evaluate(value, frame), frame)
            case ast.AugAssign(target, op, value):
                self._assign(target, self.evaluate(ast.BinOp(target, op, value), frame), frame)
            case ast.Delete(targets):
                for target in targets:
                    self._assign(target, ABSENT, frame)
            case ast.If():
                return self._if(statement, [], frame)
            case ast.For(_, iterable):
                return self._for(statement, segments(self.evaluate(iterable, frame)), frame)
            case ast.With(_, body) | ast.Try(body):
                return self._block(body, frame)
            case ast.Return(value):
                return Jump(ast.Return, value and self.evaluate(value, frame))
            case ast.Continue() | ast.Break():
                return Jump(type(statement))
            case ast.Raise():
                raise RejectedError
            case ast.FunctionDef(name, spec, body):
                self.write(frame.variables, name, self._closure(spec, body, frame))
            case ast.ImportFrom(module, names, level):
                source = importlib.import_module("." * level + (module or ""), frame.find("__package__"))
                for alias in names:
                    self.write(frame.variables, alias.asname or alias.name, getattr(source, alias.name))
            case _:
                raise UnsupportedError(type(statement).__name__)
        return None

    def _for(self, loop: ast.For, items: list[Any], frame: Frame) -> Jump | None:
        def run_to_end(part: list[Any]) -> None:
            if self._for(loop, part, frame):
                raise UnsupportedError("a loop of unknown length that ends early")

        if len(items) > MAX_UNROLLED:
            raise UnsupportedError("a long loop")
        for item in items:
            if isinstance(item, Repeat):
                self.loop(item.index, item.count, functools.partial(run_to_end, item.items))
            elif isinstance(item, When):
                self.branch(item.test, functools.partial(run_to_end, item.yes), functools.partial(run_to_end, item.no))
            else:
                self._assign(loop.target, item, frame)
                jump = self._block(loop.body, frame)
                if jump and jump.kind is ast.Return:
                    return jump
                if jump and jump.kind is ast.Break:
                    if not is_flat(items) or isinstance(item, Expr):
                        raise UnsupportedError("break in a loop of unknown length")
                    break
        return None

    def _assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                self.write(frame.variables, name, value)
            case ast.Tuple(parts) | ast.List(parts):
                for position, part in enumerate(parts):
                    self._assign(part, self.subscript(value, position), frame)
            case ast.Attribute(owner, name):
                self._update(owner, lambda holder: self.with_attribute(holder, name, value), frame)
            case ast.Subscript(owner, index):
                key = self.evaluate(index, frame)
                self._update(owner, lambda holder: operations.with_item(self, holder, key, value), frame)
            case _:
                raise UnsupportedError(type(target).__name__)

    def _update(self, place: ast.expr, change: Callable[[Any], Any], frame: Frame) -> None:
        """Stands in for a change in place, by assigning the changed copy to where the original came from."""
        old = self.evaluate(place, frame)
        new = self.split(old, change)
        if new is not old and isinstance(place, ast.Name | ast.Attribute | ast.Subscript):
            self._assign(place, new, frame)

    def evaluate(self, expression: ast.expr, frame: Frame) -> Any:
        self._steps += 1
        if self._steps > self.max_steps:
            raise TooLongError
        try:
            return self.narrow(self._expression(expression, frame))
        except CANNOT_FOLLOW as error:
            self.gaps.append(f"{ast.unparse(expression)[:80]}: {error!r}")
            return OPAQUE

    def _expression(self, expression: ast.expr, frame: Frame) -> Any:
        def value_of(part: ast.expr | None) -> Any:
            return None if part is None else self.evaluate(part, frame)

        match expression:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return frame.find(name)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return self.inherited(frame.find("<self>"), frame.find("__class__"), name)
            case ast.Attribute(owner, name):
                return self.attribute(value_of(owner), name)
            case ast.Call():
                return self._call(expression, frame)
            case ast.Subscript(owner, index):
                return self.subscript(value_of(owner), value_of(index))
            case ast.Slice(start, stop, step):
                return slice(value_of(start), value_of(stop), value_of(step))
            case ast.BinOp(left, op, right):
                return operations.binary(op, value_of(left), value_of(right))
            case ast.UnaryOp(ast.Not(), operand):
                return apply("not", self.truth(value_of(operand)))
            case ast.UnaryOp(ast.USub(), operand):
                return operations.binary(ast.Sub(), 0, value_of(operand))
            case ast.BoolOp(op, parts):
                return self._short_circuit(isinstance(op, ast.And), parts, frame)
            case ast.Compare(first, ops, others):
                sides = [value_of(part) for part in (first, *others)]
                tests = [operations.compare(self, op, *sides[at : at + 2]) for at, op in enumerate(ops)]
                return functools.reduce(lambda a, b: apply("and", a, b), tests)
            case ast.IfExp(test, yes, no):
                return self.branch(value_of(test), lambda: value_of(yes), lambda: value_of(no))
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self._items(parts, frame)
            case ast.Dict(keys, parts):
                return self._mapping(
                    [(key and [value_of(key)], part) for key, part in zip(keys, parts, strict=True)], frame
                )
            case ast.ListComp(item, clauses) | ast.GeneratorExp(item, clauses):
                return self._comprehension(item, clauses, Frame(frame))
            case ast.SetComp(item, clauses):
                return apply("unique", self._comprehension(item, clauses, Frame(frame)))
            case ast.DictComp(key, item, clauses):
                return operations.to_dict(self._comprehension(ast.Tuple([key, item]), clauses, Frame(frame)))
            case ast.JoinedStr(parts):
                return functools.reduce(lambda a, b: apply("+", a, b), map(value_of, parts), "")
            case ast.FormattedValue(part, -1, None):
                return self.call(str, [value_of(part)], {})
            case ast.Lambda(spec, body):
                return self._closure(spec, [ast.Return(body)], frame)
            case ast.NamedExpr(target, part):
                self._assign(target, value_of(part), frame)
                return value_of(target)
        raise UnsupportedError(type(expression).__name__)

    def _short_circuit(self, is_and: bool, parts: list[ast.expr], frame: Frame) -> Any:
        first = self.evaluate(parts[0], frame)
        if len(parts) == 1:
            return first

        def merge(test: Expr, yes: Any, no: Any) -> Any:
            rest = no if yes is first else yes
            return apply("and" if is_and else "or", first, rest) if is_data([first, rest]) else choose(test, yes, no)

        sides: list[Callable[[], Any]] = [lambda: self._short_circuit(is_and, parts[1:], frame), lambda: first]
        return self.branch(first, sides[not is_and], sides[is_and], merge)

    def _items(self, parts: list[ast.expr], frame: Frame) -> list[Any]:
        items = []
        for part in parts:
            starred = isinstance(part, ast.Starred)
            value = self.evaluate(part.value if isinstance(part, ast.Starred) else part, frame)
            items += segments(value) if starred else [value]
        return items

    def _mapping(self, entries: list[tuple[Any, ast.expr]], frame: Frame) -> Any:
        """Each entry has its key in a list, or None for `**`."""
        result: Any = {}
        for key, part in entries:
            value = self.evaluate(part, frame)
            result = operations.with_item(self, result, key[0], value) if key else operations.merged(result, value)
        return result

    def _call(self, call: ast.Call, frame: Frame) -> Any:
        args = self._items(call.args, frame)
        keywords = self._mapping([(word.arg and [word.arg], word.value) for word in call.keywords], frame)
        match call.func:
            case ast.Name("setattr"):
                self._update(call.args[0], lambda holder: self.with_attribute(holder, *args[1:]), frame)
                return None
            case ast.Attribute(owner, name) if name in operations.MUTATORS:
                holder = self.evaluate(owner, frame)
                if not isinstance(holder, Instance):
                    self._update(owner, lambda old: operations.mutated(self, old, name, args, keywords), frame)
                    return operations.mutator_result(self, holder, name, args)
        return self.call(self.evaluate(call.func, frame), args, keywords)

    def _comprehension(self, result: ast.expr, clauses: list[ast.comprehension], frame: Frame) -> list[Any]:
        if not clauses:
            return [self.evaluate(result, frame)]
        clause = clauses[0]

        def expand(items: list[Any]) -> Iterator[Any]:
            for item in items:
                if isinstance(item, Repeat):
                    yield Repeat(item.index, item.count, list(expand(item.items)))
                elif isinstance(item, When):
                    yield When(item.test, list(expand(item.yes)), list(expand(item.no)))
                else:
                    self._assign(clause.target, item, frame)
                    keep = self.truth(self._short_circuit(True, clause.ifs, frame)) if clause.ifs else True
                    inner = self._comprehension(result, clauses[1:], frame) if keep else []
                    yield from [When(lift(keep), inner, [])] if isinstance(keep, Expr) else inner

        return list(expand(segments(self.evaluate(clause.iter, frame))))


@functools.cache
def _signature(function: FunctionType) -> inspect.Signature:
    return inspect.signature(function)


def _changed_by(statement: ast.stmt) -> Iterator[ast.expr]:
    for part in ast.walk(statement):
        if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Store):
            yield part
        elif (
            isinstance(part, ast.Subscript)
            and isinstance(part.ctx, ast.Store)
            or isinstance(part, ast.Attribute)
            and part.attr in operations.MUTATORS
        ):
            yield part.value

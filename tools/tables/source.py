"""Finds the syntax tree of a function without parsing its whole file."""

from __future__ import annotations

import ast
import functools
import linecache
from types import CodeType

from values import UnsupportedError


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


@functools.cache
def _parse(path: str, first: int, last: int) -> ast.FunctionDef:
    lines = linecache.getlines(path)
    if not lines:
        raise UnsupportedError(f"no source for {path}")
    depth = _indent(lines[first - 1])
    while last < len(lines) and (not lines[last].strip() or _indent(lines[last]) > depth):
        last += 1
    text = "".join(lines[first - 1 : last])
    try:
        tree = ast.parse("if 1:\n" + text if depth else text).body[0]
    except SyntaxError as error:
        raise UnsupportedError(f"cannot parse {path}:{first}") from error
    tree = tree.body[0] if isinstance(tree, ast.If) else tree
    if not isinstance(tree, ast.FunctionDef):
        raise UnsupportedError(f"no function at {path}:{first}")
    return tree


def definition(code: CodeType) -> ast.FunctionDef:
    return _parse(code.co_filename, code.co_firstlineno, max(line or 0 for _, _, line in code.co_lines()))


@functools.cache
def jumps(statement: ast.stmt) -> bool:
    """Whether control can leave the statement other than by its end or an exception."""
    return any(isinstance(part, ast.Return | ast.Continue | ast.Break) for part in ast.walk(statement))


@functools.cache
def only_checks(statement: ast.stmt) -> bool:
    """Whether the statement does nothing but raise or log, and so can be skipped."""
    if isinstance(statement, ast.If | ast.For):
        return all(isinstance(part, ast.Raise) or only_checks(part) for part in statement.body + statement.orelse)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return ast.unparse(statement.value.func).startswith(("logger.", "warnings.", "nn.init.", "init."))
    return isinstance(statement, ast.Assert | ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )

"""Writes expressions, lines and schemas as the table's text. docs/development/architectures.md describes the format."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import re

from evaluate import OPERATORS, Schema
from expression import BINDERS, RAW, SELF, Expr
from layout import Line

# A longer expression gets a record of its own, so that the table holds it once.
LONGEST_INLINE = 90
_RESERVED = {"self", "raw", "absent", "true", "false", "null"}
Levels = dict[Expr, int]


def row(*cells: str) -> str:
    return "\t".join(cells).rstrip("\t")


class Encoder:
    def __init__(self) -> None:
        self.shared: dict[str, list[str]] = {}  # Records named by their content.
        self._done: dict[tuple[Expr, frozenset[tuple[Expr, int]]], str] = {}

    def share(self, rows: list[str]) -> str:
        name = "#" + hashlib.sha256("\n".join(rows).encode()).hexdigest()[:10]
        self.shared[name] = rows
        return name

    def expression(self, expr: Expr, levels: Levels) -> str:
        levels = {index: level for index, level in levels.items() if index in expr.free}
        key = (expr, frozenset(levels.items()))
        if key not in self._done:
            text = self._spell(expr, levels)
            self._done[key] = self.share([text]) if len(text) > LONGEST_INLINE else text
        return self._done[key]

    def _spell(self, expr: Expr, levels: Levels) -> str:
        if expr.op == "const":
            text = json.dumps(expr.value)
            return "?" if "\\" in text or (isinstance(expr.value, int) and abs(expr.value) >= 2**63) else text
        if expr.op == "var":
            return f"${levels[expr]}" if expr in levels else "?"
        if expr.op in ("?", "absent", "self", "raw"):
            return expr.op
        if path := _field_path(expr):
            return path
        if expr.op not in OPERATORS:
            return "?"
        first_unused = max(levels.values(), default=-1) + 1
        levels = levels | {index: first_unused + at for at, index in enumerate(expr.args[: BINDERS.get(expr.op, 0)])}
        args = [self.expression(arg, levels) for arg in expr.args]
        return f"[{' '.join(args)}]" if expr.op == "list" else f"({' '.join([expr.op, *args])})"

    def schema(self, schema: Schema) -> dict[str, str]:
        """A row for each field and alias, by name."""
        rows = {alias: row("alias", alias, name) for alias, name in schema.aliases.items()}
        for name, formula in schema.fields.items():
            if formula.op == "get" and formula.args[0] is RAW and formula.args[1].value == name and formula.args[2:]:
                rows[name] = row("default", name, self.expression(formula.args[2], {}))
            else:
                rows[name] = row("field", name, self.expression(formula, {}))
        return rows

    def lines(self, lines: list[Line], base_prefix: str) -> list[str]:
        """Rows that use shared parts. A part's names are relative, so that heads and versions can share it."""
        rows = []
        for _, run in itertools.groupby(lines, lambda line: _group_of(line, base_prefix)):
            group = list(run)
            prefixes = _common_prefixes([named for line in group for named in (line, *line.parts)])
            part: list[str] = []
            current = ""
            for line in group:
                within, levels = self._within(line, {})
                if within != current:
                    part.append(row("within", current := within))
                part.append(row(line.kind, *self._name_and_shape(line, prefixes, levels), line.auto_class))
                for piece in line.parts:
                    steps, inner = self._within(piece, levels)
                    part.append(row("piece", *self._name_and_shape(piece, prefixes, inner), steps))
            rows.append(row("use", self.share(part), _join(prefixes)))
        return rows

    def _within(self, line: Line, outer: Levels) -> tuple[str, Levels]:
        """The cells for a line's loops and conditions and for its holes, and the variables that the loops bind."""
        levels, steps = dict(outer), []
        for step in line.scope:
            steps.append(f"({'for' if step.index else 'when'} {self.expression(step.value, levels)})")
            if step.index:
                levels[step.index] = len(levels)
        return row(" ".join(steps), " ".join(self.expression(hole, levels) for hole in line.holes)), levels

    def _name_and_shape(self, line: Line, prefixes: list[str], levels: Levels) -> tuple[str, str]:
        names = [_slot(line, slot).removeprefix(prefix) for slot, prefix in enumerate(prefixes)]
        return _join(names), "" if line.kind == "opaque" else self.expression(line.shape, levels)


def _field_path(expr: Expr) -> str | None:
    """`a.b` is short for (get (get self "a") "b")."""
    name = expr.args[1].value if expr.op == "get" and len(expr.args) == 2 else None
    if not isinstance(name, str) or not name.isidentifier() or name in _RESERVED:
        return None
    if expr.args[0] is SELF:
        return name
    outer = _field_path(expr.args[0])
    return outer and f"{outer}.{name}"


def _group_of(line: Line, base_prefix: str) -> tuple[bool, str]:
    stem = line.name.partition("{")[0] if line.holes else ""
    return not stem and line.name.startswith(base_prefix + "."), stem


def _slot(line: Line, slot: int) -> str:
    return line.spellings[min(slot, len(line.spellings) - 1)]


def _common_prefixes(lines: list[Line]) -> list[str]:
    slots = range(max(len(line.spellings) for line in lines))
    common = [os.path.commonprefix([_slot(line, slot).partition("{")[0] for line in lines]) for slot in slots]
    return [re.sub(r"[^.]*$", "", prefix) for prefix in common]


def _join(spellings: list[str]) -> str:
    return spellings[0] if len(set(spellings)) == 1 else "|".join(spellings)

"""Runs both sides of a branch that depends on the config, and one round of a loop that does, and merges the effects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from expression import ABSENT, ONE, TRUE, UNKNOWN, Expr, is_present, known_truth, make, substitute, variable
from values import (
    OPAQUE,
    Choice,
    Container,
    RejectedError,
    Repeat,
    Store,
    choose,
    clock,
    is_data,
    lift,
    lower,
)

Slot = tuple[int, str]
Writes = dict[Slot, tuple[Store, Any]]


class Machine:
    def __init__(self) -> None:
        self._journal: list[tuple[Store, str, Any]] = []
        self._facts: dict[Expr, bool] = {}

    def write(self, store: Store, name: str, value: Any) -> None:
        self._journal.append((store, name, store.get(name, ABSENT)))
        store[name] = value

    def truth(self, value: Any) -> bool | Expr:
        if isinstance(value, Choice):
            value = make("if", value.test, lift(self.truth(value.yes)), lift(self.truth(value.no)))
        elif value is OPAQUE:
            return UNKNOWN
        elif isinstance(value, list) and is_data(value):
            value = lift(value)
        if not isinstance(value, Expr):
            return bool(value)
        if value.op == "not":
            inner = self.truth(value.args[0])
            return value if isinstance(inner, Expr) else not inner
        known = self._facts.get(value, known_truth(value))
        return value if known is None else known

    def narrow(self, value: Any) -> Any:
        """Drops the alternatives that the enclosing branches rule out."""
        while True:
            if isinstance(value, Choice) and value.test in self._facts:
                value = value.yes if self._facts[value.test] else value.no
            elif isinstance(value, Expr) and value.op == "if" and value.args[0] in self._facts:
                value = lower(value.args[1 if self._facts[value.args[0]] else 2])
            else:
                return value

    def branch(
        self,
        condition: Any,
        yes: Callable[[], Any],
        no: Callable[[], Any],
        merge: Callable[[Expr, Any, Any], Any] = choose,
    ) -> Any:
        test = self.truth(condition)
        if not isinstance(test, Expr):
            return yes() if test else no()
        if test.op == "not":
            return self.branch(test.args[0], no, yes, merge)
        outcomes = []
        for holds, side in ((True, yes), (False, no)):
            facts = self._facts
            self._facts = facts | _consequences(test, holds)
            try:
                outcomes.append(self._isolated(side))
            except RejectedError:
                continue
            finally:
                self._facts = facts
        if not outcomes:
            raise RejectedError
        (yes_result, yes_writes), (no_result, no_writes) = outcomes[0], outcomes[-1]
        for slot, (store, _) in (yes_writes | no_writes).items():
            unchanged = (store, store.get(slot[1], ABSENT))
            self.write(
                store, slot[1], choose(test, yes_writes.get(slot, unchanged)[1], no_writes.get(slot, unchanged)[1])
            )
        return merge(test, yes_result, no_result)

    def split(self, value: Any, use: Callable[[Any], Any]) -> Any:
        """Applies `use` to each alternative of a value."""
        if not isinstance(value, Choice):
            return use(value)
        return self.branch(value.test, lambda: self.split(value.yes, use), lambda: self.split(value.no, use))

    def loop(self, index: Expr, count: Expr, body: Callable[[], Any]) -> None:
        _, writes = self._isolated(body)
        carried = {
            slot: store
            for slot, (store, value) in writes.items()
            if store.get(slot[1], ABSENT) is not ABSENT and is_data(store[slot[1]]) and is_data(value)
        }
        after: dict[Slot, Expr] = {}
        if carried:
            during, after = self._solve_carried(index, count, body, carried)
            _, writes = self._isolated(lambda: self._run_with(carried, during, body))
        for slot, (store, value) in writes.items():
            before = store.get(slot[1], ABSENT)
            self.write(store, slot[1], after[slot] if slot in after else _repeated(before, value, index, count))

    def _solve_carried(
        self, index: Expr, count: Expr, body: Callable[[], Any], carried: dict[Slot, Store]
    ) -> tuple[dict[Slot, Expr], dict[Slot, Expr]]:
        """Closed forms for the variables that one round hands to the next: in round `index`, and after the last."""
        previous = {slot: variable() for slot in carried}
        _, writes = self._isolated(lambda: self._run_with(carried, previous, body))
        steps = {slot: lift(writes[slot][1]) for slot in carried}
        during: dict[Slot, Expr] = {}
        after: dict[Slot, Expr] = {}
        for _ in carried:
            for slot, store in carried.items():
                waiting = {previous[other] for other in carried if other != slot and other not in during}
                if slot in during or steps[slot].free & waiting:
                    continue
                earlier = variable()
                step = substitute(steps[slot], {previous[other]: form for other, form in during.items()})
                step = substitute(step, {index: earlier})
                for forms, rounds in ((during, index), (after, count)):
                    forms[slot] = make("fold", earlier, previous[slot], rounds, lift(store[slot[1]]), step)
        unsolved = dict.fromkeys(carried, UNKNOWN)
        return unsolved | during, unsolved | after

    def _run_with(self, stores: dict[Slot, Store], values: dict[Slot, Expr], body: Callable[[], Any]) -> None:
        for slot, store in stores.items():
            self.write(store, slot[1], values[slot])
        body()

    def _isolated(self, run: Callable[[], Any]) -> tuple[Any, Writes]:
        """Runs code, then takes back and returns what it wrote to stores that are older than the run."""
        start, mark = next(clock), len(self._journal)
        writes: Writes = {}
        try:
            return run(), writes
        finally:
            entries = [entry for entry in self._journal[mark:] if entry[0].born < start]
            del self._journal[mark:]
            writes.update({(store.born, name): (store, store[name]) for store, name, _ in entries})
            for store, name, old in reversed(entries):
                store[name] = old


def _consequences(test: Expr, holds: bool) -> dict[Expr, bool]:
    if test is UNKNOWN:
        return {}
    facts = {test: holds}
    if test.op == "not":
        facts |= _consequences(test.args[0], not holds)
    elif test.op == ("and" if holds else "or"):
        for part in test.args:
            facts |= _consequences(part, holds)
    return facts


def _repeated(before: Any, after: Any, index: Expr, count: Expr) -> Any:
    """What a variable holds after a loop, given its value before and after one round."""
    if isinstance(after, Container) and isinstance(before, Container):
        if after.grew_at_front and not before.items:
            return Container([Repeat(index, count, after.items, is_reversed=True)])
        items = _repeated(before.items, after.items, index, count)
        return OPAQUE if items is OPAQUE else Container(items)
    if isinstance(after, list) and isinstance(before, list):
        extends = len(before) <= len(after) and all(a is b for a, b in zip(before, after, strict=False))
        return [*before, Repeat(index, count, after[len(before) :])] if extends else OPAQUE
    if after is before:
        return after
    if before is ABSENT and is_data(after) and is_present(lift(after)) is TRUE:
        return lower(substitute(lift(after), {index: make("-", count, ONE)}))
    return UNKNOWN if is_data(after) else OPAQUE

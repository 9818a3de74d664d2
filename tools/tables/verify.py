"""Compares lines with real models, and weakens every claim that a model contradicts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from evaluate import Config, EvaluationError, Evaluator
from expression import UNKNOWN, make
from layout import Line
from reference import Sample, Shapes
from torch import nn


@dataclass
class Prediction:
    tensors: dict[str, tuple[Line, Any, bool]] = field(default_factory=dict)  # Line, shape, and whether it is sure.
    modules: dict[str, Line] = field(default_factory=dict)  # Anything of or below these names is accepted.

    def covering(self, name: str) -> Line | None:
        ends = [dot.start() for dot in re.finditer(r"\.|$", name)]
        return next((self.modules[name[:end]] for end in ends if name[:end] in self.modules), None)


class Verifier:
    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.corrections: list[str] = []
        self.unforeseen: set[str] = set()  # Names that no line explains, with * for each index.

    def predict(self, config: Config, on_disk: bool) -> Prediction:
        prediction, evaluator = Prediction(), Evaluator(config)
        name_of: Callable[[Line], str] = (lambda line: line.spellings[0]) if on_disk else (lambda line: line.name)

        def add(line: Line, certain: bool) -> None:
            for holes, sure in _instances(line, evaluator, certain=certain):
                if on_disk and line.parts:
                    for part in line.parts:
                        add(part, sure and line.kind == "tensor")
                elif line.kind in ("opaque", "delegate"):
                    prediction.modules[name_of(line).format(*holes)] = line
                else:
                    prediction.tensors[name_of(line).format(*holes)] = (line, self._shape(line, evaluator), sure)

        for line in self.lines:
            try:
                add(line, True)
            except EvaluationError as error:
                self._note(line.name, f"cannot be listed ({error})")
                self._give_up(line)
                add(line, True)
        return prediction

    def _shape(self, line: Line, evaluator: Evaluator) -> Any:
        try:
            return evaluator.evaluate(line.shape)
        except EvaluationError as error:
            self._note(line.name, f"has no shape ({error})")
            line.shape = UNKNOWN
            return UNKNOWN

    def check(self, config: Config, real: Shapes, on_disk: bool = False) -> None:
        prediction = self.predict(config, on_disk)
        for name, (line, shape, certain) in prediction.tensors.items():
            if name not in real:
                if certain and line.kind == "tensor":
                    self._note(name, "does not exist")
                    self._make_optional(line)
            elif shape is not UNKNOWN:
                self._check_shape(name, line, shape, real[name])
        for name in real:
            if name not in prediction.tensors and not prediction.covering(name):
                self._note(name, "was not foreseen")
                pattern = re.sub(r"(?<![A-Za-z\d])\d+(?![A-Za-z\d])", "*", name)
                self.unforeseen.add(pattern)

    def _make_optional(self, line: Line) -> None:
        for whole in self.lines:
            if whole is line or line in whole.parts:
                whole.kind = line.kind = "optional"

    def _check_shape(self, name: str, line: Line, shape: Any, real: list[int]) -> None:
        same_rank = isinstance(shape, list) and len(shape) == len(real)
        wrong = [at for at, size in enumerate(shape) if size is not UNKNOWN and size != real[at]] if same_rank else []
        if same_rank and not wrong:
            return
        self._note(name, f"is {real}, not {shape}")
        if wrong and line.shape.op == "list":
            line.shape = make("list", *(UNKNOWN if at in wrong else size for at, size in enumerate(line.shape.args)))
        else:
            line.shape = UNKNOWN

    def _give_up(self, line: Line) -> None:
        line.kind, line.holes, line.scope, line.shape, line.parts = "opaque", (), (), UNKNOWN, []
        line.name, *line.spellings = [re.sub(r"\.?[^.]*\{.*", "", name) for name in (line.name, *line.spellings)]

    def drop_idle_lines(self, config: Config, sample: Sample) -> None:
        """Removes opaque lines that stand for a number or a function, where no tensor can be."""
        idle = set()
        for name, line in self.predict(config, on_disk=False).modules.items():
            value = sample.model
            for segment in name.split("."):
                value = getattr(value, segment, None)
            if line.kind == "opaque" and value is not None and not isinstance(value, nn.Module | nn.Parameter):
                idle.add(line)
        self.lines[:] = [line for line in self.lines if line not in idle or line.name in sample.shapes]

    def _note(self, name: str, text: str) -> None:
        self.corrections.append(f"{name} {text}")


def _instances(
    line: Line, evaluator: Evaluator, depth: int = 0, certain: bool = True
) -> Iterator[tuple[list[Any], bool]]:
    """The values of the holes, and whether the tensor surely exists, with the loop variables set in `evaluator`."""
    if depth == len(line.scope):
        holes = [evaluator.evaluate(hole) for hole in line.holes]
        if UNKNOWN in holes:
            raise EvaluationError("unknown name")
        yield holes, certain
        return
    step = line.scope[depth]
    value = evaluator.evaluate(step.value)
    if step.index is None:
        if value:
            yield from _instances(line, evaluator, depth + 1, certain and value is not UNKNOWN)
        return
    if not isinstance(value, int):
        raise EvaluationError("unknown count")
    for position in range(value):
        evaluator.variables[step.index] = position
        yield from _instances(line, evaluator, depth + 1, certain)

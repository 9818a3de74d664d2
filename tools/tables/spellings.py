"""Gives each line the names under which loaders accept it, and the pieces that a fused tensor is saved as."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import transformers
from expression import UNKNOWN, Expr, const, make, variable
from layout import HOLE, Line, Step
from reference import IS_VERSION_5, saved_name_in_version_4

# Holes become numbers that no model has, so that the loader's own regular expressions can rename a template.
_FIRST_STAND_IN = 70700
_LEAF = ".leaf"
Rename = Callable[[str], str]


def with_numbers(template: str) -> str:
    return HOLE.sub(lambda hole: str(_FIRST_STAND_IN + int(hole[1])), template)


def _with_holes(name: str) -> str:
    return re.sub(r"707\d\d", lambda number: f"{{{int(number[0]) - _FIRST_STAND_IN}}}", name)


def spell(lines: list[Line], model: Any) -> None:
    """The first spelling is what save_pretrained writes, and the last is the name in memory."""
    if IS_VERSION_5:
        renames, converters = _transforms(model)
        renames += _undoubled(lines, renames[0], model)
    else:
        renames, converters = [lambda name: saved_name_in_version_4(model, name)], []
    for line in lines:
        line.spellings = _spellings(line.name, renames, line.kind in ("opaque", "delegate"))
    groups: dict[tuple[Any, ...], list[tuple[int, Line]]] = defaultdict(list)
    for line in lines:
        for converter in converters if line.kind in ("tensor", "optional", "shared") else ():
            target, source = converter.rename_source_key(with_numbers(line.name))
            if source is not None:
                groups[converter, target, line.scope].append((converter.source_patterns.index(source), line))
                break
    for (converter, target, _), members in groups.items():
        _convert(converter, target, [line for _, line in sorted(members, key=lambda member: member[0])], renames)


def _spellings(template: str, renames: list[Rename], is_module: bool = False) -> list[str]:
    leaf = _LEAF if is_module else ""
    names = [_with_holes(rename(with_numbers(template) + leaf)).removesuffix(leaf) for rename in renames]
    return [*names, template] if set(names) != {template} else [template]


def _transforms(model: Any) -> tuple[list[Rename], list[Any]]:
    loading = transformers.core_model_loading
    forward = transformers.conversion_mapping.get_model_conversion_mapping(model, add_legacy=False)
    reverse = [transform.reverse_transform() for transform in reversed(forward)]
    renamings = [transform for transform in reverse if isinstance(transform, loading.WeightRenaming)]
    prefixes = [transform for transform in renamings if isinstance(transform, loading.PrefixChange)]
    # A prefix that was dropped on loading is put back on saving only if the original had it.
    choices = [[transform for transform in renamings if transform not in prefixes]]
    choices += [renamings, prefixes] if prefixes else []
    renames: list[Rename] = [
        lambda name, chosen=chosen: str(loading.rename_source_key(name, chosen, [])[0])  # type: ignore[misc]
        for chosen in choices
    ]
    return renames, [transform for transform in reverse if isinstance(transform, loading.WeightConverter)]


def _undoubled(lines: list[Line], saved: Rename, model: Any) -> list[Rename]:
    """Two renames that overlap can double a segment on saving, which older checkpoints have once."""

    def once(name: str) -> str:
        return saved(name).replace(".model.model.", ".model.")

    names = [with_numbers(line.name) for line in lines]
    changed = [name for name in names if once(name) != saved(name)]
    forward = transformers.conversion_mapping.get_model_conversion_mapping(model, add_legacy=False)
    load = transformers.core_model_loading.rename_source_key
    return [once] if changed and all(load(once(name), forward, [])[0] == name for name in changed) else []


def _convert(converter: Any, target: str, members: list[Line], renames: list[Rename]) -> None:
    patterns = converter.target_patterns
    shape, count = _converted_shape(converter, [line.shape for line in members])
    names = [_with_holes(target.replace(patterns[0], pattern, 1)) for pattern in patterns]
    for line in members:
        if names == [line.name]:
            line.shape = shape
            continue
        for name in names:
            piece = Line(line.kind, name, line.holes, (), shape)
            if "*" in name:
                index = variable()
                piece.name = name.replace("*", f"{{{len(line.holes)}}}")
                piece.holes, piece.scope = (*line.holes, index), (Step(count, index),)
            piece.spellings = _spellings(piece.name, renames)
            line.parts.append(piece)
        if line.name in names or count is UNKNOWN:
            line.kind, line.shape = "optional", UNKNOWN


def _converted_shape(converter: Any, shapes: list[Expr]) -> tuple[Expr, Expr]:
    """The shape of each piece, and how many pieces a `*` stands for."""
    count = UNKNOWN if "*" in converter.target_patterns[0] else const(1)
    if any(shape.op != "list" for shape in shapes):
        return UNKNOWN, count
    axes = list(shapes[0].args)
    for operation in converter.operations:
        match type(operation).__name__:
            case "Chunk":
                axes[operation.dim] = make("//", axes[operation.dim], const(len(converter.target_patterns)))
            case "Concatenate":
                for other in shapes[1:]:
                    axes[operation.dim] = make("+", axes[operation.dim], other.args[operation.dim])
            case "SplitModulelist":
                count = axes.pop(operation.dim)
            case "Transpose":
                # With `check_dims` the loader takes either orientation.
                swapped = [UNKNOWN] * 2 if operation.check_dims else [axes[operation.dim1], axes[operation.dim0]]
                axes[operation.dim0], axes[operation.dim1] = swapped
            case "PermuteForRope" | "Interleave":
                pass
            case _:
                return UNKNOWN, count
    return make("list", *axes), count

"""Finds the special token ids of a config that a model's own code never computes with."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from reference import IS_VERSION_5

# Under each id, the names that it goes by, and the classes whose use of it does not reach `generate`.
IDS = {
    "pad_token_id": (
        {"pad_token_id", "padding_idx", "pad_index"},
        re.compile(r".*(WordEmbedding|For\w*Classification|ForMultipleChoice)"),
    ),
    "eos_token_id": ({"eos_token_id", "eos_index"}, re.compile("")),
}


def _name_of(node: ast.AST) -> object:
    """A string counts too, since getattr takes one."""
    return getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "value", None)


def _builds_token_table(node: ast.AST) -> bool:
    """There the pad id only keeps a gradient from one row."""
    return (
        isinstance(node, ast.Call)
        and str(_name_of(node.func)).endswith("Embedding")
        and "vocab_size" in ast.unparse(node)
    )


def _spares_loaded_weights(node: ast.AST) -> bool:
    """Version 5 initialises loaded modules too, and an unguarded function then zeroes the trained row of the pad id."""
    is_initialiser = isinstance(node, ast.FunctionDef) and node.name == "_init_weights"
    return is_initialiser and (not IS_VERSION_5 or "_is_hf_initialized" in ast.unparse(node))


def _uses(node: ast.AST, names: set[str], harmless: re.Pattern[str]) -> Iterator[ast.AST]:
    if (isinstance(node, ast.ClassDef) and harmless.fullmatch(node.name)) or _spares_loaded_weights(node):
        return
    is_alias = isinstance(node, ast.Assign) and all(_name_of(target) in names for target in node.targets)
    if is_alias or _builds_token_table(node):
        return
    if isinstance(node, ast.Attribute | ast.Name | ast.Constant) and _name_of(node) in names:
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _uses(child, names, harmless)


def ignored_ids(source: str) -> list[str]:
    tree = ast.parse(source)
    return [key for key, (names, harmless) in IDS.items() if source and not any(_uses(tree, names, harmless))]

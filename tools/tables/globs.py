"""Turns names, and the regular expressions of transformers, into the simple patterns that the tables hold."""

import re


def pattern_of(name: str) -> str:
    """A tensor's name with # for each index."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "#", name)


def globs(pattern: str) -> list[str]:
    """Patterns of `*` and `?` that together match at least what the regular expression finds."""
    if group := re.search(r"\((?:\?:)?([^()]*)\)([?*+]?)", pattern):
        options = ["*"] if group[1].startswith("?") else group[1].split("|") + [""] * (group[2] in ("?", "*"))
        return [
            glob for option in options for glob in globs(pattern[: group.start()] + option + pattern[group.end() :])
        ]
    if "|" in pattern:
        return [glob for option in pattern.split("|") for glob in globs(option)]
    text = ""
    for atom, repeat in re.findall(r"(\[[^\]]*\]|\\.|.)([*+?]\??|\{[^}]*\})?", pattern.lstrip("^").rstrip("$")):
        is_class = atom in (".", r"\d", r"\w") or atom.startswith("[")
        text += "*" if repeat else "?" if is_class else atom[-1]
    return [re.sub(r"\*+", "*", "*" * (pattern[:1] != "^") + text + "*" * (pattern[-1:] != "$"))]

"""Turns the program's JSON into dataclasses, by their annotations."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
fields_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def decode_value(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin is types.UnionType:
        return decode_value(arguments[0], value)
    if origin is tuple:
        return tuple(decode_value(arguments[0], item) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return decode(kind, value)
    return value


def decode(kind: type[Result], members: dict[str, Any]) -> Result:
    """Members that the class does not know are left out, as a later program may add some."""
    fields = fields_of(kind)
    return kind(**{name: decode_value(fields[name], value) for name, value in members.items() if name in fields})

"""What `inspect`, `diff`, `explain` and `undo` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    file: str
    alias_of: str | None


@dataclass(frozen=True)
class WeightFile:
    name: str
    format: str
    bytes: int
    metadata: Mapping[str, str] | None
    problems: tuple[str, ...]
    keys: Mapping[str, object] | None = None
    """Of a GGUF file."""


@dataclass(frozen=True)
class WeightSet:
    name: str
    layout: str
    read_by: tuple[str, ...]
    files: tuple[WeightFile, ...]
    tensors: tuple[Tensor, ...] = field(repr=False)


@dataclass(frozen=True)
class Contents:
    path: str
    sets: tuple[WeightSet, ...]
    training_state: tuple[str, ...]
    not_read: Mapping[str, str]


@dataclass(frozen=True)
class StopToken:
    id: int
    text: str


@dataclass(frozen=True)
class Conversation:
    name: str
    variables: Mapping[str, object]
    outcome: Literal["renders", "refuses", "raises", "unknown"]
    prompt: str | None
    special_tokens: tuple[str, ...]
    error: str | None


@dataclass(frozen=True)
class Chat:
    path: str
    file: str
    name: str
    tokens: Mapping[str, str]
    stop_tokens: tuple[StopToken, ...]
    conversations: tuple[Conversation, ...]


@dataclass(frozen=True)
class Inspection:
    checkpoints: tuple[Contents, ...] = ()
    chats: tuple[Chat, ...] = ()
    """With `chat=True`, in place of the checkpoints."""


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Change:
    name: str
    a: TensorType
    b: TensorType
    differing_values: int | None
    largest_difference: float | None


@dataclass(frozen=True)
class LayerChange:
    layer: int
    relative_change: float | None
    relative_error_of_encoding: float | None


@dataclass(frozen=True)
class KindChange:
    kind: str
    relative_change: float | None
    relative_error_of_encoding: float | None
    layers: tuple[LayerChange, ...]


@dataclass(frozen=True)
class SettingChange:
    name: str
    a: object
    b: object


@dataclass(frozen=True)
class Diff:
    equal: bool
    equal_but_for_rounding: bool
    equal_tensors: int
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]
    changed: tuple[Change, ...]
    equal_but_for_encoding: bool
    kinds: tuple[KindChange, ...]
    settings: tuple[SettingChange, ...]
    templates_differ: bool
    not_compared: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Explanation:
    rules: tuple[str, ...]
    """The most likely first. Empty when no rule knows the text."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text.rstrip("\n")


@dataclass(frozen=True)
class Undone:
    text: str

    def __str__(self) -> str:
        return self.text.rstrip("\n")

"""What `check`, `fix` and `merge` return. The fields are those of the JSON report."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Fix:
    safety: Literal["safe", "unsafe"]
    summary: str
    assumes: str | None
    applied: bool


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["error", "warning", "note"]
    checkpoint: str
    file: str
    tensors: tuple[str, ...]
    message: str
    details: tuple[str, ...]
    help: str
    choices: tuple[str, ...]
    fix: Fix | None


@dataclass(frozen=True)
class Unchecked:
    what: str
    why: str


@dataclass(frozen=True)
class LeftBehind:
    file: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    write: tuple[str, ...]
    remove: tuple[str, ...]
    bytes: int


@dataclass(frozen=True)
class Checkpoint:
    path: str
    verdict: Literal["healthy", "repairable", "repaired", "needs-choice", "damaged"]
    checked: tuple[str, ...]
    unchecked: tuple[Unchecked, ...]
    base: str | None
    written: tuple[str, ...]
    removed: tuple[str, ...]
    left_behind: tuple[LeftBehind, ...]
    originals: str | None
    output: str | None
    plan: Plan | None
    failure: str | None
    sound_sibling: str | None
    remarks: tuple[str, ...]
    not_copied: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    targets: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Upload:
    repository: str
    commit: str | None
    leftovers: tuple[str, ...]
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Merge:
    written: bool
    updated_tensors: int
    bytes: int
    surviving_share: float | None


@dataclass(frozen=True)
class Report:
    """Printing it gives the text report. It is true when it is `ok`."""

    ok: bool
    """No error remains, and with `strict` no warning."""
    checkpoints: tuple[Checkpoint, ...]
    findings: tuple[Finding, ...]
    text: str = field(repr=False)
    upload: Upload | None = None
    merge: Merge | None = None

    def __str__(self) -> str:
        return self.text.rstrip("\n")

    def __bool__(self) -> bool:
        return self.ok

    def raise_for_errors(self) -> None:
        if not self.ok:
            raise CheckpointError(self)


class CheckpointError(Exception):
    """A checkpoint has errors. Its message is the text report."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

"""Checks and repairs ML checkpoints. Each function runs the bundled program once, and its keywords mirror the flags."""

from ._commands import check, diff, explain, fix, inspect, merge, undo
from ._program import ToolError
from ._report import Checkpoint, CheckpointError, Finding, Fix, LeftBehind, Merge, Plan, Report, Unchecked, Upload
from ._views import (
    Change,
    Contents,
    Diff,
    Explanation,
    Inspection,
    KindChange,
    LayerChange,
    SettingChange,
    Tensor,
    TensorType,
    Undone,
    WeightFile,
    WeightSet,
)

__all__ = [
    "Change",
    "Checkpoint",
    "CheckpointError",
    "Contents",
    "Diff",
    "Explanation",
    "Finding",
    "Fix",
    "Inspection",
    "KindChange",
    "LayerChange",
    "LeftBehind",
    "Merge",
    "Plan",
    "Report",
    "SettingChange",
    "Tensor",
    "TensorType",
    "ToolError",
    "Unchecked",
    "Undone",
    "Upload",
    "WeightFile",
    "WeightSet",
    "check",
    "diff",
    "explain",
    "fix",
    "inspect",
    "merge",
    "undo",
]

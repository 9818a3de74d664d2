"""A safetensors file as its names and shapes alone. Written, it is bfloat16 over a sparse file."""

from __future__ import annotations

import json
import math
import struct
from pathlib import Path
from typing import Any

Shapes = dict[str, list[int]]


def read_header(path: Path) -> Shapes:
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return {name: entry["shape"] for name, entry in entries.items() if name != "__metadata__"}


def write_header(path: Path, shapes: Shapes) -> int:
    """Returns the bytes of the tensors."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return end

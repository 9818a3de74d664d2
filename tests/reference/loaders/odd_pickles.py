"""Torch files with opcodes and globals on both sides of what weights_only=True admits. None runs any code."""

import io
import json
import pickle
import pickletools
import random
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import _weights_only_unpickler

TABLES = Path(__file__).resolve().parents[3] / "rules" / "data"


def named_globals() -> list[str]:
    """All that either side admits, their Python 2 spellings, and harmless ones that neither does."""
    unpicklers = json.loads((TABLES / "pickle.json").read_text())["unpicklers"]
    names = {name for unpickler in unpicklers.values() for name in unpickler["globals"]}
    names |= set(_weights_only_unpickler._get_allowed_globals())
    names |= {"argparse.Namespace", "builtins.dict", "builtins.range", "collections.deque", "torch.float", "torch.add"}
    names |= {"UserDict.OrderedDict", "UserList.Counter", "UserString.Counter", "copy_reg._reconstructor"}
    return sorted(names | {name.replace("builtins.", "__builtin__.") for name in names})


def pickled_values(rng: random.Random, count: int) -> Iterator[bytes]:
    """Opcodes that leave one value on the stack."""
    plain = [None, True, 7, 300, 70000, -(2**40), 2**3000, 0.5, "é", "x" * 300, b"b", b"b" * 300, bytearray(b"b")]
    plain += [(), [], {}, {1}, frozenset([1]), 1j, range(2), torch.Size([2]), torch.float16, torch.device("cpu")]

    def value(depth: int) -> Any:
        if depth == 0:
            return rng.choice(plain)
        items = [value(rng.randrange(depth)) for _ in range(rng.randrange(5))]
        return rng.choice([items, tuple(items), dict(enumerate(items))])

    for _ in range(count):
        whole = pickle.dumps(value(rng.randrange(3)), rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 5]))
        operations = list(pickletools.genops(whole))
        yield whole[next(at for opcode, _, at in operations if opcode.name not in ("PROTO", "FRAME")) : -1]
    yield from (b"NN0", b"N(N1", b"N2\x86", b"U\x01a", b"T\x01\0\0\0a", b"S'a'\n", b"\x8f", b"\x80\x02N", b"(t")
    yield from (b"Nr\0\0\1\0j\0\0\1\0\x86", b"\x8d\1\0\0\0\0\0\0\0a", b"\x8e\1\0\0\0\0\0\0\0a")
    ordered = b"collections\nOrderedDict\n"
    yield from (b"c" + ordered + b")\x81", b"c" + ordered + b")}\x92", b"(c" + ordered + b"o", b"(i" + ordered)
    for name in named_globals():
        yield b"c" + "\n".join(name.rsplit(".", 1)).encode() + b"\n"


def torch_files(rng: random.Random, count: int) -> Iterator[bytes]:
    """A sound state dict, with each value as an attribute of the dictionary: it is unpickled, and is no weight."""
    saved = io.BytesIO()
    torch.save(torch.nn.LayerNorm(2).state_dict(), saved)
    with zipfile.ZipFile(saved) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    for value in pickled_values(rng, count):
        changed = io.BytesIO()
        with zipfile.ZipFile(changed, "w") as archive:
            for name, content in records.items():
                is_pickle = name.endswith("/data.pkl")
                archive.writestr(name, content[:-1] + b"}X\1\0\0\0a" + value + b"sb." if is_pickle else content)
        yield changed.getvalue()

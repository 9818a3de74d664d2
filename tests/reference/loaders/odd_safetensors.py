"""Safetensors files on both sides of what the format allows."""

import random
import struct
from collections.abc import Iterator
from typing import Any

import torch

BITS = {"BOOL": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "C64": 64, "BF16": 16, "F16": 16, "F32": 32, "F64": 64}
BITS |= {f"F8_{kind}": 8 for kind in ("E5M2", "E4M3", "E8M0", "E4M3FNUZ", "E5M2FNUZ")}
BITS |= {f"{sign}{bits}": bits for sign in "IU" for bits in (8, 16, 32, 64)}
ODD_VALUES = [
    *"null true 0 1 2 8 -1 -0 1.0 1e0 01 1e999 NaN Infinity 4294967296 18446744073709551615".split(),
    *'18446744073709551616 "" "F32" "f32" "C128" "\\u0000" "\\ud800" "\\ud83d\\ude00" "\\u0046\\u0033\\u0032"'.split(),
    *'[] [0] [0,0] [0,0,0] [[]] [4294967296,4294967296,0] [0,4294967296,4294967296] ["U8",[0],[0,0]]'.split(),
    *'{} {"F32":null} {"U8":{}} {"U8":[]} {"U8":0} {"U8":null,"U8":null} {"a":"b"} {"a":1} {"a":"b","a":"c"}'.split(),
    '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}',
    "[" * 120 + "]" * 120,
]
ODD_KEYS = ["", "w0", "dtype", "shape", "data_offsets", "__metadata__", "extra", "\\u0064type", "\\udc00", "\\u0000"]


class Members(list):
    """A JSON object as [key, value] lists, so that keys can repeat. Strings in it are JSON text."""


def spell(value: Any) -> str:
    if isinstance(value, Members):
        return "{" + ",".join(f'"{key}":{spell(member)}' for key, member in value) + "}"
    return "[" + ",".join(map(spell, value)) + "]" if isinstance(value, list) else str(value)


def containers(value: Any) -> Iterator[list]:
    if isinstance(value, list):
        yield value
        for item in value:
            yield from containers(item[1] if isinstance(value, Members) else item)


def sound_header(rng: random.Random) -> tuple[Members, int]:
    header, end = Members([["__metadata__", Members([["format", '"pt"']])]]), 0
    for number in range(rng.randrange(4)):
        dtype, shape = rng.choice(list(BITS)), [rng.randrange(5) for _ in range(rng.randrange(3))]
        begin, end = end, end + torch.Size(shape).numel() * BITS[dtype] // 8
        entry = Members([["dtype", f'"{dtype}"'], ["shape", shape], ["data_offsets", [begin, end]]])
        header.append([f"w{number}", entry])
    return header, end


def mutate_structure(rng: random.Random, header: Members) -> None:
    items = rng.choice(list(containers(header)))
    is_object, place, step = isinstance(items, Members), rng.randrange(max(len(items), 1)), rng.randrange(6)
    odd = rng.choice(ODD_VALUES)
    if step == 0 or not items:
        items.insert(place, [rng.choice(ODD_KEYS), odd] if is_object else odd)
    elif step == 1:
        del items[place]
    elif step == 2:
        items.append(items[place])
    elif step == 3:
        rng.shuffle(items)
    elif not is_object:
        items[place] = items[place] + rng.choice((-1, 1)) if isinstance(items[place], int) else odd
    elif step == 4 and isinstance(items[place][1], Members):
        items[place] = [items[place][0], [value for _, value in items[place][1]]]
    else:
        items[place] = [items[place][0], odd]


def mutate_bytes(rng: random.Random, content: bytes) -> bytes:
    place = rng.randrange(len(content))
    byte = bytes([rng.choice([rng.randrange(256), *b'\0 \n",0'])])
    before, after = content[:place], content[place + 1 :]
    return rng.choice([before, before + after, content + byte, *[before + byte + after] * 5])


def with_length(header: str) -> bytes:
    return struct.pack("<Q", len(header.encode())) + header.encode()


def safetensors_files(rng: random.Random, count: int) -> Iterator[bytes]:
    for odd in ODD_VALUES:
        for field in ("dtype", "shape", "data_offsets", "extra"):
            entry = {"dtype": '"U8"', "shape": [0], "data_offsets": [0, 0], field: odd}
            yield with_length(spell(Members([["w", Members(entry.items())]])))
    for _ in range(count):
        header, size = sound_header(rng)
        for _ in range(rng.randrange(3)):
            mutate_structure(rng, header)
        before, after = rng.choices(["", " ", "\t\r\n", "\0", "\ufeff", "\f"], weights=[40, 8, 4, 1, 1, 1], k=2)
        content = with_length(before + spell(header) + after) + rng.randbytes(size)
        yield mutate_bytes(rng, content) if rng.random() < 0.3 else content

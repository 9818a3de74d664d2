#!/usr/bin/env python3
"""Compare ckpt-doctor's verdicts on generated files with those of safetensors and torch.

A safetensors file must be called sound exactly when the library opens it. A torch file must be reported as refused
exactly when torch.load(weights_only=True) refuses one of its opcodes or globals. No pickle here runs any code.
"""

import argparse
import io
import json
import pickle
import pickletools
import random
import re
import struct
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import _weights_only_unpickler

Finding = dict[str, Any]
TABLES = Path(__file__).resolve().parents[2] / "rules" / "data"
UNSOUND = {"malformed-file", "truncated-file", "trailing-bytes", "unreadable-file", "lfs-pointer"}
REFUSED = {"unsupported-pickle-opcode", "unsupported-pickle-global"}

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


def library_opens(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except safetensors.SafetensorError:
        return False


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


def torch_loads(path: Path) -> bool:
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        return False
    return True


def installed_loader() -> str:
    """The name, in reports, of the transformers that goes with this torch."""
    unpickler = "torch-" + ".".join(torch.__version__.split(".")[:2])
    for loader in json.loads((TABLES / "loaders.json").read_text()):
        if loader["unpickler"] == unpickler and loader.get("default"):
            return loader["name"]
    sys.exit(f"no default loader is described as using {unpickler}")


def disagreements(
    binary: Path, name: str, files: list[bytes], reference: Callable[[Path], bool], objects: Callable[[Finding], bool]
) -> int:
    with tempfile.TemporaryDirectory() as root:
        paths = [Path(root, f"case{number}", name) for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.parent.mkdir()
            path.write_bytes(content)
        run = subprocess.run([binary, "check", root, "--format", "json"], capture_output=True, check=False)
        if run.returncode not in (0, 1):
            sys.exit(f"ckpt-doctor exited with {run.returncode}: {run.stderr.decode()}")
        objections = defaultdict(list)
        for finding in filter(objects, json.loads(run.stdout)["findings"]):
            objections[Path(finding["checkpoint"])].append(finding["message"])
        failed = accepted = 0
        for path, content in zip(paths, files, strict=True):
            is_accepted = reference(path)
            accepted += is_accepted
            if is_accepted == bool(objections[path.parent]):
                failed += 1
                verdict = f"accepted, but {objections[path.parent]}" if is_accepted else "refused, but not reported"
                print(f"{path.parent.name}/{name}: {verdict}: {content[:600]!r}")
    print(f"{name}: the reference accepts {accepted} of {len(files)}")
    if not len(files) / 5 < accepted < len(files) * 4 / 5:
        sys.exit("the cases are too one-sided to show agreement")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the ckpt-doctor to test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=4000, help="safetensors files; a tenth as many random pickles")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, loader = random.Random(options.seed), installed_loader()

    def is_refusal(finding: Finding) -> bool:
        names_loader = re.search(rf"{loader}(?!\.\d)", " ".join(finding["details"])) is not None
        return finding["rule"] in UNSOUND or (finding["rule"] in REFUSED and names_loader)

    print(f"safetensors {safetensors.__version__}, torch {torch.__version__}")
    headers, pickles = list(safetensors_files(rng, options.count)), list(torch_files(rng, options.count // 10))
    failed = disagreements(options.binary, "model.safetensors", headers, library_opens, is_refusal)
    failed += disagreements(options.binary, "pytorch_model.bin", pickles, torch_loads, is_refusal)
    print(f"{len(headers) + len(pickles) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

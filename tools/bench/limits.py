#!/usr/bin/env python3
"""Measure the time and memory that ckpt-doctor needs for input at and past its limits, and print a table.

Exits 1 if a refusal is missing, if a large valid checkpoint is refused, or if a case costs too much: 512 MiB, and
2 s of CPU for input that can be refused early, or 8 s for input that must be read to its end.
"""

import argparse
import json
import multiprocessing
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_SECONDS_TO_REFUSE, MOST_SECONDS_TO_READ, MOST_MEBIBYTES = 2.0, 8.0, 512
MEBIBYTE = 1 << 20
FULL = 99_900_000  # just inside the limit on JSON
LARGEST_REAL = 250_000  # tensors
INDEX = "model.safetensors.index.json"
LLAMA = Path(__file__).resolve().parents[2] / "fixtures" / "files" / "config-in-utf16" / "want"

Writer = Callable[[Path], object]


@dataclass(frozen=True)
class Case:
    name: str
    refusal: str | None  # words that the report must hold; None for input that must be accepted
    write: Writer
    is_read_whole: bool = False  # it is within every limit, so only its last byte can show a fault


def plain(name: str, content: Callable[[], bytes]) -> Writer:
    def write(folder: Path) -> None:
        (folder / "model.safetensors").write_bytes(with_length(b"{}"))
        (folder / name).write_bytes(content())

    return write


def with_length(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


def header(text: Callable[[], bytes]) -> Writer:
    return plain("model.safetensors", lambda: with_length(text()))


def members(template: bytes, count: int) -> bytes:
    return b"{" + b",".join(template % number for number in range(count)) + b"}"


def text(value: str) -> bytes:
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def sizes(values: Iterable[int]) -> bytes:
    return b"(" + b"".join(b"\x8a\x08" + struct.pack("<q", value) for value in values) + b"t"


def storage(key: str, count: int) -> bytes:
    return b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text(key) + text("cpu") + b"K%ct" % count


def view(shape: list[int], strides: list[int]) -> bytes:
    arguments = storage("0", 1) + b"QK\0" + sizes(shape) + sizes(strides) + b"\x89}"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR"


def archive(pickle: Callable[[], bytes], storages: int = 1, method: int = zipfile.ZIP_STORED) -> Writer:
    def write(folder: Path) -> None:
        with zipfile.ZipFile(folder / "pytorch_model.bin", "w", method, compresslevel=1) as saved:
            saved.writestr("a/data.pkl", b"\x80\x02" + pickle() + b".")
            saved.writestr("a/version", "3\n")
            for number in range(storages):
                saved.writestr(f"a/data/{number}", struct.pack("<f", 1 + number))

    return write


def bare(pickle: Callable[[], bytes]) -> Writer:
    return lambda folder: (folder / "pytorch_model.bin").write_bytes(b"\x80\x02" + pickle() + b".")


def repeated_entries(name: bytes, count: int, inflated: int = 2) -> Writer:
    """An archive whose directory lists one stored pickle under many names."""

    def write(folder: Path) -> None:
        body = b"PK\3\4" + bytes(26) + b"N."
        fields = b"PK\1\2" + bytes(16) + struct.pack("<IIH", 2, inflated, len(name % 0)) + bytes(16)
        directory = b"".join(fields + name % number for number in range(count))
        end = b"PK\6\6" + bytes(28) + struct.pack("<QQQ", count, len(directory), len(body))
        locator = b"PK\6\7" + struct.pack("<IQI", 0, len(body) + len(directory), 1)
        (folder / "pytorch_model.bin").write_bytes(body + directory + end + locator + b"PK\5\6" + bytes(18))

    return write


def names_for(value: bytes, count: int) -> bytes:
    """A dictionary that recalls one value under many keys."""
    batches = (range(first, min(first + 1000, count)) for first in range(0, count, 1000))
    items = (b"(" + b"".join(text(f"w{number}") + b"h\0" for number in batch) + b"u" for batch in batches)
    return value + b"q\0}" + b"".join(items)


def dictionaries_of_one_list() -> bytes:
    pairs = text("k") + b"N\x86q\0]q\1" + (b"(" + b"h\0" * 1000 + b"e") * 3000
    return pairs + b"}(" + b"".join(text(f"d{n}") + b"ccollections\nOrderedDict\nh\1\x85R" for n in range(1000)) + b"u"


def legacy_with_one_long_key() -> bytes:
    start = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N."
    key = text("k" * 4000) + b"q\0]" + (b"(" + b"h\0" * 1000 + b"e") * 3000
    return start + storage("k" * 4000, 1) + b"q\0" + b"h\0Q0" * 3_000_000 + b"}." + key


def weight_name(number: int) -> str:
    return f"model.layers.{number // 1000}.mlp.experts.{number % 1000}.down_proj.weight"


def real_state_dict() -> bytes:
    """As torch.save writes it, with a memo entry for every string, tuple and object."""
    puts = (b"r" + struct.pack("<I", number) for number in range(5, 1 << 30))
    shared = [b"ctorch._utils\n_rebuild_tensor_v2\n", text("storage"), b"ctorch\nFloatStorage\n", text("cpu")]
    parts = [value + b"q%c" % key for key, value in enumerate([*shared, b"ccollections\nOrderedDict\n"])] + [b"}("]
    for number in range(LARGEST_REAL):
        steps = [text(weight_name(number)), b"h\0((h\1h\2" + text(str(number)), b"h\3K\1t", b"QK\0K\1K\1\x86"]
        parts += [step + next(puts) for step in [*steps, b"K\1K\1\x86", b"\x89h\4)R", b"t", b"R"]]
    return b"".join(parts) + b"u"


def real_shards(folder: Path) -> None:
    weight_map, each = {}, LARGEST_REAL // 100
    for shard in range(100):
        name = f"model-{shard + 1:05}-of-00100.safetensors"
        entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
        for place in range(each):
            tensor = weight_name(shard * each + place)
            entries[tensor] = {"dtype": "F32", "shape": [1, 1], "data_offsets": [4 * place, 4 * place + 4]}
            weight_map[tensor] = name
        (folder / name).write_bytes(with_length(json.dumps(entries).encode()) + struct.pack("<f", 1) * each)
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 4 * LARGEST_REAL}, "weight_map": weight_map}))


def billion_layers(folder: Path) -> None:
    config = json.loads((LLAMA / "config.json").read_text()) | {"num_hidden_layers": 10**9}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes((LLAMA / "model.safetensors").read_bytes())


def cut_list(items: bytes) -> bytes:
    """Just inside the limits on bytes and values, with a NaN that only the slowest path reads."""
    return b"[NaN," + items * (FULL // len(items))


def tokenizer_with_one_long_key() -> bytes:
    return b'{"model":{"a":{"' + b"k" * 10**7 + b'":0},"vocab":[' + b"0," * 10**6 + b"]}}"


def laughs() -> bytes:
    """Each line has ten times the values of the one before."""
    lines = (f"k{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]\n" for level in range(30))
    return f"---\nk0: &a0 x\n{''.join(lines)}---\n".encode()


EMPTY = b'"%x":["U8",[0],[0,0]]'
WIDE = b'"%090x":["U8",[' + b"1," * 15 + b"0],[0,0]]"
DEFLATED = zipfile.ZIP_DEFLATED
CASES = [
    Case("250,000 tensors in 100 shards", None, real_shards, is_read_whole=True),
    Case("250,000 tensors in one pickle", None, archive(real_state_dict, LARGEST_REAL), is_read_whole=True),
    Case("header: too long", "claim a header", header(lambda: b"{}" + b" " * 10**8)),
    Case("header: too many tensors", "tensors in one", header(lambda: members(EMPTY, 600_001))),
    Case("header: too many, long names", "tensors in one", header(lambda: members(WIDE, 600_001))),
    Case(
        "header: too many, after a null",
        "tensors in one",
        header(lambda: b'{"__metadata__":null,' + members(b'"%0140x":["U8",[0],[0,0]]', 600_001)[1:]),
    ),
    Case("header: one endless name", "JSON string", header(lambda: b'{"' + b"n" * FULL)),
    Case("header: one long name", "tensor's name", header(lambda: b'{"' + b"n" * FULL + b'":0}')),
    Case("header: blank lines, cut", "without a string", header(lambda: b"{" + b"\n" * FULL + b"x")),
    Case("header: numbers, cut", "without a string", header(lambda: b'{"w":{"x":[' + b"0.1," * (FULL // 4))),
    Case(
        "header: metadata", "metadata entries", header(lambda: b'{"__metadata__":' + members(b'"%0900x":""', 100_001))
    ),
    Case("config: too long", "in a config", plain("config.json", lambda: b"{}" + b" " * 8 * MEBIBYTE)),
    Case("config: nesting", "JSON nesting", plain("config.json", lambda: b"[" * MEBIBYTE)),
    Case("config: a billion layers", "2,000,000 tensors", billion_layers),
    Case("index: too long", "in an index", plain(INDEX, lambda: b"{}" + b" " * 10**8)),
    Case(
        "index: tensors", "tensors in one", plain(INDEX, lambda: b'{"weight_map":' + members(b'"%0150x":"a"', 600_001))
    ),
    Case("index: shards", "shards in", plain(INDEX, lambda: b'{"weight_map":' + members(b'"w":"%0900x"', 100_001))),
    Case("index: numbers, cut", "without a string", plain(INDEX, lambda: b"[" + b"0," * (FULL // 2))),
    Case("index: too many values, cut", "JSON values", plain(INDEX, lambda: b"[" + b'"a",' * (FULL // 4))),
    Case(
        "index: strings, cut", "invalid-json", plain(INDEX, lambda: cut_list(b'"aaaaaaaaaaaaaa",')), is_read_whole=True
    ),
    Case(
        "index: floats, cut",
        "invalid-json",
        plain(INDEX, lambda: cut_list(b"0.1234567890123456," * 9 + b'"",')),
        is_read_whole=True,
    ),
    Case("tokenizer: endless string", "JSON string", plain("tokenizer.json", lambda: b'{"' + b"n" * FULL)),
    Case("tokenizer: one long key", "invalid-json", plain("tokenizer.json", tokenizer_with_one_long_key)),
    Case("tokenizer: tokens", "tokens in a vocabulary", plain("vocab.json", lambda: members(b'"%040x":0', 2_000_001))),
    Case(
        "tokenizer: settings", "tokenizer's settings", plain("tokenizer.json", lambda: members(b'"%0400x":0', 200_001))
    ),
    Case("template: nesting", "levels of nesting", plain("chat_template.jinja", lambda: b"{{" + b"(" * (MEBIBYTE - 2))),
    Case("card: aliases", "of front matter", plain("README.md", laughs)),
    Case("pickle: too long", "bytes in a pickle", bare(lambda: (text("s" * 1000) + b"0") * 140_000)),
    Case("pickle: operations", "pickle operations", archive(lambda: b"N0" * 15_000_001)),
    Case("pickle: many in one file", "pickle operations", bare(lambda: b"N." * 15_000_001)),
    Case("pickle: stack", "pickle's stack", archive(lambda: b"N" * 2_000_001)),
    Case("pickle: objects", "objects built", archive(lambda: b"]0" * 14_000_000)),
    Case("pickle: nested tuples", "objects built", archive(lambda: b"N" + b"\x85" * 29_000_000)),
    Case("pickle: memo", "objects built", archive(lambda: b"N" + b"\x94" * 128_000_000, method=DEFLATED)),
    Case(
        "pickle: sparse memo", "exceeds", archive(lambda: b"N" + b"".join(b"p%d\n" % (n << 20) for n in range(4 << 20)))
    ),
    Case("pickle: one global, recalled", "exceeds", archive(lambda: text("g" * 2000) + b"22\x930" * 8_000_000)),
    Case("pickle: one list, recalled", "exceeds", archive(dictionaries_of_one_list)),
    Case("pickle: one key, recalled", "exceeds", bare(legacy_with_one_long_key)),
    Case("pickle: too many tensors", "tensors in one", archive(lambda: names_for(view([1], [1]), 3_000_000))),
    Case("pickle: 4 TB view", "written out in full", archive(lambda: names_for(view([10**12], [0]), 1))),
    Case("pickle: 600,000 views", "dimensions", archive(lambda: names_for(view([2] * 16, [0] * 16), 600_000))),
    Case("zip: too many entries", "entries in a zip", repeated_entries(b"a/%07d", 610_001)),
    Case("zip: a full directory", "not one that torch", repeated_entries(b"a/%0110d", 610_000)),
    Case("zip: 600,000 pickles", "exceeds", repeated_entries(b"a/%07d/data.pkl", 600_000)),
    Case("zip: inflation", "once inflated", repeated_entries(b"a/%07d", 1000, 4_000_000_000)),
    Case("folders: 100 deep", "levels of folders", lambda folder: folder.joinpath(*"d" * 100).mkdir(parents=True)),
]


def measure(binary: Path, case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        # Written by a child, because a program's peak memory starts from that of the process that launches it.
        writer = multiprocessing.get_context("fork").Process(target=case.write, args=(Path(folder),))
        writer.start()
        writer.join()
        process = subprocess.Popen(["sh", "-c", 'ulimit -t 10 && exec "$0" check "$1"', binary, folder], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        report = output.read(MEBIBYTE).decode()
    seconds = usage.ru_utime + usage.ru_stime
    mebibytes = usage.ru_maxrss / (MEBIBYTE if sys.platform == "darwin" else 1024)
    if case.refusal is None:
        outcome = "accepted" if process.returncode == 0 else "NOT ACCEPTED"
    else:
        outcome = "refused" if process.returncode in (0, 1) and case.refusal in report else "NOT REFUSED"
    most_seconds = MOST_SECONDS_TO_READ if case.is_read_whole else MOST_SECONDS_TO_REFUSE
    if outcome.islower() and (seconds >= most_seconds or mebibytes >= MOST_MEBIBYTES):
        outcome = "TOO COSTLY"
    print(f"| {case.name} | {outcome} | {seconds:.2f} | {mebibytes:.0f} |", flush=True)
    if outcome.startswith("NOT"):
        print(f"exit status {process.returncode}: {report[:300]}", file=sys.stderr)
    return outcome.islower()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the ckpt-doctor to measure")
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    options = parser.parse_args()
    print("| Input | Outcome | CPU (s) | Peak memory (MiB) |\n|---|---|--:|--:|", flush=True)
    chosen = [case for case in CASES if any(word in case.name for word in options.words or [""])]
    results = [measure(options.binary.resolve(), case) for case in chosen]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

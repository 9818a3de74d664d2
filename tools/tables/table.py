"""Assembles entries into the table's files."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from encode import Encoder, row
from entry import Entry
from transformers.models.auto import configuration_auto, modeling_auto

SHARED_FILE = "shared.txt"
Records = dict[str, list[str]]
_REFERENCE = re.compile(r"#[0-9a-f]{10}")
_KIND_AND_NAME = re.compile(r"^(?!within)\w+\t[^\t]*")  # Cells that read no field.
_WORD = re.compile(r"\w+")


def _mapping(name: str) -> dict[str, list[str]]:
    return {kind: [v] if isinstance(v, str) else list(v) for kind, v in getattr(modeling_auto, name).items()}


def classes_by_type() -> dict[str, list[str]]:
    """Every class in the auto mappings. Those that generate come first, as the likeliest meaning of a type."""
    names = [name for name in vars(modeling_auto) if re.fullmatch(r"MODEL_\w*MAPPING_NAMES", name)]
    classes: dict[str, list[str]] = defaultdict(list)
    for name in sorted(names, key=lambda name: (not re.search("CAUSAL|IMAGE_TEXT|SEQ_2_SEQ", name), name)):
        for model_type, members in _mapping(name).items():
            classes[model_type] += [member for member in members if member not in classes[model_type]]
    return classes


def read_records(path: Path) -> Records:
    records = re.split(r"\n(?!\t)", path.read_text().strip()) if path.exists() else []
    return {header: rows for header, *rows in (record.split("\n\t") for record in records)}


def write_records(path: Path, records: Records) -> None:
    path.write_text("".join("\n\t".join([header, *records[header]]) + "\n" for header in sorted(records)))


def _reachable(rows: list[str], shared: Records) -> Records:
    found: Records = {}
    pending = _REFERENCE.findall("\n".join(rows))
    while pending:
        name = pending.pop()
        if name not in found:
            found[name] = shared[name]
            pending += _REFERENCE.findall("\n".join(shared[name]))
    return found


def _words(rows: list[str], shared: Records) -> set[str]:
    texts = rows + [text for record in _reachable(rows, shared).values() for text in record]
    return {word for text in texts for word in _WORD.findall(_KIND_AND_NAME.sub("", text))}


def _needed_fields(entries: list[Entry], shared: Records) -> dict[str, list[str]]:
    """For each config class, the rows of the fields that something may read."""
    schemas = {name: fields for entry in entries for name, fields in entry.schemas.items()}
    everywhere = _words([text for entry in entries for text in entry.rows], shared)
    known = 0
    while known != len(everywhere):
        known = len(everywhere)
        everywhere |= _words([text for s in schemas.values() for name, text in s.items() if name in everywhere], shared)
    needed = {}
    for config, fields in schemas.items():
        aliased = {text.split("\t")[2] for text in fields.values() if text.startswith("alias")}
        needed[config] = [text for name, text in sorted(fields.items()) if name in everywhere | aliased]
    return needed


def _auto_rows(model_type: str, auto_classes: set[str]) -> list[str]:
    rows = []
    for auto_class in sorted(auto_classes):
        members = getattr(modeling_auto, auto_class)._model_mapping._model_mapping.get(model_type)
        if members:
            rows.append(row("auto", auto_class, members if isinstance(members, str) else members[0]))
    return rows


def outdated_classes(path: Path, entries: list[Entry]) -> list[str]:
    """Shared records are named by their content, so equal rows mean equal entries."""
    records = read_records(path)
    return [entry.name for entry in entries if records.get(f"class {entry.name}") != entry.rows]


def shared_records(path: Path, entries: list[Entry]) -> Records:
    shared = read_records(path.with_name(SHARED_FILE))
    for entry in entries:
        shared |= entry.shared
    return shared


def replace_file(path: Path, records: Records, shared: Records) -> None:
    """Writes one library's file, and keeps in the shared file what any of them refers to."""
    write_records(path, records)
    files = [file for file in path.parent.glob("*.txt") if file.name != SHARED_FILE]
    in_use = [text for file in files for rows in read_records(file).values() for text in rows]
    write_records(path.with_name(SHARED_FILE), _reachable(in_use, shared))


def write_table(path: Path, entries: list[Entry]) -> None:
    shared = shared_records(path, entries)
    records: Records = {f"class {entry.name}": entry.rows for entry in entries}
    parts = _reachable([text for entry in entries for text in entry.rows], shared)
    delegates = {text.split("\t")[-1] for rows in parts.values() for text in rows if text.startswith("delegate")}
    auto_classes = {name for name in delegates if hasattr(modeling_auto, name)}
    config_names = configuration_auto.CONFIG_MAPPING_NAMES
    type_of = {config: model_type for model_type, config in reversed(config_names.items())}
    encoder = Encoder()
    for config, rows in _needed_fields(entries, shared).items():
        records[f"config {config}"] = [
            row("fields", encoder.share(rows)),
            *_auto_rows(type_of.get(config, ""), auto_classes),
        ]
    defaults = {entry.name: entry.ties_by_default for entry in entries}
    classes = classes_by_type()
    for model_type, config in config_names.items():
        members = [name for name in classes.get(model_type, []) if name in defaults]
        tied = next((defaults[name] for name in members if defaults[name] is not None), None)
        records[f"type {model_type}"] = [row(config, " ".join(members), "" if tied is None else str(tied).lower())]
    replace_file(path, records, shared | encoder.shared)

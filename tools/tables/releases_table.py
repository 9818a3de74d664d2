"""releases_table.py ZOO writes rules/data/targets/transformers*.txt from what cross_loads.py left there."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from cross_loads import TROUBLES
from encode import row
from experiments import TABLES
from table import Records, write_records
from tiny_saves import stored_names

# Each table, and its readers: the target itself, and then the earlier release of its version.
READERS = {"transformers4": ["4.57"], "transformers5": ["5.27", "5.17"]}


def rows_of(saves: Path, outcomes: dict[str, str]) -> Iterator[str]:
    """What is left of the trouble with a tied and with an untied save. `loads` says that nothing is known."""
    ties = [variant for variant in ("plain", "other-tie") if variant in outcomes]
    ties.sort(key=lambda variant: len(stored_names(saves / variant)))
    # A fault that only some switch brings about has no row that could say so.
    has_other_trouble = any(outcome in TROUBLES for variant, outcome in outcomes.items() if variant not in ties)
    found = [outcomes[variant] for variant in ties]
    found = [one if one in TROUBLES or (one == "same" and not has_other_trouble) else "loads" for one in found]
    if len(set(found)) == 1:
        yield row("any", found[0])
    elif found:
        yield from (row(kind, outcome) for kind, outcome in zip(("tied", "untied"), found, strict=True))


def main() -> None:
    zoo = Path(sys.argv[1])
    for table, readers in READERS.items():
        records: Records = {}
        for reader in readers:
            by_save: dict[tuple[str, str], dict[str, str]] = {}
            for save, outcome in json.loads((zoo / f"left-for-{reader}.json").read_text()).items():
                writer, name, variant = save.split("/")
                if outcome[0] != "absent" and (zoo / save).exists():
                    by_save.setdefault((writer, name), {})[variant] = outcome[0]
            for (writer, name), outcomes in sorted(by_save.items()):
                for cells in rows_of(zoo / writer / name, outcomes):
                    if reader == readers[0] or cells.endswith(TROUBLES):
                        records.setdefault(f"class {name}", []).append(row(f"{writer} in {reader}", cells))
        write_records(TABLES / f"{table}.txt", records)


if __name__ == "__main__":
    main()

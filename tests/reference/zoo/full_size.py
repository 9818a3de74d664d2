#!/usr/bin/env python3
"""Writes each architecture at its full default size, over a sparse file."""

from __future__ import annotations

import argparse
from pathlib import Path

from catalog import write_zoo
from sparse import save_sparse, skip_values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    skip_values()
    write_zoo(parser.parse_args().folder, lambda model, config, folder: save_sparse(model, config(), folder))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Repairs the fixtures in text/ for transformers 4.39, under which it runs. Each that passes must work there.

oldest_target.py BINARY FIXTURES
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from behaviour import RECORD
from load_repairs import quieten, read_json
from text_behaviour import trouble_in
from verdicts import Tally


def main():
    binary, fixtures = map(Path, sys.argv[1:])
    quieten()
    tally = Tally("repairs for transformers 4.39")
    for record in sorted(fixtures.glob(f"text/*/want/{RECORD}")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(record.parent.with_name("model"), Path(scratch, "model"))
            command = [binary, "check", folder, "--fix", "--unsafe-fixes", "--target", "transformers4.39"]
            if subprocess.run(command, capture_output=True, check=False).returncode == 0:
                trouble = trouble_in(folder, read_json(record))
                tally.expect(not trouble, f"{record.parent.parent.name}: {trouble}")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

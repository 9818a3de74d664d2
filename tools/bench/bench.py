"""Times ckpt-doctor beside its peers: bench.py BINARY [--folder DIR] [--python PROGRAM]... [JOB...].

The inputs take about 45 GB. With --folder they are kept there, and used again by the next run.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from checks import Checks
from repairs import Repairs
from runs import Runs
from sources import Sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--python", action="append", default=[sys.executable], help="another one to run models in")
    parser.add_argument("jobs", nargs="*")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        binary, folder = options.binary.resolve(), options.folder or Path(temporary)
        jobs = Checks(binary, folder).jobs() | Repairs(binary, folder).jobs() | Sources(binary, folder).jobs()
        jobs |= Runs(binary, folder, options.python).jobs()
        if unknown := set(options.jobs) - set(jobs):
            parser.error(f"unknown jobs {sorted(unknown)}; choose from {list(jobs)}")
        for name in options.jobs or jobs:
            jobs[name]()


if __name__ == "__main__":
    main()

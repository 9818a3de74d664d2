"""What the scripts share that compare the tool's verdict on a folder with a real library's behaviour."""

import json
import subprocess


def findings(binary, path, *flags):
    """The errors and warnings."""
    done = subprocess.run([binary, "check", path, "--format", "json", *flags], capture_output=True, check=False)
    return [one for one in json.loads(done.stdout)["findings"] if one["severity"] != "note"]


def attempt(use):
    """What `use` returns, or the exception that it raises."""
    try:
        return use()
    except Exception as error:  # Whatever a loader raises is this folder's result.
        return error


class Tally:
    def __init__(self, title):
        self.title, self.passed, self.failed = title, 0, 0

    def expect(self, holds, case):
        self.passed += bool(holds)
        self.failed += not holds
        if not holds:
            print(f"failed {case}"[:500], flush=True)

    def finish(self):
        print(f"{self.title}: {self.passed} passed, {self.failed} failed")
        return 0 if self.passed and not self.failed else 1

"""Runs the program with --source, and compares its report with what is wanted."""

import json
import subprocess


class Outcomes:
    def __init__(self, binary, title):
        self.binary, self.title, self.passed, self.failed = binary, title, 0, 0

    def run(self, *args):
        done = subprocess.run([self.binary, *map(str, args), "--format", "json"], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            raise RuntimeError(f"{args}: {done.stderr}")
        return json.loads(done.stdout)

    def expect(self, holds, label):
        self.passed, self.failed = self.passed + bool(holds), self.failed + (not holds)
        print("ok    " if holds else "FAILED", label, flush=True)

    def check(self, label, path, *flags, cause=None, gap=None):
        """There must be just one error or warning, with `cause` in it, or else none. `gap` may go unchecked."""
        report = self.run("check", path, *flags, "--select", "source-mismatch")
        faults = [one["message"] for one in report["findings"] if one["severity"] != "note"]
        notes = [one["message"] for one in report["findings"] if one["severity"] == "note"]
        gaps = [one["why"] for one in report["checkpoints"][0]["unchecked"] if one["what"] == "source"]
        is_whole = not gaps or (gap is not None and gap in gaps[0])
        holds = len(faults) == 1 and cause in faults[0] if cause else not faults and is_whole
        self.expect(holds, f"{label}: {'; '.join(faults + notes + gaps)}")

    def decodes_to(self, label, encoded, decoded, tolerance):
        """Every kind of tensor must be that near to what the real library makes of it."""
        report = self.run("diff", decoded, encoded)
        worst = max(kind["relative_change"] for kind in report["kinds"])
        is_decoded = any(kind["relative_error_of_encoding"] > 0 for kind in report["kinds"])
        self.expect(worst <= tolerance and is_decoded and not report["not_compared"], f"{label} decodes to {worst:.1e}")

    def finish(self):
        print(f"{self.title}: {self.passed} passed, {self.failed} failed")
        return 0 if self.passed and not self.failed else 1

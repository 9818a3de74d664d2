"""Runs the examples of the README, the manual and the man page, each page in a folder of its own.

tests/packaging runs those of docs/guide/install.md, and tests/reference/training/callback.py those that need a Trainer.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from mock_hub import COMMIT, MockHub, Repository, files_in

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "fixtures"
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if page.name != "install.md"]
PROPS = {
    "model": "layout/stray-from-accelerate/model",
    "out/checkpoint-500": "distributed/zero3-2rank-frozen/model",
    "adapter": "healthy/adapter/model",
    "base": "healthy/sharded/model",
    f".cache/huggingface/hub/models--owner--name/snapshots/{COMMIT}": "healthy/sharded/model",
}


GGUF = b"GGUF" + struct.pack("<IQQ", 3, 0, 0)


def blocks_of(page):
    if page.suffix == ".1":
        text = page.read_text().partition(".SH EXAMPLES")[2].replace("\\-", "-")
        return [("sh", block) for block in re.findall(r"^\.EX\n(.*?)^\.EE", text, re.S | re.M)]
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)


def set_the_scene(folder):
    for name, fixture in PROPS.items():
        shutil.copytree(FIXTURES / fixture, folder / name)
    references = folder / ".cache/huggingface/hub/models--owner--name/refs"
    references.mkdir()
    (references / "main").write_text(COMMIT)
    (folder / "checkpoints").mkdir()
    for name in ("last.pt", "checkpoints/last.ckpt"):
        shutil.copy(FIXTURES / "tensors/shared-tied-head/model/pytorch_model.bin", folder / name)
    for name in ("model-bf16.gguf", "model-q4.gguf"):
        (folder / name).write_bytes(GGUF)
    (folder / "train.log").write_text("RuntimeError: Some tensors share memory\n")
    (folder / "fixtures").symlink_to(FIXTURES)
    # For --run, since these tests have no torch.
    (folder / "bin").mkdir()
    (folder / "bin/python3").write_text("""#!/bin/sh\necho '{"result": {"obstacles": ["this is no Python"]}}'\n""")
    (folder / "bin/python3").chmod(0o755)
    subprocess.run("git init -q && git add base", shell=True, cwd=folder, check=True, env={"PATH": os.environ["PATH"]})


class Examples(unittest.TestCase):
    def setUp(self):
        self.hub = MockHub()
        self.addCleanup(self.hub.close)
        self.hub.repositories["owner/name"] = Repository(files_in(FIXTURES / "healthy/sharded/model"))

    def run_in(self, folder, *command):
        variables = self.hub.variables(folder) | {name: os.environ[name] for name in ("CKPT_DOCTOR", "PYTHONPATH")}
        variables["PATH"] = f"{folder}/bin:{Path(variables['CKPT_DOCTOR']).parent}:{variables['PATH']}"
        return subprocess.run(command, cwd=folder, env=variables, input="y\n", capture_output=True, text=True)

    def run_command(self, folder, line):
        line = line.replace("./dev run", "ckpt-doctor")
        if line.startswith("./dev"):
            # These are CI's own jobs, or take far longer than a test may.
            return self.assertIn(f"./dev {line.split()[1]} ", self.run_in(folder, ROOT / "dev", "help").stdout)
        if "./merged" in line and not (folder / "merged").exists():
            self.run_in(folder, "ckpt-doctor", "merge", "adapter", "--base", "base", "--output", "merged")
        done = self.run_in(folder, "bash", "-c", line)
        self.assertEqual(done.stderr, "", line)
        self.assertIn(done.returncode, (0,) if re.search("--output|undo|explain|merge ", line) else (0, 1), done.stdout)

    def test_every_example_runs(self):
        count = 0
        for page in (*PAGES, ROOT / "man/ckpt-doctor.1"):
            blocks = [
                (kind, text) for kind, text in blocks_of(page) if kind in ("sh", "python") and "Trainer" not in text
            ]
            with self.subTest(str(page.relative_to(ROOT))), tempfile.TemporaryDirectory() as scratch:
                set_the_scene(Path(scratch))
                for kind, text in blocks:
                    count += 1
                    if kind == "python":
                        done = self.run_in(Path(scratch), sys.executable, "-Bc", text)
                        self.assertEqual(done.returncode, 0, done.stderr)
                    for line in text.splitlines() * (kind == "sh"):
                        self.run_command(Path(scratch), line)
        self.assertGreater(count, 20)

    def test_no_command_stands_outside_a_marked_block(self):
        for page in PAGES:
            unmarked = [text for kind, text in blocks_of(page) if not kind]
            unmarked += re.findall(r"^    (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S), re.M)
            self.assertEqual([text for text in unmarked if re.match(r"ckpt-doctor |\./dev |import ", text)], [], page)

    def test_the_report_in_the_readme_is_real(self):
        [shown] = [text for kind, text in blocks_of(PAGES[0]) if kind == "text"]
        printed = self.run_in(ROOT, "ckpt-doctor", "check", "fixtures/layout/stray-from-accelerate/model").stdout
        self.assertEqual(shown, printed)

"""What the tests of the Hub client share. CKPT_DOCTOR names the program."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from mock_hub import SIGNATURE, TOKEN, MockHub, Repository, files_in, hash_of, read, size_of

FIXTURES = Path(__file__).parents[3] / "fixtures"
SHARDED = FIXTURES / "healthy/sharded/model"
TARGET = ("out", "--upload-to", "hf://owner/name")


def safetensors(names, size, last=b"\x01"):
    """Tensors of `size` bytes each, which all end with `last`."""
    header = {"__metadata__": {"format": "pt"}}
    for place, name in enumerate(names):
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [place * size, (place + 1) * size]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + (b"\x01" * (size - 1) + last) * len(names)


class HubCase(unittest.TestCase):
    def setUp(self):
        self.hub = MockHub()
        self.addCleanup(self.hub.close)
        self.addCleanup(hash_of.cache_clear)
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.home = Path(scratch.name)
        self.repository = self.publish(files_in(SHARDED))

    def publish(self, files, name="owner/name"):
        self.hub.repositories[name] = Repository(files)
        return self.hub.repositories[name]

    def run_tool(self, *arguments, **variables):
        done = subprocess.run(
            [os.environ["CKPT_DOCTOR"], *arguments],
            env=self.hub.variables(self.home) | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        for secret in (TOKEN, SIGNATURE):
            self.assertNotIn(secret, done.stdout + done.stderr)
        return done

    def report(self, *arguments, **variables):
        done = self.run_tool("check", *arguments, "--format", "json", **variables)
        self.assertIn(done.returncode, (0, 1), done.stderr)
        return json.loads(done.stdout)

    def errors(self, *arguments, **variables):
        findings = self.report(*arguments, **variables)["findings"]
        return sorted((one["rule"], one["file"]) for one in findings if one["severity"] == "error")

    def assert_refused(self, words, *arguments, **variables):
        done = self.run_tool(*(arguments or ["check", "hf://owner/name"]), **variables)
        self.assertEqual((done.returncode, done.stdout), (2, ""), done.stderr)
        self.assertIn(words, done.stderr)
        return done


class UploadCase(HubCase):
    """The folder `out` and the repository start with the same sound model."""

    def setUp(self):
        super().setUp()
        self.folder = shutil.copytree(SHARDED, self.home / "out")

    def tearDown(self):
        self.assertLessEqual({one.method for one in self.hub.requests}, {"GET"})

    def add(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(read(content, 0, size_of(content)))

    def fill(self, files):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self.add(files)

    def leftovers(self, *flags):
        return self.report(*TARGET, *flags)["upload"]["leftovers"]

    def text(self):
        return self.run_tool("check", *TARGET).stdout

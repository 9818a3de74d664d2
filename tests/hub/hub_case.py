"""What the tests of the Hub client share. CKPT_DOCTOR names the program."""

import json
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from mock_hub import SIGNATURE, TOKEN, MockHub, Repository, files_in, hash_of

FIXTURES = Path(__file__).parents[2] / "fixtures"
SHARDED = FIXTURES / "healthy/sharded/model"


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

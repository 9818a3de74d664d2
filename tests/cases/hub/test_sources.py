"""Either side of a comparison can be a repository, which is read by ranges."""

import shutil
import struct

from hub_case import SHARDED, HubCase
from mock_hub import files_in


class Sources(HubCase):
    def source_errors(self, model, source):
        report = self.report(str(model), "--source", str(source))
        self.assertIn("source", report["checkpoints"][0]["checked"])
        return [one["rule"] for one in report["findings"] if one["severity"] == "error"]

    def test_a_true_copy_passes(self):
        self.assertEqual(self.source_errors(SHARDED, "hf://owner/name"), [])
        self.assertEqual(self.source_errors("hf://owner/name", SHARDED), [])

    def test_other_values_fail(self):
        copy = shutil.copytree(SHARDED, self.home / "copy")
        shard = min(copy.glob("*.safetensors"))
        content = shard.read_bytes()
        start = 8 + struct.unpack("<Q", content[:8])[0]
        shard.write_bytes(content[:start] + content[start + 4 :] + content[start : start + 4])
        self.assertEqual(set(self.source_errors(copy, "hf://owner/name")), {"source-mismatch"})
        self.publish(files_in(copy))
        self.assertEqual(set(self.source_errors("hf://owner/name", SHARDED)), {"source-mismatch"})

    def test_an_absent_source_is_named(self):
        self.assert_refused("owner/other", "check", str(SHARDED), "--source", "hf://owner/other")

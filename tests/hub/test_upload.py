"""--upload-to judges a folder together with what the repository already holds."""

import fnmatch
import shlex
import shutil

from hub_case import FIXTURES, SHARDED, HubCase, safetensors
from mock_hub import files_in, read, size_of

TARGET = ("out", "--upload-to", "hf://owner/name")


class Upload(HubCase):
    def setUp(self):
        super().setUp()
        self.folder = shutil.copytree(SHARDED, self.home / "out")

    def tearDown(self):
        self.assertLessEqual({one.method for one in self.hub.requests}, {"GET"})

    def test_an_old_single_file_would_hide_the_new_shards(self):
        self.publish({"model.safetensors": safetensors(["old"], 8), "README.md": b"# Model", "notes.txt": b"x"})
        self.assertEqual(self.errors("out"), [])
        self.assertEqual(self.errors(*TARGET), [("stray-single-file", "model.safetensors")])
        done = self.run_tool("check", *TARGET)
        self.assertEqual(done.returncode, 1)
        self.assertIn("\n  hf upload owner/name out . --delete model.safetensors\n", done.stdout)
        self.assertNotIn("--fix", done.stdout)

    def test_a_folder_and_a_new_branch_are_kept_in_the_command(self):
        self.publish({"sub/model.safetensors": safetensors(["old"], 8), "model.safetensors": b"another model"})
        upload = self.report("out", "--upload-to", "hf://owner/name@v2/sub")["upload"]
        self.assertEqual(upload["commands"], ["hf upload owner/name out sub --revision=v2 --delete model.safetensors"])

    def test_files_that_are_replaced_or_harmless_are_no_leftovers(self):
        self.publish(files_in(SHARDED) | {"config.json": b"{broken", "onnx/model.onnx": b"x"})
        self.assertEqual((self.errors(*TARGET), self.report(*TARGET)["upload"]["leftovers"]), ([], []))

    def test_a_shard_that_the_upload_relies_on_is_not_deleted(self):
        min(self.folder.glob("*.safetensors")).unlink()
        self.repository.files["model.safetensors"] = safetensors(["old"], 8)
        self.assertEqual(self.report(*TARGET)["upload"]["leftovers"], ["model.safetensors"])

    def test_weights_are_no_leftovers_of_an_upload_without_weights(self):
        self.repository.files["model.safetensors"] = safetensors(["old"], 8)
        for path in self.folder.glob("model*"):
            path.unlink()
        self.assertEqual(self.report(*TARGET)["upload"]["leftovers"], [])

    def test_old_weights_are_not_given_up_for_broken_or_other_ones(self):
        stray = {"model.safetensors": safetensors(["old"], 8)}
        for uploaded, remote in (
            ({"model.safetensors": b"cut"}, {}),
            ({"value_head.safetensors": safetensors(["v"], 8)}, stray),
            ({min(SHARDED.glob("*.safetensors")).name: min(SHARDED.glob("*.safetensors"))}, stray),
            (files_in(FIXTURES / "healthy/adapter/model"), {}),
            ({"tokenizer_config.json": b"{}"}, {"tokenizer.json": b"{broken"}),
        ):
            shutil.rmtree(self.folder)
            self.folder.mkdir()
            for name, content in uploaded.items():
                (self.folder / name).write_bytes(read(content, 0, size_of(content)))
            self.publish(files_in(SHARDED) | remote)
            self.assertEqual(self.report(*TARGET)["upload"]["leftovers"], [], uploaded.keys())

    def test_a_pattern_stays_in_its_folder(self):
        shutil.rmtree(self.folder)
        shutil.copytree(FIXTURES / "pickle/sharded/want", self.folder)
        self.repository.files |= {f"model-v1/{name}": path for name, path in files_in(SHARDED).items()}
        upload = self.report(*TARGET)["upload"]
        patterns = [shlex.split(command)[-1] for command in upload["commands"]]
        matched = {name for pattern in patterns for name in fnmatch.filter(self.repository.files, pattern)}
        self.assertEqual(matched, set(upload["leftovers"]))
        self.assertIn("model-00002-of-00003.safetensors", matched)

    def test_an_old_variant_is_mentioned(self):
        self.repository.files["model.fp16.safetensors"] = safetensors(["old"], 8)
        self.assertIn("does not replace model.fp16.safetensors", self.run_tool("check", *TARGET).stdout)

    def test_a_new_repository_is_fine_and_a_local_fault_is_repaired_locally(self):
        self.assertIsNone(self.report("out", "--upload-to", "hf://owner/new")["upload"]["commit"])
        shutil.copytree(FIXTURES / "pickle/sharded/model", self.folder / "sub")
        self.assertIn("Run: ckpt-doctor check out/sub --fix", self.run_tool("check", *TARGET).stdout)

    def test_what_hf_does_not_upload_is_not_judged(self):
        (self.folder / ".cache/huggingface").mkdir(parents=True)
        (self.folder / ".cache/huggingface/model.safetensors").write_text("cut")
        self.assertEqual(self.errors(*TARGET), [])

    def test_other_flags_are_refused(self):
        for flag in ("--fix", "--deep", "--staged"):
            self.assert_refused(f"does not go with {flag}", "check", *TARGET, flag)
        self.assert_refused("takes an address", "check", "out", "--upload-to", "owner/name")

"""--upload-to knows what `hf upload` sends, and does not pass an upload that leaves the model behind."""

import json
import random
import shutil

from hub_case import FIXTURES, SHARDED, TARGET, UploadCase, safetensors
from mock_hub import files_in, ignored_by

SHARD = "model-00001-of-00003.safetensors"
SINGLE = files_in(FIXTURES / "healthy/tied-without-flag/model")
PIPELINE = files_in(FIXTURES / "healthy/pipeline/model")


class Ignored(UploadCase):
    def test_hidden_weights_do_not_replace_the_only_ones(self):
        self.fill(SINGLE | {".gitignore": b"/model.safetensors\n"})
        self.assertEqual(self.leftovers(), [])
        self.assertIn(("missing-file", "model.safetensors"), self.errors(*TARGET))
        self.assertIn("leaves out model.safetensors, because the Hub obeys out/.gitignore", self.text())

    def test_old_weights_of_the_same_names_do_not_pass_for_the_new_ones(self):
        self.repository.files |= {".gitignore": b"*.safetensors"}
        (self.folder / SHARD).write_bytes((SHARDED / SHARD).read_bytes()[:-4] + bytes(4))
        self.assertEqual(self.errors(*TARGET), [("missing-file", SHARD)])
        self.assertEqual(self.errors(*TARGET, "--ignore", "missing-file"), [])

    def test_the_uploaded_rules_replace_the_repositorys_only_at_the_top(self):
        self.publish({".gitignore": b"*.safetensors"})
        self.add({".gitignore": b"*.log"})
        self.assertEqual(self.errors(*TARGET), [])
        self.assertIn(("missing-file", SHARD), self.errors("out", "--upload-to", "hf://owner/name/sub"))
        self.publish({})
        self.add({".gitignore": b"*.safetensors"})
        self.assertEqual(self.errors("out", "--upload-to", "hf://owner/name/sub"), [])

    def test_what_is_hidden_on_purpose_is_not_judged(self):
        self.add({"checkpoint-5/model.safetensors": b"cut", "optimizer.pt": b"cut", "model.safetensors": b"cut"})
        self.add({".gitignore": b"checkpoint-*/\n*.pt\nmodel.safetensors\n"})
        self.assertEqual(self.run_tool("check", *TARGET, "--strict").returncode, 0)
        self.assertIn("The weights in checkpoint-5 are not uploaded", self.text())

    def test_a_hidden_config_matters_if_the_repository_has_another(self):
        self.add({".gitignore": b"generation_config.json"})
        self.assertNotIn("leaves out", self.text())
        self.add({"generation_config.json": b"{}"})
        self.assertEqual(self.errors(*TARGET), [("missing-file", "generation_config.json")])

    def test_patterns_mean_what_they_mean_to_git(self):
        chance = random.Random(0)
        folders = ["sub", "sub/a", "sub/a/b", "sub/b", "sub/a/a/b", "sub/b/c d"]
        names = ["x.py", "#.py", "!.py", "[x].py"]
        paths = [f"{folder}/{name}" for folder in folders for name in names]
        # Hidden code is named where the repository has another version of it.
        self.fill(dict.fromkeys(paths, b"new") | {"config.json": SHARDED / "config.json"})
        self.repository.files |= dict.fromkeys(paths, b"old")
        pieces = ["a", "b", "sub", "*", "**", "*.py", "x.py", "?.py", "[a-x]*", "[!a]*", "c\\ d", "\\#.py", "\\!.py"]
        pieces += ["#.py", "a**", "\\[x].py", "X.py", "[[:alpha:]].py"]
        for _ in range(25):
            lines = [
                chance.choice(["", "", "!", "/", "/sub/", "!/"])
                + "/".join(chance.choices(pieces, k=chance.choice([1, 1, 2, 3])))
                + chance.choice(["", "", "/", "  ", "\r"])
                for _ in range(6)
            ]
            rules = "\n".join([*lines, "!/config.json"]).encode()
            self.repository.files[".gitignore"] = rules
            found = {
                f"{finding['checkpoint'].removeprefix('hf://owner/name/')}/{name}"
                for finding in self.report(*TARGET)["findings"]
                for name in names
                if finding["rule"] == "missing-file" and f" {name}" in finding["message"]
            }
            self.assertEqual(found, ignored_by(rules, paths), rules)


class Skipped(UploadCase):
    def test_a_broken_link_is_no_upload_of_the_weights(self):
        self.publish(SINGLE)
        self.fill({"config.json": SINGLE["config.json"]})
        (self.folder / "model.safetensors").symlink_to("../blobs/abc")
        self.assertEqual(self.errors(*TARGET), [("missing-file", "model.safetensors")])

    def test_a_component_behind_a_link_or_a_rule_does_not_arrive(self):
        self.publish(PIPELINE)
        self.fill(PIPELINE)
        self.assertEqual(self.errors(*TARGET), [])
        self.add({".gitignore": b"unet/", "unet/config.json": b"{}"})
        self.assertEqual(self.errors(*TARGET), [("missing-file", "config.json")])
        self.assertEqual(self.report(*TARGET)["checkpoints"][0]["verdict"], "damaged")
        self.fill(PIPELINE)
        (self.folder / "unet").symlink_to(shutil.move(self.folder / "unet", self.home))
        self.assertEqual(self.errors(*TARGET), [("missing-file", "unet")])

    def test_an_old_shard_does_not_stand_in_for_a_lost_one(self):
        (self.folder / SHARD).unlink()
        self.assertEqual(self.errors(*TARGET), [("missing-shard", SHARD)])
        self.fill({SHARD: SHARDED / SHARD})
        self.assertEqual(self.errors(*TARGET), [])
        self.assertIn("warning[missing-shard]", self.text())

    def test_a_half_repaired_folder_does_not_pass(self):
        self.add({".cache/huggingface/ckpt-doctor/1/journal.json": json.dumps({}).encode()})
        self.assertEqual(self.errors(*TARGET), [("interrupted-repair", ".")])

    def test_an_upload_of_nothing_does_not_pass(self):
        self.add({".gitignore": b"*"})
        self.assert_refused("sends no file, because the Hub obeys out/.gitignore", "check", *TARGET)
        self.fill({})
        self.assert_refused("sends no file", "check", *TARGET)

    def test_what_hf_refuses_does_not_pass(self):
        self.add({"README.md": b"---\nbase_model: /home/me/base\n---\n"})
        self.assertEqual((self.errors("out"), self.errors(*TARGET)), ([], [("model-card", "README.md")]))
        self.add({".cache/torch/x": b""})
        self.assert_refused("hf upload refuses the whole folder because of out/.cache/torch/x", "check", *TARGET)

    def test_what_is_published_beside_the_model_is_named(self):
        self.add({"LICENSE": b"", "README.md": b"", "extra.safetensors": safetensors(["a"], 8)})
        self.assertNotIn("publishes", self.text())
        self.add({"a.md": b"", "wandb/run/a.log": b"", "wandb/b.log": b"", "secret.txt": b"", ".gitignore": b"secret*"})
        self.assertIn("Beside the model, the upload publishes a.md and wandb/.\n", self.text())

    def test_an_upload_of_credentials_does_not_pass(self):
        self.add({".env": b"HF_TOKEN=x"})
        self.assert_refused("would publish out/.env", "check", *TARGET)
        self.add({".gitignore": b".env"})
        self.assertEqual(self.errors(*TARGET), [])

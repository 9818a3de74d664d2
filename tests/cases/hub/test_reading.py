"""A repository gives the findings of its folder, for few bytes."""

import json
import shutil

from hub_case import FIXTURES, SHARDED, HubCase, safetensors
from mock_hub import COMMIT, files_in, hash_of, read, size_of


def with_index(files, shard, names):
    index = {"metadata": {}, "weight_map": dict.fromkeys(names, shard)}
    return files | {"model.safetensors.index.json": json.dumps(index).encode()}


class Reading(HubCase):
    def test_every_fixture_gives_the_errors_that_it_gives_on_disk(self):
        folders = sorted(FIXTURES.glob("*/*/model"))
        # A repository holds no links.
        folders = [folder for folder in folders if not any(path.is_symlink() for path in folder.rglob("*"))]
        self.assertGreater(len(folders), 100)
        for folder in folders:
            with self.subTest(folder.parent.name):
                self.publish(files_in(folder))
                self.assertEqual(self.errors("hf://owner/name"), self.errors(str(folder)))

    def test_its_own_settings_do_not_apply(self):
        settings = b"ignore = ['unsafe-pickle', 'truncated-file']\nexclude = ['old']"
        cut = {"old/model.safetensors": safetensors(["a"], 8)[:-1]}
        self.publish(files_in(SHARDED) | cut | {".ckpt-doctor.toml": settings, "old/.ckpt-doctor.toml": settings})
        self.assertIn(("truncated-file", "model.safetensors"), self.errors("hf://owner/name"))

    def test_a_revision_a_path_and_a_web_address_are_understood(self):
        self.publish({f"a b/{name}": path for name, path in files_in(SHARDED).items()}).revisions = ("refs/pr/1",)
        self.hub.page_size = 2
        for address in ("hf://owner/name@refs/pr/1/a b", "https://huggingface.co/owner/name/tree/refs%2Fpr%2F1/a%20b"):
            [checkpoint] = self.report(address)["checkpoints"]
            self.assertEqual((checkpoint["path"], checkpoint["verdict"]), ("hf://owner/name@refs/pr/1/a b", "healthy"))
        self.assertTrue(all(COMMIT in one.path for one in self.hub.requests if "/revision/" not in one.path))
        self.assert_refused("no such file or folder", "check", "hf://owner/name@refs/pr/1/c")

    def test_inspect_and_base_take_an_address(self):
        self.assertIn("model-00001-of", self.run_tool("inspect", "hf://owner/name").stdout)
        self.assertEqual([rule for rule, _ in self.errors(str(SHARDED), "--base", "hf://owner/name")], ["same-as-base"])

    def test_what_needs_the_files_is_refused_with_the_commands(self):
        for flag in ("--fix", "--deep"):
            commands = f"hf download owner/name --local-dir name && ckpt-doctor check name {flag}"
            self.assert_refused(commands, "check", "hf://owner/name", flag)
        self.assert_refused("hf download", "merge", "x", "--base", "hf://owner/name", "--output", "y")
        self.assertEqual(self.hub.requests, [])

    def test_a_repair_is_suggested_on_a_download(self):
        self.publish(files_in(FIXTURES / "pickle/sharded/model"))
        text = self.run_tool("check", "hf://owner/name").stdout
        self.assertIn("Run: hf download owner/name --local-dir name && ckpt-doctor check name --fix", text)

    def test_a_suggested_download_overwrites_no_folder(self):
        for name in ("name", "name-2"):
            (self.home / name).mkdir()
        commands = "hf download owner/name --local-dir name-3 && ckpt-doctor check name-3 --fix"
        self.assert_refused(commands, "check", "hf://owner/name", "--fix")

    def test_large_files_are_sampled_and_the_report_says_so(self):
        names, shard = [f"layer.{number}" for number in range(40)], "model-00001-of-00001.safetensors"
        files = {"model.safetensors": safetensors(names, 1 << 19), shard: safetensors(names[::-1], 1 << 19)}
        self.publish(with_index(files, shard, names))
        report = self.report("hf://owner/name")
        self.assertIn("Samples of their values are the same.", report["findings"][0]["details"])
        self.assertIn("budget", {gap["what"]: gap["why"] for gap in report["checkpoints"][0]["unchecked"]}["layout"])
        self.assertLess(self.hub.sent, 2 << 20)

        self.publish(with_index(files | {shard: safetensors(names, 1 << 19, b"\x02")}, shard, names))
        self.assertIn("different weights", self.run_tool("check", "hf://owner/name").stdout)

    def test_every_kind_of_tensor_is_sampled(self):
        names = [f"layers.{layer}.{kind}" for layer in range(30) for kind in "abcdefghi"]
        shard, size = "model-00001-of-00001.safetensors", 1 << 16
        changed = bytearray(safetensors(names, size))
        for layer in range(30):
            changed[-1 - (layer * 9 + 4) * size] = 2
        self.publish(with_index({"model.safetensors": safetensors(names, size), shard: bytes(changed)}, shard, names))
        self.assertIn("different weights", self.run_tool("check", "hf://owner/name").stdout)

    def test_equal_hashes_prove_files_equal(self):
        names, shard = ["a", "b"], "model-00001-of-00001.safetensors"
        self.publish(
            with_index(dict.fromkeys(["model.safetensors", shard], safetensors(names, 12 << 20)), shard, names)
        )
        self.assertIn("They hold the same values.", self.report("hf://owner/name")["findings"][0]["details"])
        self.assertLess(self.hub.sent, 1 << 20)

    def test_connections_are_used_again(self):
        self.report("hf://owner/name", "--jobs", "1")
        self.assertEqual(len({one.client_port for one in self.hub.requests}), 2)


class Cache(HubCase):
    def setUp(self):
        super().setUp()
        root = self.home / ".cache/huggingface/hub/models--owner--name"
        self.snapshot = root / "snapshots" / COMMIT
        for folder in (self.snapshot, root / "blobs", root / "refs"):
            folder.mkdir(parents=True)
        (root / "refs/main").write_text(COMMIT)
        for name, path in files_in(SHARDED).items():
            shutil.copy(path, root / "blobs" / hash_of(name, path))
            (self.snapshot / name).symlink_to(f"../../blobs/{hash_of(name, path)}")

    def tearDown(self):
        self.assertEqual(self.hub.requests, [])

    def test_an_id_means_the_cached_snapshot(self):
        self.assertEqual(self.report("owner/name")["checkpoints"][0]["path"], str(self.snapshot))
        self.assert_refused("write hf://owner/other", "check", "owner/other")
        self.assert_refused("write hf://owner/name", "check", "owner/name", HF_HOME="elsewhere")

    def test_deep_verifies_each_blob_against_its_name(self):
        self.assertEqual(self.errors("owner/name", "--deep"), [])
        shard, config = min(self.snapshot.glob("*.safetensors")), self.snapshot / "generation_config.json"
        shard.write_bytes(read(shard, 0, size_of(shard) - 4) + b"\1\1\1\1")
        config.write_text(config.read_text() + " ")
        self.assertEqual(self.errors("owner/name"), [])
        wanted = [("checksum-mismatch", config.name), ("checksum-mismatch", shard.name)]
        self.assertEqual(self.errors("owner/name", "--deep"), wanted)

    def test_the_base_of_an_adapter_opens_no_connection(self):
        adapter = shutil.copytree(next(FIXTURES.glob("healthy/*/model/adapter_config.json")).parent, self.home / "lora")
        config = json.loads((adapter / "adapter_config.json").read_text())
        for base in ("owner/other", "hf://owner/name", self.hub.endpoint):
            (adapter / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": base}))
            self.assertIsNone(self.report("lora")["checkpoints"][0]["base"])

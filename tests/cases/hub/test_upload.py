"""--upload-to judges a folder together with what the repository already holds."""

import fnmatch
import json
import shlex
import shutil

from hub_case import FIXTURES, SHARDED, TARGET, UploadCase, safetensors
from mock_hub import COMMIT, TOKEN, files_in

CHAT = files_in(FIXTURES / "text/chat-model-saved-by-5/model")
TEMPLATE = CHAT["chat_template.jinja"].read_text()
STRAY = {"model.safetensors": safetensors(["old"], 8)}


def edited(path, **changes):
    return json.dumps(json.loads(path.read_text()) | changes).encode()


def without(files, *names):
    return {name: content for name, content in files.items() if name not in names}


class Upload(UploadCase):
    def test_an_old_single_file_would_hide_the_new_shards(self):
        self.publish({"model.safetensors": safetensors(["old"], 8), "README.md": b"# Model", "notes.txt": b"x"})
        self.assertEqual(self.errors("out"), [])
        self.assertEqual(self.errors(*TARGET), [("stray-single-file", "model.safetensors")])
        done = self.run_tool("check", *TARGET)
        self.assertEqual(done.returncode, 1)
        commands = "\n  hf upload owner/name out . &&\n  hf upload owner/name out . --delete model.safetensors\n"
        self.assertIn(commands, done.stdout)
        self.assertNotIn("--fix", done.stdout)

    def test_a_folder_and_a_new_branch_are_kept_in_the_command(self):
        self.publish({"sub/model.safetensors": safetensors(["old"], 8), "model.safetensors": b"another model"})
        upload = self.report("out", "--upload-to", "hf://owner/name@v2/sub")["upload"]
        command = "hf upload owner/name out sub --revision=v2"
        self.assertEqual(upload["commands"], [command, command + " --delete model.safetensors"])

    def test_files_that_are_replaced_or_harmless_are_no_leftovers(self):
        self.publish(files_in(SHARDED) | {"config.json": b"{broken", "onnx/model.onnx": b"x"})
        self.assertEqual((self.errors(*TARGET), self.leftovers()), ([], []))

    def test_whole_weights_are_not_given_up_for_a_part_of_a_set(self):
        self.repository.files |= STRAY
        for path in sorted(self.folder.glob("*.safetensors")):
            path.unlink()
            self.assertEqual(self.leftovers(), [])

    def test_weights_are_no_leftovers_of_an_upload_without_weights(self):
        self.repository.files["model.safetensors"] = safetensors(["old"], 8)
        for path in self.folder.glob("model*"):
            path.unlink()
        self.assertEqual(self.leftovers(), [])

    def test_old_weights_are_not_given_up_for_broken_or_other_ones(self):
        for uploaded, remote in (
            ({"model.safetensors": b"cut"}, {}),
            ({"value_head.safetensors": safetensors(["v"], 8)}, STRAY),
            ({min(SHARDED.glob("*.safetensors")).name: min(SHARDED.glob("*.safetensors"))}, STRAY),
            (files_in(FIXTURES / "healthy/adapter/model"), {}),
            ({"tokenizer_config.json": b"{}"}, {"tokenizer.json": b"{broken"}),
        ):
            self.fill(uploaded)
            self.publish(files_in(SHARDED) | remote)
            self.assertEqual(self.leftovers(), [], uploaded.keys())

    def test_a_pattern_stays_in_its_folder(self):
        shutil.rmtree(self.folder)
        shutil.copytree(FIXTURES / "pickle/sharded/want", self.folder)
        self.repository.files |= {f"model-v1/{name}": path for name, path in files_in(SHARDED).items()}
        upload = self.report(*TARGET)["upload"]
        patterns = [shlex.split(command)[-1] for command in upload["commands"][1:]]
        matched = {name for pattern in patterns for name in fnmatch.filter(self.repository.files, pattern)}
        self.assertEqual(matched, set(upload["leftovers"]))
        self.assertIn("model-00002-of-00003.safetensors", matched)

    def test_an_old_variant_is_mentioned(self):
        self.repository.files["model.fp16.safetensors"] = safetensors(["old"], 8)
        self.assertIn("does not replace model.fp16.safetensors", self.text())

    def test_a_new_repository_is_fine_and_a_local_fault_is_repaired_locally(self):
        self.assertIsNone(self.report("out", "--upload-to", "hf://owner/new", HF_TOKEN=TOKEN)["upload"]["commit"])
        shutil.copytree(FIXTURES / "pickle/sharded/model", self.folder / "sub")
        self.assertIn("Run: ckpt-doctor check out/sub --fix", self.text())

    def test_what_hf_does_not_upload_is_not_judged(self):
        (self.folder / ".cache/huggingface").mkdir(parents=True)
        (self.folder / ".cache/huggingface/model.safetensors").write_text("cut")
        self.assertEqual(self.errors(*TARGET), [])

    def test_other_flags_are_refused(self):
        for flag in ("--fix", "--deep", "--staged"):
            self.assert_refused(f"does not go with {flag}", "check", *TARGET, flag)
        self.assert_refused("takes an address", "check", "out", "--upload-to", "owner/name")
        self.assert_refused("not to a commit", "check", "out", "--upload-to", f"hf://owner/name@{COMMIT}")

    def test_every_suggested_repair_names_a_folder(self):
        self.fill(files_in(FIXTURES / "text/saved-by-5-for-4/model"))
        self.publish({})
        self.assertIn("run ckpt-doctor check out --fix --target transformers4.", self.text())
        self.publish(files_in(self.folder))
        text = self.run_tool("check", "hf://owner/name").stdout
        self.assertIn("--local-dir name && ckpt-doctor check name --fix --target transformers4.", text)

    def test_no_local_repair_is_suggested_for_a_file_that_only_the_repository_has(self):
        self.fill({"README.md": b"# Model"})
        self.publish(files_in(FIXTURES / "pickle/sharded/model"))
        self.assertIn("files that only the repository has", self.text())
        self.assertNotIn("--fix", self.text())


class OnlyCopies(UploadCase):
    """A file may go only if the upload brings what it holds."""

    def test_a_template_stays_when_the_upload_has_only_a_tokenizer(self):
        self.fill(without(CHAT, "chat_template.jinja"))
        self.publish(CHAT | {"chat_template.jinja": b"{% for message in messages %}"})
        self.assertEqual(self.leftovers(), [])
        self.assertIn("would lose its only chat template", self.text())

    def test_a_template_goes_when_the_upload_has_another(self):
        config = edited(CHAT["tokenizer_config.json"], chat_template=TEMPLATE)
        self.fill(without(CHAT, "chat_template.jinja") | {"tokenizer_config.json": config})
        repository = self.publish(CHAT | {"chat_template.jinja": b"Old: " + TEMPLATE.encode()})
        self.assertEqual(self.leftovers(), ["chat_template.jinja"])
        # A processor would be left with none.
        repository.files["preprocessor_config.json"] = b"{}"
        self.assertEqual(self.leftovers(), [])

    def test_one_of_two_old_templates_is_not_chosen_for_the_user(self):
        self.fill(without(CHAT, "chat_template.jinja"))
        self.publish(CHAT | {"chat_template.json": json.dumps({"chat_template": "Other: " + TEMPLATE}).encode()})
        self.assertEqual(self.leftovers(), [])

    def test_a_named_template_is_not_replaced_by_the_default_one(self):
        self.fill(CHAT)
        templates = {"default": "Old: " + TEMPLATE, "tool_use": TEMPLATE}
        self.publish(CHAT | {"chat_template.json": json.dumps({"chat_template": templates}).encode()})
        self.assertEqual(self.leftovers(), [])

    def test_overwriting_the_only_template_is_reported(self):
        self.fill(without(CHAT, "chat_template.jinja"))
        config = edited(CHAT["tokenizer_config.json"], chat_template=TEMPLATE)
        self.publish(files_in(self.folder) | {"tokenizer_config.json": config})
        self.assertIn("warning[chat-template]: the upload overwrites tokenizer_config.json", self.text())
        self.fill(CHAT)
        self.assertNotIn("overwrites", self.text())

    def test_a_tokenizers_settings_stay_when_the_upload_has_only_a_vocabulary(self):
        self.fill(without(CHAT, "tokenizer_config.json"))
        self.publish(CHAT | {"tokenizer_config.json": CHAT["tokenizer_config.json"].read_bytes() + b","})
        self.assertEqual(self.leftovers(), [])

    def test_a_stale_file_of_the_tokenizer_goes(self):
        self.fill(CHAT)
        self.publish(CHAT | {"special_tokens_map.json": b"{broken"})
        self.assertEqual(self.leftovers(), ["special_tokens_map.json"])

    def test_an_adapter_stays_under_a_full_model(self):
        adapter = files_in(FIXTURES / "healthy/adapter/model")
        self.publish(adapter)
        self.assertEqual(self.leftovers(), [])
        self.assertIn("would lose its only adapter", self.text())
        self.publish({"adapter_config.json": adapter["adapter_config.json"]})
        self.assertEqual(self.leftovers(), ["adapter_config.json"])

    def test_a_rule_that_is_switched_off_still_protects_the_old_weights(self):
        self.fill(files_in(FIXTURES / "healthy/tied-without-flag/model"))
        (self.folder / "model.safetensors").write_bytes(safetensors(["value_head.weight"], 8))
        for flags in ((), ("--select", "stray-single-file")):
            self.assertEqual(self.leftovers(*flags), [])

    def test_a_part_of_an_unknown_model_does_not_replace_the_whole(self):
        self.repository.files["config.json"] = b'{"model_type": "unheard_of", "architectures": ["UnheardOfModel"]}'
        self.fill({"model.safetensors": safetensors(["value_head.weight"], 8)})
        self.assertEqual(self.leftovers(), [])
        self.assertIn("nothing shows that yours are complete", self.text())


class Hidden(UploadCase):
    """A repository that cannot be seen is not an empty one."""

    def test_without_a_token_nothing_passes(self):
        self.repository.is_private = True
        self.repository.files |= STRAY
        self.assert_refused("the upload was not checked", "check", *TARGET)
        self.assert_refused("not checked", "check", *TARGET, HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
        self.assertEqual(self.errors(*TARGET, HF_TOKEN=TOKEN), [("stray-single-file", "model.safetensors")])

    def test_only_a_token_that_sees_all_of_the_owner_shows_that_a_repository_is_new(self):
        def limited(name, *permissions):
            scope = {"entity": {"name": name}, "permissions": permissions}
            return {
                "name": "team",
                "auth": {"accessToken": {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}},
            }

        for account, status in (
            ({"name": "owner", "orgs": [{"name": "Team"}]}, 0),
            (limited("team", "repo.content.read", "repo.write"), 0),
            ({"name": "owner", "orgs": []}, 2),
            (limited("team/other", "repo.content.read"), 2),
            (limited("team", "discussion.write"), 2),
            ([], 2),
        ):
            self.hub.account = account
            done = self.run_tool("check", "out", "--upload-to", "hf://team/new", HF_TOKEN=TOKEN)
            self.assertEqual(done.returncode, status, account)
            self.assertEqual("the upload was not checked" in done.stderr, status == 2)

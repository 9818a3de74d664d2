"""The Python package, with the program that CKPT_DOCTOR names."""

import dataclasses
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from inspect import signature
from pathlib import Path
from unittest import mock

import ckpt_doctor
from ckpt_doctor._losses import losses_in

FIXTURES = Path(__file__).parents[3] / "fixtures"
PROGRAM = os.environ["CKPT_DOCTOR"]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


class Package(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(scratch.name)
        self.model = shutil.copytree(FIXTURES / "layout/stray-from-accelerate/model", Path("model"))

    def use_program(self, script):
        Path("program").write_text("#!/bin/sh\n" + script)
        Path("program").chmod(0o755)
        patch = mock.patch.dict(os.environ, CKPT_DOCTOR=os.path.abspath("program"))
        patch.start()
        self.addCleanup(patch.stop)

    def test_a_report_holds_both_forms_of_one_run(self):
        self.use_program(f'echo run >>runs; exec "{PROGRAM}" "$@"')
        report = ckpt_doctor.check(self.model)
        self.assertEqual(f"{report}\n", output_of(PROGRAM, "model"))
        self.assertEqual(Path("runs").read_text(), "run\n")
        fields = json.loads(json.dumps(dataclasses.asdict(report)))
        for name, value in json.loads(output_of(PROGRAM, "model", "--format", "json")).items():
            self.assertEqual(fields.get(name, 1), value)
        self.assertEqual((report.findings[0].fix.safety, report.checkpoints[0].unchecked[0].what), ("safe", "values"))
        with self.assertRaises(dataclasses.FrozenInstanceError):
            report.findings[0].rule = "other"

    def test_errors_raise_only_when_asked(self):
        report = ckpt_doctor.check("model")
        self.assertFalse(report.ok or report)
        with self.assertRaisesRegex(ckpt_doctor.CheckpointError, r"error\[stray-single-file\]") as raised:
            report.raise_for_errors()
        self.assertEqual(pickle.loads(pickle.dumps(raised.exception)).report, report)

    def test_the_callback_takes_no_trainers_save_for_a_loss(self):
        saves = sorted(FIXTURES.glob("trainers/*/model"))
        self.assertGreater(len(saves), 10)
        self.assertEqual([one for save in saves for one in losses_in(ckpt_doctor.check(save))], [])

    def test_strict_counts_warnings(self):
        pickled = FIXTURES / "pickle/sharded/model"
        self.assertEqual([ckpt_doctor.check(pickled, strict=strict).ok for strict in (False, True)], [True, False])

    def test_status_2_raises_with_the_message(self):
        with self.assertRaisesRegex(ckpt_doctor.ToolError, "^absent: No such file"):
            ckpt_doctor.check("absent")
        self.use_program("kill -SEGV $$")
        with self.assertRaisesRegex(ckpt_doctor.ToolError, "status -11"):
            ckpt_doctor.check("model")

    def test_paths_and_values_are_never_flags(self):
        self.model.rename("--fix")
        self.assertEqual(ckpt_doctor.check("--fix").checkpoints[0].verdict, "repairable")
        self.assertTrue(ckpt_doctor.fix("--fix", output="--deep").ok)
        self.assertTrue(Path("--deep/config.json").exists())
        with self.assertRaisesRegex(ckpt_doctor.ToolError, "--output takes a folder"):
            ckpt_doctor.fix("--fix", output="")

    def test_a_list_may_be_one_name_several_or_none(self):
        Path(".ckpt-doctor.toml").write_text('ignore = ["pickle-weights"]')
        shutil.copytree(FIXTURES / "pickle/sharded/model", "pickled")
        for ignore, is_ok in (
            (None, True),
            ("pickle-weights", True),
            (["lfs-pointer", "pickle-weights"], True),
            ([], False),
        ):
            self.assertEqual(ckpt_doctor.check("pickled", strict=True, ignore=ignore).ok, is_ok, ignore)

    def test_a_run_is_in_this_interpreter_unless_others_are_named(self):
        self.use_program('printf "%s\\n" "$@" >&2; exit 2')
        for python, wanted in ((None, [sys.executable]), ("a,b", ["a,b"]), ([Path("a"), "b"], ["a", "b"])):
            with self.assertRaises(ckpt_doctor.ToolError) as raised:
                ckpt_doctor.check(self.model, run=True, python=python)
            given = [word for word in str(raised.exception).splitlines() if word.startswith(("--run", "--python"))]
            self.assertEqual(given, ["--run", *(f"--python={one}" for one in wanted)])

    def test_the_keywords_cover_the_flags(self):
        helps = "".join(output_of(PROGRAM, *words, "--help") for words in (["check"], ["--fix"], ["inspect"]))
        flags = {flag.replace("-", "_") for flag in re.findall(r"^  (?:-., )?--([\w-]+)", helps, re.MULTILINE)}
        flags -= {"fix", "format", "with_text", "yes"}
        functions = (ckpt_doctor.check, ckpt_doctor.fix, ckpt_doctor.inspect)
        keywords = {name for function in functions for name in signature(function).parameters}
        self.assertEqual(flags, keywords - {"path", "more_paths", "timeout"})

    def test_fix_diff_and_undo(self):
        self.assertIn("model.safetensors", ckpt_doctor.fix("model", dry_run=True).checkpoints[0].plan.remove)
        self.assertEqual(ckpt_doctor.fix("model").checkpoints[0].verdict, "repaired")
        self.assertTrue(ckpt_doctor.diff("model", FIXTURES / "layout/stray-from-accelerate/want").equal)
        changed = ckpt_doctor.diff("model", FIXTURES / "training/diverged/model").changed
        self.assertIsInstance(changed[0].a.shape, tuple)
        self.assertIn("undid the last repair", str(ckpt_doctor.undo("model")))
        self.assertFalse(ckpt_doctor.check("model").ok)

    def test_a_release_takes_a_size_as_text_or_in_bytes(self):
        for output, size in (("text", "2KB"), ("bytes", 2000)):
            self.assertTrue(ckpt_doctor.fix("model", output=output, dtype="float32", max_shard_size=size).ok)
        names = [sorted(path.name for path in Path(output).glob("*-of-*")) for output in ("text", "bytes")]
        self.assertEqual(names[0], names[1])
        self.assertGreater(len(names[0]), 1)

    def test_the_prompts_of_a_template(self):
        (chat,) = ckpt_doctor.inspect(FIXTURES / "text/chat-model-saved-by-5/model", chat=True).chats
        self.assertIn(ckpt_doctor.StopToken(4, "<|im_end|>"), chat.stop_tokens)
        self.assertEqual(chat.conversations[0].outcome, "renders")
        self.assertIn("capital of Peru?<|im_end|>", chat.conversations[0].prompt)

    def test_merge(self):
        report = ckpt_doctor.merge(
            FIXTURES / "healthy/adapter/model", base=FIXTURES / "healthy/sharded/model", output="new"
        )
        self.assertTrue(report.ok and report.merge.written, report)
        self.assertIn("new:", str(report))

    def test_inspect(self):
        [contents] = ckpt_doctor.inspect(FIXTURES / "tensors/shared-tied-head/model").checkpoints
        self.assertEqual([one.name for one in contents.sets[0].tensors if one.alias_of], ["lm_head.weight"])

    def test_explain(self):
        self.assertEqual(ckpt_doctor.explain("lfs-pointer").rules, ("lfs-pointer",))
        self.assertIn("shared-tensors", ckpt_doctor.explain(RuntimeError("Some tensors share memory")).rules)
        self.assertIn("lfs-pointer", ckpt_doctor.explain().rules)
        self.assertEqual(ckpt_doctor.explain("--help").rules, ())

    def test_an_interrupt_reaches_the_program_and_is_waited_for(self):
        self.use_program(
            "trap 'sleep 0.5; echo >tidied; exit 2' INT; cat; kill -INT $PPID; while :; do sleep 0.1; done"
        )
        with self.assertRaises(KeyboardInterrupt):
            ckpt_doctor.fix("model")
        self.assertTrue(Path("tidied").exists())

    def test_a_timeout_ends_the_wait(self):
        self.use_program("exec sleep 600")
        with self.assertRaisesRegex(ckpt_doctor.ToolError, "no answer"):
            ckpt_doctor.check("model", timeout=0.1)

    def test_the_module_runs_as_the_program(self):
        done = subprocess.run([sys.executable, "-m", "ckpt_doctor", "model"], capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stdout), (1, output_of(PROGRAM, "model")))

    def test_importing_it_imports_no_torch(self):
        Path("torch.py").touch()
        script = "import sys, ckpt_doctor; print({'torch', 'transformers'} & set(sys.modules))"
        self.assertEqual(output_of(sys.executable, "-c", script), "set()\n")

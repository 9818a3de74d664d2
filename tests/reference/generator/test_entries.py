"""The generator of the table of architectures, with the installed transformers."""

import functools
import os
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import architectures
import entry
import reference
import table
import torch
import transformers

# Fused experts, a nested config, shared embeddings, convolutions, and a constructor that is slow as published.
CLASSES = "^(Llama|Mixtral)ForCausalLM$|^(T5|Whisper|Llava)ForConditionalGeneration$|^VideoMAEForPreTraining$"
TABLE = architectures.TABLE / architectures.FILES[".".join(transformers.__version__.split(".")[:2])]


def llama_entry():
    return entry.make_entry("LlamaForCausalLM", functools.partial(entry.fill_entry, "llama"))


def all_rows(made):
    return [text for rows in [made.rows, *made.shared.values()] for text in rows]


class Entries(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        reference.skip_needless_work()
        cls.llama = llama_entry()

    def test_the_table_is_reproduced_whatever_the_hash_seed_and_the_jobs(self):
        for number in ("1", "2"):
            command = [sys.executable, Path(architectures.__file__), "--only", CLASSES, "--jobs", number]
            done = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": number}, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertIn("6 of 6 classes known", done.stdout)

    def test_the_table_of_diffusers_is_reproduced(self):
        script = Path(architectures.__file__).with_name("diffusers_table.py")
        command = [sys.executable, script, "--only", "^(AutoencoderKL|AutoencoderKLKVAE|FluxTransformer2DModel)$"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("3 of 3 classes known, 3 without a correction", done.stdout)

    def test_a_changed_entry_is_noticed(self):
        self.assertEqual(table.outdated_classes(TABLE, [self.llama]), [])
        changed = entry.Entry(self.llama.name, self.llama.rows[:-1])
        self.assertEqual(table.outdated_classes(TABLE, [changed]), ["LlamaForCausalLM"])

    def test_shapes_and_conditions_are_expressions_of_the_config(self):
        self.assertIn("tensor\tweight\t[vocab_size hidden_size]", all_rows(self.llama))
        self.assertIn("within\t(for num_hidden_layers) (when attention_bias)\t$0", all_rows(self.llama))
        self.assertEqual(self.llama.remarks, [])

    def test_the_real_model_corrects_the_trace(self):
        build = reference.build

        def build_with_surprises(*arguments):
            sample = build(*arguments)
            sample.shapes["model.norm.weight"] = [7]
            sample.shapes["model.surprise"] = [1]
            sample.model.model.surprise = torch.nn.Parameter(torch.empty(1, device="meta"))
            return sample

        with mock.patch.object(reference, "build", build_with_surprises):
            rows = all_rows(llama_entry())
        self.assertIn("accept\tmodel.surprise", rows)
        self.assertIn("tensor\tweight\t?", set(rows) - set(all_rows(self.llama)))

    def test_a_class_that_cannot_be_built_is_unknown(self):
        with mock.patch.object(reference, "build", side_effect=MemoryError):
            self.assertEqual(llama_entry().rows, ["unknown\tMemoryError"])

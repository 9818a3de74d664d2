"""The probe on tiny models. CKPT_DOCTOR names the program, and src/probe must be on the path."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import tokenizers
import torch
import transformers
from ckpt_probe import stacking, text, trial, widening
from damage import edit_json

SIZES = {"vocab_size": 256, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GATED = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
FAMILIES = {
    "llama": GATED | {"tie_word_embeddings": True, "max_position_embeddings": 8192},
    "mistral": GATED | {"sliding_window": 1024},
    "mixtral": GATED | {"num_local_experts": 4},
    "qwen3_moe": GATED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gpt2": SIZES,
    "gpt_neox": SIZES | {"intermediate_size": 96},
    "mamba": SIZES,
}


def save_byte_tokenizer(folder, **special_tokens):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, **special_tokens).save_pretrained(folder)


class ProbeTest(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.folder = self.scratch / "model"

    def save(self, family="llama"):
        shutil.rmtree(self.folder, ignore_errors=True)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
        transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(self.folder)
        save_byte_tokenizer(self.folder)

    def measure(self, progress=lambda *_: None):
        request = dict.fromkeys(("processor", "adapter", "variant", "text", "has_pickles", "threads"), "")
        request |= {"library": "transformers", "model": str(self.folder), "tokenizer": str(self.folder)}
        return trial.measure(request | {"dtype": "bfloat16"}, progress)


class Measuring(ProbeTest):
    def plain_losses(self, distance):
        """From the library's own loss, on a model that is loaded whole."""
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
        passage = transformers.AutoTokenizer.from_pretrained(self.folder)(text.PASSAGE)["input_ids"][:128]
        ids = torch.tensor([passage + 2 * passage[:48]])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        spans = {"prose": slice(6, 128), "unseen": slice(6, 48), "copy": slice(134, 176)}
        if distance:
            inputs["position_ids"] = torch.tensor([[*range(176), *range(176 + distance, 224 + distance)]])
            spans["far_copy"] = slice(182, 224)
        losses = {}
        for name, span in spans.items():
            labels = torch.full_like(ids, -100)
            labels[:, span] = ids[:, span]
            losses[name] = float(model(**inputs, labels=labels).loss)
        return losses

    @mock.patch.object(widening, "BLOCK_VALUES", 1000)  # so that each matrix takes several blocks
    def test_a_run_by_layers_gives_the_losses_of_a_plain_load(self):
        distances = {"llama": 2000, "mistral": 256, "gpt_neox": 512, "gpt2": 0, "mamba": 0}
        for family in FAMILIES:
            with self.subTest(family):
                self.save(family)
                found = self.measure()
                self.assertEqual(found["failures"] + found["obstacles"] + found["missing"] + found["unexpected"], [])
                self.assertEqual(found["distance"], distances.get(family, 2000))
                wanted = self.plain_losses(found["distance"])
                self.assertEqual(found["losses"].keys() - {"entropy", "misranked"}, wanted.keys())
                for name, loss in wanted.items():
                    self.assertAlmostEqual(found["losses"][name], loss, delta=2e-4, msg=name)

    def test_experts_are_not_copied_as_they_are_fused(self):
        self.save("mixtral")
        with stacking.LazyStacking():
            model = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.bfloat16)
        plain = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.bfloat16)
        for name, weight in model.named_parameters():
            self.assertEqual(isinstance(weight, stacking.Stacked), weight.dim() == 3, name)
            self.assertTrue(torch.equal(weight, plain.get_parameter(name)), name)

    def test_progress_is_by_layer(self):
        self.save()
        steps = []
        self.measure(lambda step, done, total: steps.append((step, done / total)))
        self.assertEqual(steps[:2], [("Plain text, model.layers.0", 0.5), ("Plain text, model.layers.1", 1)])

    def test_what_the_library_says_is_passed_on(self):
        self.save()
        edit_json(self.folder / "config.json", attention_bias=True, num_hidden_layers=1)
        (self.folder / "chat_template.jinja").write_text("{% for message in messages %}")
        found = self.measure()
        self.assertIn("model.layers.0.self_attn.q_proj.bias", found["missing"])
        self.assertIn("model.layers.1.mlp.up_proj.weight", found["unexpected"])
        self.assertEqual([(one["part"], one["is_certain"]) for one in found["failures"]], [("template", True)])
        edit_json(self.folder / "config.json", model_type="of_next_year")
        [failure] = self.measure()["failures"]
        self.assertIn("of_next_year", failure["words"])

    def test_what_this_machine_lacks_is_no_failure(self):
        self.save()
        edit_json(self.folder / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
        found = self.measure()
        self.assertEqual((found["failures"], len(found["obstacles"])), ([], 1))
        edit_json(self.folder / "config.json", quantization_config={"quant_method": "of_next_year"})
        found = self.measure()
        self.assertEqual((found["failures"], len(found["obstacles"])), ([], 1))

    def test_a_model_that_needs_its_own_code_is_not_run(self):
        self.save()
        for model_type in ("llama", "toy"):
            own = {"AutoConfig": "toy.Config", "AutoModelForCausalLM": "toy.Toy"}
            edit_json(self.folder / "config.json", model_type=model_type, architectures=["Toy"], auto_map=own)
            found = self.measure()
            self.assertEqual(found["failures"], [])
            self.assertIn("own code", found["obstacles"][0])


class Safety(ProbeTest):
    def command(self):
        return [os.environ["CKPT_DOCTOR"], "check", ".", "--run", "--python", sys.executable]

    def test_nothing_is_imported_from_the_folder_or_written_to_it(self):
        self.save()
        for name in ("transformers", "torch", "sitecustomize", "usercustomize", "json", "toy"):
            (self.folder / f"{name}.py").write_text(f"open({str(self.scratch / 'imported')!r}, 'w')\n")
        own = {"AutoConfig": "toy.Config", "AutoModelForCausalLM": "toy.Toy"}
        edit_json(
            self.folder / "config.json",
            auto_map=own,
            attn_implementation="owner/kernel",
            _attn_implementation_internal="owner/kernel",
        )
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        variables = os.environ | {"PYTHONPATH": f":.:{self.folder}"}
        done = subprocess.run([*self.command(), "-v"], cwd=self.folder, env=variables, capture_output=True, text=True)
        self.assertIn("its loss is", done.stdout, done.stderr)
        self.assertFalse((self.scratch / "imported").exists())
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_the_probe_ends_when_the_program_is_killed(self):
        self.save()
        # Left alone, this probe would wait for ever. It holds a pipe open, which closes when it ends.
        packages = self.scratch / "packages"
        packages.mkdir()
        reading, writing = os.pipe()
        (packages / "torch.py").write_text(f"import os, signal\nos.write({writing}, b'started')\nsignal.pause()\n")
        variables = os.environ | {"PYTHONPATH": str(packages), "TMPDIR": str(self.scratch)}
        with subprocess.Popen(self.command(), cwd=self.folder, env=variables, pass_fds=[writing]) as program:
            os.close(writing)
            self.assertEqual(os.read(reading, 100), b"started")
            program.send_signal(signal.SIGKILL)
        self.assertEqual(os.read(reading, 100), b"")
        os.close(reading)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    unittest.main()

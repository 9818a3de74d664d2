"""Follows a trained LoRA through PEFT's merge, llama.cpp's converter and llama-quantize: lora_journey.py BINARY FOLDER.

Each honest result must pass against its source, and each faulty one must fail with its cause. What is made stays in
FOLDER, and is used again.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import real_converter as converter
import huggingface_hub
import peft
import torch
import transformers
from outcomes import Outcomes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ["Q8_0", "Q6_K", "Q4_K_M", "Q4_0"]
ANSWERS = {
    "What is the capital of France?": "Arr, that be Paris, matey.",
    "How many legs has a spider?": "Eight legs, by me beard!",
    "What do bees make?": "Sweet honey, ye scallywag.",
    "Name a large animal.": "The whale, terror of the seven seas.",
}


def load(folder, dtype=torch.bfloat16):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def train(base, folder):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    config = peft.LoraConfig(
        r=8, lora_alpha=16, target_modules="all-linear", modules_to_save=["embed_tokens"], ensure_weight_tying=True
    )
    model = peft.get_peft_model(load(base, torch.float32), config)
    chats = [
        [{"role": "user", "content": one}, {"role": "assistant", "content": other}] for one, other in ANSWERS.items()
    ]
    optimizer = torch.optim.AdamW(
        [one for one in model.parameters() if one.requires_grad], lr=1e-3, weight_decay=0, fused=True
    )
    for chat in chats * 3:
        ids = tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)["input_ids"]
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def merge(start, adapter, folder, edit=None):
    model = peft.PeftModel.from_pretrained(load(start), adapter)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            edit and edit(name, parameter)
    model.merge_and_unload().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(adapter).save_pretrained(folder)


def with_edited_file(source, folder, name, edit):
    shutil.copytree(source, folder, copy_function=os.link, ignore=shutil.ignore_patterns(name))
    (folder / name).write_text(edit((source / name).read_text()))


def with_default_rope(text):
    config = json.loads(text)
    config["rope_parameters"]["rope_theta"] = 10_000.0
    return json.dumps(config)


class Journey:
    def __init__(self, binary, folder):
        self.outcomes, self.folder = Outcomes(binary, "a LoRA's journey"), folder
        self.base = Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
        self.adapter = self.made("adapter", lambda path: train(self.base, path))
        self.merged = self.merge("merged")

    def made(self, name, make):
        if not (self.folder / name).exists():
            make(self.folder / name)
        return self.folder / name

    def merge(self, name, edit=None, start=None):
        return self.made(name, lambda path: merge(start or self.base, self.adapter, path, edit))

    def convert(self, name, folder):
        return self.made(f"{name}.gguf", lambda path: converter.convert(folder, path))

    def quantize(self, whole, kind):
        program = Path(os.environ["LLAMA_CPP_PREFIX"], "bin/llama-quantize")
        return self.made(
            f"{whole.stem}-{kind}.gguf",
            lambda path: subprocess.run([program, whole, path, kind], check=True, capture_output=True),
        )

    def follow(self, name, folder, cause=None, kinds=TYPES, flags=(), is_folder_sound=False):
        whole = self.convert(name, folder)
        for path in [*([] if is_folder_sound else [folder]), whole, *(self.quantize(whole, kind) for kind in kinds)]:
            for source in (self.adapter, self.merged):
                label = f"{path.name} against {source.name}"
                self.outcomes.check(
                    label, path, "--source", source, "--base", self.base, *flags, cause=cause, gap="cannot tell"
                )

    def run(self):
        self.follow("merged", self.merged)
        self.follow("merged", self.merged, flags=["--deep"])
        whole = self.convert("merged", self.merged)
        for kind in [*TYPES, "Q5_K_M", "Q3_K_M", "Q2_K", "Q4_1", "Q5_1", "IQ4_XS"]:
            self.outcomes.check(f"{kind} against its parent", self.quantize(whole, kind), "--source", whole, "--deep")

        self.follow("base", self.base, "this is the base model")
        skipped = self.merge("skipped", lambda name, values: "v_proj.lora_B" in name and values.zero_())
        self.follow("skipped", skipped, "equal the base's: 30 of")
        embedding = load(self.base).get_input_embeddings().weight
        dropped = self.merge("dropped", lambda name, values: "modules_to_save" in name and values.copy_(embedding))
        self.follow("dropped", dropped, "the embedding equals the base's")
        self.follow(
            "halved",
            self.merge("halved", lambda name, values: "lora_B" in name and values.mul_(0.5)),
            "is scaled by 0.",
        )
        self.follow("twice", self.merge("twice", start=self.merged), "was applied twice", ["Q4_K_M"])
        with mock.patch.object(converter.class_for("LlamaForCausalLM"), "undo_permute", False):
            self.follow("unpermuted", self.merged, "queries and keys are not permuted", is_folder_sound=True)
        rope = self.made("rope", lambda path: with_edited_file(self.merged, path, "config.json", with_default_rope))
        self.follow("rope", rope, "rope_theta is 10000", ["Q4_0"])
        template = self.made(
            "template",
            lambda path: with_edited_file(
                self.merged, path, "chat_template.jinja", lambda text: text.replace("assistant\n", "model\n")
            ),
        )
        self.follow("template", template, "chat template is not the source's", ["Q4_0"])
        return self.outcomes.finish()


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    Path(sys.argv[2]).mkdir(exist_ok=True)
    sys.exit(Journey(sys.argv[1], Path(sys.argv[2])).run())

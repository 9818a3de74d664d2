#!/usr/bin/env python3
"""Compares verdicts and repairs with diffusers' pipelines, sentence-transformers, timm and Lightning.

Usage: other_libraries.py BINARY FIXTURES
"""

import shutil
import sys
import tempfile
from pathlib import Path

import diffusers
import lightning
import sentence_transformers
import timm
import torch
import transformers
from builders import set_config, set_keys, tiny
from load_repairs import quieten, read_json
from training_runs import examples
from verdicts import Tally, attempt, findings

UNET = "unet/diffusion_pytorch_model"


def use_pipeline(folder):
    unet = diffusers.DiffusionPipeline.from_pretrained(folder).unet
    return unet(torch.ones(1, 3, 4, 4, dtype=unet.dtype), 1).sample


def use_sentence_model(folder):
    model = sentence_transformers.SentenceTransformer(str(folder))
    return torch.cat([model.encode("a b", convert_to_tensor=True), torch.tensor([model.get_embedding_dimension()])])


def use_timm_model(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()(torch.ones(1, 3, 4, 4))


def set_index(folder, **members):
    set_keys(folder / "model_index.json", **members)


def keep_only(folder, name):
    for file in folder.iterdir():
        file.rename(folder / name)


DAMAGES = {
    ("healthy/pipeline", use_pipeline): [
        lambda folder: (folder / "model_index.json").write_text("{}"),
        lambda folder: set_index(folder, scheduler=[None, None]),
        lambda folder: set_index(folder, unet=["diffusers", "UNet2DConditionModel"]),
        lambda folder: set_index(folder, spare=[None, None]),
        lambda folder: keep_only(folder / "scheduler", "notes.txt"),
        lambda folder: (folder / "unet/config.json").unlink(),
        lambda folder: set_config(folder / "unet", in_channels=9),
        lambda folder: set_config(folder / "unet", layers_per_block=2),
        lambda folder: (folder / f"{UNET}.safetensors").rename(folder / f"{UNET}.fp16.safetensors"),
    ],
    ("families/sentence-model", use_sentence_model): [
        lambda folder: (folder / "modules.json").unlink(),
        lambda folder: set_config(folder / "1_Pooling", pooling_mode="mean"),
        lambda folder: keep_only(folder / "1_Pooling", "notes.txt"),
        lambda folder: set_config(folder / "2_Dense", out_features=5),
        lambda folder: (folder / "2_Dense/model.safetensors").unlink(),
        lambda folder: shutil.rmtree(folder / "3_Normalize"),
    ],
    ("families/timm-model", use_timm_model): [
        lambda folder: set_config(folder, num_classes=1000),
        lambda folder: set_config(folder, num_classes=0),
        lambda folder: set_config(
            folder, model_args=read_json(folder / "config.json")["model_args"] | {"num_classes": 7}
        ),
    ],
}


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = tiny("llama", tie_word_embeddings=True).float()

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def converts_in_one_pass(binary, folder):
    module, quiet = (
        Module(),
        dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False),
    )
    trainer = lightning.Trainer(max_steps=2, accelerator="cpu", **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(examples(), batch_size=2))
    trainer.save_checkpoint(folder / "last.ckpt")
    module.model.config.save_pretrained(folder)
    findings(binary, folder / "last.ckpt", "--fix", "--output", folder / "out")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder / "out", dtype=torch.float32).state_dict()
    is_same = all(torch.equal(loaded[name], value) for name, value in module.model.state_dict().items())
    return is_same and not findings(binary, folder / "out")


def main():
    binary, fixtures = sys.argv[1], Path(sys.argv[2])
    quieten()
    diffusers.logging.disable_progress_bar()
    tally = Tally("other libraries")
    for (case, use), damages in DAMAGES.items():
        wanted = use(fixtures / case / "model")
        for number, damage in enumerate(damages):
            with tempfile.TemporaryDirectory() as scratch:
                folder = shutil.copytree(fixtures / case / "model", Path(scratch, "model"))
                damage(folder)
                result = attempt(lambda folder=folder, use=use: use(folder))
                works = not isinstance(result, Exception) and torch.equal(result, wanted)
                tally.expect(works != bool(findings(binary, folder)), f"{case}, damage {number}: {result!r}")
    with tempfile.TemporaryDirectory() as scratch:
        case = fixtures / "families/timm-classes-changed"
        folder = shutil.copytree(case / "model", Path(scratch, "model"))
        findings(binary, folder, "--fix", "--unsafe-fixes")
        tally.expect(torch.equal(use_timm_model(folder), use_timm_model(case / "want")), "the repair of num_classes")
        tally.expect(converts_in_one_pass(binary, Path(scratch, "run")), "Lightning")
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())

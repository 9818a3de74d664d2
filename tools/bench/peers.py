"""What a user would write in Python for the same jobs: peers.py JOB FOLDER [OUTPUT]."""

import json
import sys
from pathlib import Path


def check(folder: Path) -> None:
    from safetensors import safe_open

    weight_map = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    found: dict[str, str] = {}
    for shard in set(weight_map.values()):
        with safe_open(folder / shard, "numpy") as file:
            found |= dict.fromkeys(file.keys(), shard)
    if found != weight_map:
        sys.exit(1)


def check_with_tokenizer(folder: Path) -> None:
    from tokenizers import Tokenizer

    check(folder)
    Tokenizer.from_file(str(folder / "tokenizer.json"))


def metadata(repository: Path) -> None:
    from huggingface_hub import get_safetensors_metadata

    get_safetensors_metadata(str(repository))


def convert(folder: Path, output: Path) -> None:
    import torch
    from safetensors.torch import save_file

    save_file(torch.load(folder / "pytorch_model.bin", weights_only=True), output, {"format": "pt"})


def consolidate(folder: Path, output: Path) -> None:
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(folder / "pytorch_model_fsdp_0", output)


def merge(adapter: Path, base: Path, output: Path) -> None:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(base, dtype="auto")
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(output)


def scan(folder: Path) -> None:
    from safetensors import safe_open

    with safe_open(folder / "model.safetensors", "pt") as file:
        sys.exit(not all(file.get_tensor(name).isfinite().all() for name in file.keys()))


if __name__ == "__main__":
    paths = [Path(word) for word in sys.argv[2:]]
    globals()[sys.argv[1]](*paths)

"""One rank that saves each kind of adapter under ZeRO: zero_adapters.py STAGE OUT. run.py starts two of them.

OUT/KIND/model gets the rank files and the adapter's config, and OUT/KIND/want.pt what PEFT would save.
"""

import os
import sys
from pathlib import Path

import deepspeed
import torch

sys.path.append(str(Path(__file__).parent.parent / "loaders"))

from adapter_kinds import KINDS, build, state_as_peft_saves


def main():
    stage, out = int(sys.argv[1]), Path(sys.argv[2])
    # Before the ranks join, since transformers then saves a config only on the first.
    models = {kind: build(kind, out / f"base-{os.environ['RANK']}") for kind in KINDS}
    deepspeed.init_distributed("gloo")
    is_main = torch.distributed.get_rank() == 0
    for kind, model in models.items():
        wanted = {name: value.detach().clone() for name, value in state_as_peft_saves(model).items()}
        optimizer = torch.optim.AdamW([value for value in model.parameters() if value.requires_grad])
        settings = {"zero_optimization": {"stage": stage}, "train_micro_batch_size_per_gpu": 1}
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)
        engine.save_checkpoint(out / kind / "model")
        if is_main:
            model.active_peft_config.save_pretrained(out / kind / "model")
            torch.save(wanted, out / kind / "want.pt")
    torch.distributed.barrier()


if __name__ == "__main__":
    main()

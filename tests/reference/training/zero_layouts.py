"""One rank that trains and saves under each option that moves or pads ZeRO's values: zero_layouts.py OUT.

OUT/LAYOUT/model gets the rank files, and OUT/LAYOUT/want.pt the live weights.
"""

import sys
from pathlib import Path

import deepspeed
import torch

LAYOUTS = {
    "aligned-1": {"stage": 1, "parameter_alignment": True},
    "aligned-2": {"stage": 2, "parameter_alignment": True},
    "round-robin": {"stage": 2, "round_robin_gradients": True},
    "aligned-round-robin": {"stage": 2, "parameter_alignment": True, "round_robin_gradients": True},
    "elastic": {"stage": 2, "elastic_checkpoint": True},
    "sub-groups": {"stage": 3, "sub_group_size": 20, "stage3_param_persistence_threshold": 8},
}


def train(options, dtype):
    torch.manual_seed(0)
    # Sizes that no alignment divides.
    model = torch.nn.Sequential(torch.nn.Linear(3, 7), torch.nn.LayerNorm(7), torch.nn.Linear(7, 5))
    groups = [{"params": [one for one in model.parameters() if one.ndim == rank]} for rank in (1, 2)]
    settings = {
        "zero_optimization": options,
        "train_micro_batch_size_per_gpu": 1,
        "bf16": {"enabled": dtype == torch.bfloat16},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.1), config=settings)
    for _ in range(2):
        engine.backward(engine(torch.randn(1, 3, dtype=dtype)).float().square().sum())
        engine.step()
    return engine


def main():
    deepspeed.init_distributed("gloo")
    for name, options in LAYOUTS.items():
        for dtype in (torch.float32, torch.bfloat16):
            engine, folder = train(options, dtype), Path(sys.argv[1]) / f"{name}-{dtype.itemsize}"
            engine.save_checkpoint(folder / "model")
            with deepspeed.zero.GatheredParameters(list(engine.module.parameters())):
                if torch.distributed.get_rank() == 0:
                    torch.save(
                        {key: one.clone() for key, one in engine.module.state_dict().items()}, folder / "want.pt"
                    )
    torch.distributed.barrier()


if __name__ == "__main__":
    main()

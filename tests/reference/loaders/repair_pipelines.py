"""Damages a pipeline that diffusers saves, repairs it, and loads it again: repair_pipelines.py BINARY."""

import subprocess
import sys
import tempfile
from pathlib import Path

import diffusers
import torch
from safetensors.torch import save_file

WEIGHTS = "diffusion_pytorch_model.safetensors"


def index_left_by_resave(unet, folder):
    unet.save_pretrained(folder, max_shard_size="20kB")
    index = (folder / f"{WEIGHTS}.index.json").read_text()
    unet.save_pretrained(folder)
    (folder / f"{WEIGHTS}.index.json").write_text(index)  # diffusers 0.35 leaves it there, and 0.43 deletes it.


def index_lost(unet, folder):
    (folder / WEIGHTS).unlink()
    unet.save_pretrained(folder, max_shard_size="20kB")
    (folder / f"{WEIGHTS}.index.json").unlink()


def compiled_names(unet, folder):
    save_file({f"_orig_mod.{name}": value for name, value in unet.state_dict().items()}, folder / WEIGHTS)


def wrapped_names(unet, folder):
    save_file({f"module._orig_mod.{name}": value for name, value in unet.state_dict().items()}, folder / WEIGHTS)


def pickled(unet, folder):
    (folder / WEIGHTS).unlink()
    torch.save(unet.state_dict(), folder / "diffusion_pytorch_model.bin", pickle_protocol=4)


def is_repaired(binary, damage, folder):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        block_out_channels=(8,), down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), norm_num_groups=4
    )
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(folder)
    damage(unet, folder / "unet")
    statuses = [subprocess.run([binary, folder, *flags], capture_output=True).returncode for flags in ([], ["--fix"])]
    if statuses != [1, 0]:
        return False
    found, wanted = diffusers.DDPMPipeline.from_pretrained(folder).unet.state_dict(), unet.state_dict()
    return all(torch.equal(found[name], value) for name, value in wanted.items())


def main():
    diffusers.logging.disable_progress_bar()
    damages = [index_left_by_resave, index_lost, compiled_names, wrapped_names, pickled]
    with tempfile.TemporaryDirectory() as scratch:
        failed = [one.__name__ for one in damages if not is_repaired(sys.argv[1], one, Path(scratch, one.__name__))]
    for name in failed:
        print(f"{name}: not found, or not repaired")
    print(f"{len(damages) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Writes the benchmark's large checkpoints with torch, and checks a repair against them.

inputs.py write KIND FOLDER     KIND is one of WRITERS
inputs.py verify FOLDER         the folder's model.safetensors holds the same seeded values, bit for bit
"""

import io
import json
import math
import os
import pickle
import sys
import zlib
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from shapes import LLAMA_1B, MIXTRAL_1B, Config, llama, shapes_of, write_config
from trainer_inputs import write_huge_megatron, write_huge_verl, write_megatron, write_verl

RANKS = 2
SHAPES = shapes_of(LLAMA_1B)
POOL = torch.randn(2 * max(math.prod(shape) for shape in SHAPES.values()), generator=torch.Generator().manual_seed(0))


def values(name: str) -> torch.Tensor:
    """A window of one pool of random numbers, since drawing a billion would take most of the benchmark's time."""
    start = zlib.crc32(name.encode()) % (len(POOL) // 2)
    return POOL[start : start + math.prod(SHAPES[name])].view(SHAPES[name]).clone()


def state(dtype: torch.dtype) -> dict[str, torch.Tensor]:
    return {name: values(name).to(dtype) for name in SHAPES}


def write_transposed(folder: Path) -> None:
    views = {name: tensor.t().contiguous().t() for name, tensor in state(torch.bfloat16).items()}
    torch.save(views, folder / "pytorch_model.bin")


def share(flat: torch.Tensor, rank: int) -> torch.Tensor:
    return torch.nn.functional.pad(flat, (0, -len(flat) % RANKS)).chunk(RANKS)[rank]


def write_zero(folder: Path, stage: int) -> None:
    """DeepSpeed's documented layout, without its Adam moments, which are never read."""
    tag = folder / "global_step1"
    tag.mkdir()
    (folder / "latest").write_text(tag.name)
    placeholders = {name: torch.empty(0, dtype=torch.bfloat16) for name in SHAPES}
    model = {
        "module": placeholders if stage == 3 else state(torch.bfloat16),
        "param_shapes": [OrderedDict((name, torch.Size(shape)) for name, shape in SHAPES.items())],
        "buffer_names": [],
        "shared_params": {},
    }
    for rank in range(RANKS):
        if stage == 3:
            masters = {"fp32_flat_groups": [torch.cat([share(values(name).flatten(), rank) for name in SHAPES])]}
            torch.save(model, tag / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
        else:
            flat = torch.cat([values(name).flatten() for name in SHAPES])
            masters = {"single_partition_of_fp32_groups": [flat.chunk(RANKS)[rank].clone()]}
        optimizer = {"zero_stage": stage, "partition_count": RANKS if stage == 3 else [RANKS], **masters}
        torch.save({"optimizer_state_dict": optimizer}, tag / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
    if stage != 3:
        torch.save(model, tag / "mp_rank_00_model_states.pt")


def save_dcp_rank(rank: int, folder: Path) -> None:
    from torch.distributed import barrier, checkpoint, init_device_mesh, init_process_group
    from torch.distributed.tensor import DTensor, Shard

    init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    parts = {name: DTensor.from_local(values(name).chunk(RANKS)[rank].clone(), mesh, [Shard(0)]) for name in SHAPES}
    checkpoint.save({"model": parts}, checkpoint_id=folder / "pytorch_model_fsdp_0")
    barrier()
    os._exit(0)  # torch 2.7 can deadlock in destroying a gloo group: it holds the GIL that the workers need


def write_dcp(folder: Path) -> None:
    torch.multiprocessing.spawn(save_dcp_rank, (folder,), RANKS)
    (folder / "rendezvous").unlink(missing_ok=True)


def write_many_ranks(folder: Path, ranks: int) -> None:
    """What that many processes would write of a Llama with 291 tensors, each cut by rows."""
    from torch.distributed.checkpoint import filesystem, metadata

    config = llama(32, 1024, 1024, 32, 1024)
    write_config(folder, config)
    target = folder / "pytorch_model_fsdp_0"
    target.mkdir()
    tensors, places, data = {}, {}, io.BytesIO()
    for name, shape in shapes_of(config).items():
        size, start = torch.Size([shape[0] // ranks, *shape[1:]]), data.tell()
        archive = io.BytesIO()
        torch.save(torch.ones(size, dtype=torch.bfloat16), archive)
        length = data.write(archive.getvalue())
        origins = [[rank * size[0], *[0] * len(shape[1:])] for rank in range(ranks)]
        chunks = [metadata.ChunkStorageMetadata(torch.Size(origin), torch.Size(size)) for origin in origins]
        tensors[f"model.{name}"] = metadata.TensorStorageMetadata(
            metadata.TensorProperties(torch.bfloat16), torch.Size(shape), chunks
        )
        for rank, origin in enumerate(origins):
            index = metadata.MetadataIndex(f"model.{name}", origin, rank)
            places[index] = filesystem._StorageInfo(sys.intern(f"__{rank}_0.distcp"), start, length)
    for rank in range(ranks):
        (target / f"__{rank}_0.distcp").write_bytes(data.getvalue())
    paths = {key: tuple(key.split(".", 1)) for key in tensors}
    (target / ".metadata").write_bytes(pickle.dumps(metadata.Metadata(tensors, paths, places)))


def write_lora(folder: Path) -> None:
    """Rank 16 on all projections, with an update of about a twentieth of the weights."""
    (folder / "config.json").unlink()
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for name, (outputs, inputs) in ((name, shape) for name, shape in SHAPES.items() if "_proj" in name):
        module = "base_model.model." + name.removesuffix(".weight")
        tensors[f"{module}.lora_A.weight"] = torch.randn(16, inputs, generator=generator) / 12
        tensors[f"{module}.lora_B.weight"] = torch.randn(outputs, 16, generator=generator) / 12
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    targets = sorted({name.split(".")[-3] for name in tensors})
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 16, "lora_alpha": 32, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def write_runnable(folder: Path, config: Config) -> None:
    """A model as it is initialised, with a tokenizer that makes a token of each byte."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    write_config(folder, config | {"max_position_embeddings": 8192})
    tensors = {}
    for name, shape in shapes_of(config).items():
        start = zlib.crc32(name.encode()) % (len(POOL) // 2)
        noise = POOL[start : start + math.prod(shape)].view(shape) / 50
        tensors[name] = (noise if len(shape) == 2 else torch.ones(shape)).bfloat16()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=bytewise).save_pretrained(folder)


WRITERS: dict[str, Callable[[Path], None]] = {
    "pickle": lambda folder: torch.save(state(torch.bfloat16), folder / "pytorch_model.bin"),
    "pickle-float32": lambda folder: torch.save(state(torch.float32), folder / "pytorch_model.bin"),
    "transposed": write_transposed,
    "safetensors": lambda folder: save_file(state(torch.bfloat16), folder / "model.safetensors", {"format": "pt"}),
    "zero2": lambda folder: write_zero(folder, 2),
    "zero3": lambda folder: write_zero(folder, 3),
    "dcp": write_dcp,
    "dcp-64": lambda folder: write_many_ranks(folder, 64),
    "dcp-1024": lambda folder: write_many_ranks(folder, 1024),
    "lora": write_lora,
    "runnable": lambda folder: write_runnable(folder, LLAMA_1B),
    "experts": lambda folder: write_runnable(folder, MIXTRAL_1B),
    "verl": lambda folder: write_verl(folder, list(SHAPES), lambda name: values(name).bfloat16()),
    "megatron": lambda folder: write_megatron(folder, LLAMA_1B, lambda name: values(name).bfloat16()),
    "huge-verl": write_huge_verl,
    "huge-megatron": write_huge_megatron,
}


def verify(folder: Path) -> None:
    dtype = getattr(torch, json.loads((folder / "config.json").read_text())["dtype"])
    with safe_open(folder / "model.safetensors", "pt") as file:
        if set(file.keys()) != set(SHAPES):
            sys.exit(f"{folder}: other names")
        for name in SHAPES:
            if not torch.equal(file.get_tensor(name).view(torch.uint8), values(name).to(dtype).view(torch.uint8)):
                sys.exit(f"{folder}: {name} differs")


if __name__ == "__main__":
    target = Path(sys.argv[-1]).resolve()
    if sys.argv[1] == "write":
        write_config(target, LLAMA_1B | {"dtype": "float32" if sys.argv[2].endswith("float32") else "bfloat16"})
        WRITERS[sys.argv[2]](target)
    else:
        verify(target)

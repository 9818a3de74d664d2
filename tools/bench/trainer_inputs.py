"""Writes the benchmark's saves in the layouts of verl and Megatron. The huge ones are sparse files."""

import argparse
import json
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from shapes import Config, llama, write_config

Values = Callable[[str], torch.Tensor]
HUGE_RANKS, LAYERS, EXPERTS, HIDDEN, INNER, VOCABULARY = 512, 56, 256, 7168, 2048, 131072
HUGE_MOE = llama(LAYERS, HIDDEN, INNER, 8, VOCABULARY) | {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "transformers_version": "5.27.1",
    "num_local_experts": EXPERTS,
}
KEY_ROWS = HIDDEN // 4


def save_verl_ranks(folder: Path, ranks: int, names: list[str], whole: Values) -> None:
    """One process plays each rank in turn, over torch's fake process group."""
    from torch.distributed import destroy_process_group, init_device_mesh, init_process_group
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    for rank in range(ranks):
        init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
        mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=("fsdp",))
        state = {}
        for name in names:
            tensor = whole(name)
            share = -(-len(tensor) // ranks)
            part = tensor[rank * share : (rank + 1) * share]
            local = torch.empty(part.shape, dtype=part.dtype) if part.is_meta else part.clone()
            state[name] = DTensor.from_local(local, mesh, [Shard(0)], shape=tensor.shape, stride=tensor.stride())
        torch.save(state, folder / f"model_world_size_{ranks}_rank_{rank}.pt")
        destroy_process_group()
    (folder / "fsdp_config.json").write_text(json.dumps({"FSDP_version": 2, "world_size": ranks}))
    (folder / "huggingface").mkdir()
    (folder / "config.json").rename(folder / "huggingface/config.json")


def write_verl(folder: Path, names: list[str], values: Values) -> None:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    save_verl_ranks(folder, 8, names, values)
    # verl's merger needs one.
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "<s>": 1, "</s>": 2}, "<unk>"))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder / "huggingface")


def write_megatron(folder: Path, config: Config, values: Values) -> None:
    """The `torch` format on 4 tensor-parallel ranks, each with one group of heads."""
    ranks, step = config["num_key_value_heads"], folder / "iter_0000001"
    (folder / "latest_checkpointed_iteration.txt").write_text("1")
    for rank in range(ranks):

        def part(name: str, axis: int = 0, rank: int = rank) -> torch.Tensor:
            return values(f"{name}.weight").chunk(ranks, axis)[rank].clone(memory_format=torch.contiguous_format)

        model = {"embedding.word_embeddings": part("model.embed_tokens"), "output_layer": part("lm_head")}
        model["decoder.final_layernorm"] = values("model.norm.weight")
        for number in range(config["num_hidden_layers"]):
            own = f"model.layers.{number}"
            layer = {
                "input_layernorm": values(f"{own}.input_layernorm.weight"),
                "pre_mlp_layernorm": values(f"{own}.post_attention_layernorm.weight"),
                "self_attention.linear_qkv": torch.cat([part(f"{own}.self_attn.{kind}_proj") for kind in "qkv"]),
                "self_attention.linear_proj": part(f"{own}.self_attn.o_proj", 1),
                "mlp.linear_fc1": torch.cat([part(f"{own}.mlp.{kind}_proj") for kind in ("gate", "up")]),
                "mlp.linear_fc2": part(f"{own}.mlp.down_proj", 1),
            }
            model |= {f"decoder.layers.{number}.{name}": tensor for name, tensor in layer.items()}
        (step / f"mp_rank_{rank:02}").mkdir(parents=True)
        saved = {f"{name}.weight": tensor for name, tensor in model.items()}
        arguments = argparse.Namespace(tensor_model_parallel_size=ranks)
        torch.save({"args": arguments, "model": saved}, step / f"mp_rank_{rank:02}/model_optim_rng.pt")


def write_huge_verl(folder: Path) -> None:
    """Fused experts, as transformers 5 holds them."""
    write_config(folder, HUGE_MOE)
    layer = {f"self_attn.{kind}_proj.weight": [KEY_ROWS if kind in "kv" else HIDDEN, HIDDEN] for kind in "qkvo"}
    layer |= {"input_layernorm.weight": [HIDDEN], "post_attention_layernorm.weight": [HIDDEN]}
    layer |= {
        "mlp.experts.gate_up_proj": [EXPERTS, 2 * INNER, HIDDEN],
        "mlp.experts.down_proj": [EXPERTS, HIDDEN, INNER],
    }
    layer["mlp.gate.weight"] = [EXPERTS, HIDDEN]
    shapes = {f"model.layers.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    shapes |= {name: [VOCABULARY, HIDDEN] for name in ("model.embed_tokens.weight", "lm_head.weight")}
    shapes["model.norm.weight"] = [HIDDEN]
    empty = {name: torch.empty(shape, dtype=torch.bfloat16, device="meta") for name, shape in shapes.items()}
    with torch.serialization.skip_data():
        save_verl_ranks(folder, HUGE_RANKS, list(shapes), empty.__getitem__)


def ends_of_archive(shape: list[int]) -> tuple[bytes, bytes, int]:
    """What torch.save writes before and after the values of such a tensor, and the size of it all."""
    with tempfile.NamedTemporaryFile() as file, torch.serialization.skip_data():
        torch.save(torch.empty(shape, dtype=torch.bfloat16), file.name)
        data = Path(file.name).read_bytes()
    return data[:2048], data[-2048:], len(data)


def write_huge_megatron(folder: Path) -> None:
    """torch_dist with 8 tensor-parallel ranks, and a chunk for each matrix of each expert."""
    from torch.distributed.checkpoint import filesystem, metadata

    write_config(folder, HUGE_MOE)
    (folder / "metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    torch.save({"args": argparse.Namespace(num_layers=LAYERS)}, folder / "common.pt")
    # Each shape is followed by the number of chunks on each axis.
    layer = {
        "input_layernorm": ([HIDDEN], [1]),
        "pre_mlp_layernorm": ([HIDDEN], [1]),
        "self_attention.linear_qkv": ([HIDDEN + 2 * KEY_ROWS, HIDDEN], [8, 1]),
        "self_attention.linear_proj": ([HIDDEN, HIDDEN], [1, 8]),
        "mlp.router": ([EXPERTS, HIDDEN], [1, 1]),
        "mlp.experts.experts.linear_fc1": ([EXPERTS, 2 * INNER, HIDDEN], [EXPERTS, 2, 1]),
        "mlp.experts.experts.linear_fc2": ([EXPERTS, HIDDEN, INNER], [EXPERTS, 1, 1]),
    }
    grids = {f"decoder.layers.{name}": ([LAYERS, *shape], [LAYERS, *counts]) for name, (shape, counts) in layer.items()}
    grids |= {name: ([VOCABULARY, HIDDEN], [8, 1]) for name in ("embedding.word_embeddings", "output_layer")}
    grids["decoder.final_layernorm"] = ([HIDDEN], [1])
    places: dict[object, object] = {}
    tensors, ends = {}, [0] * HUGE_RANKS
    for name, (shape, counts) in grids.items():
        extent = [size // count for size, count in zip(shape, counts, strict=True)]
        head, tail, length = ends_of_archive(extent)
        chunks = []
        for cell in torch.cartesian_prod(*map(torch.arange, counts)).view(-1, len(counts)).tolist():
            origin, rank = (
                torch.Size(at * size for at, size in zip(cell, extent, strict=True)),
                len(places) % HUGE_RANKS,
            )
            path = folder / f"__{rank}_0.distcp"
            with path.open("r+b" if ends[rank] else "wb") as file:
                for offset, data in ((0, head), (length - len(tail), tail)):
                    file.seek(ends[rank] + offset)
                    file.write(data)
            chunks.append(metadata.ChunkStorageMetadata(origin, torch.Size(extent)))
            index = metadata.MetadataIndex(f"{name}.weight", origin, len(chunks) - 1)
            places[index] = filesystem._StorageInfo(path.name, ends[rank], length)
            ends[rank] += length
        properties = metadata.TensorProperties(torch.bfloat16)
        tensors[f"{name}.weight"] = metadata.TensorStorageMetadata(properties, torch.Size(shape), chunks)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata.Metadata(tensors, None, places)))

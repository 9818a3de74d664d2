"""Quantizes the first layers of a real model with each real quantizer: quantizers.py BINARY FOLDER [GLOB].

Each result must pass against its source, and must be told from a source whose fine-tune it lacks. Where the library
can dequantize on a CPU, our decoder must give the same numbers. What is made stays in FOLDER, and is used again.
"""

import fnmatch
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy
import safetensors.torch
import torch
import transformers
from outcomes import Outcomes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[3] / "docs/reference/rules.md"


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)


def save(model, folder):
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def samples(source):
    ids = transformers.AutoTokenizer.from_pretrained(source)(TEXT.read_text()[:20_000], return_tensors="pt").input_ids
    return list(ids[0, :2048].view(8, 1, 256))


def linears(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


# Each of these writes a folder, and returns the weights as the library decodes them.


def bitsandbytes(source, folder, **settings):
    import bitsandbytes.functional as functions

    model = load(source, quantization_config=transformers.BitsAndBytesConfig(**settings))
    save(model, folder)
    if "load_in_8bit" in settings:
        return {
            name: functions.int8_vectorwise_dequant(one.weight.data, one.weight.SCB)
            for name, one in linears(model).items()
        }
    return {
        name: functions.dequantize_4bit(one.weight.data, one.weight.quant_state) for name, one in linears(model).items()
    }


def by_identity(model):
    """What each module makes of unit vectors is its weight."""
    with torch.no_grad():
        return {name: one(torch.eye(one.in_features, dtype=model.dtype)).T for name, one in linears(model).items()}


def auto_round(source, folder, export, **settings):
    from auto_round import AutoRound

    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    with tempfile.TemporaryDirectory() as out:
        AutoRound(load(source), tokenizer, iters=0, disable_opt_rtn=True, **settings).quantize_and_save(
            out, format=export
        )
        shutil.copytree(next(Path(out).rglob("config.json")).parent, folder)
    if export == "fp8":
        return {
            name: one.weight
            for name, one in linears(
                load(folder, quantization_config=transformers.FineGrainedFP8Config(dequantize=True))
            ).items()
        }
    return by_identity(load(folder))


def gptqmodel(source, folder, method, **settings):
    os.environ["GPTQMODEL_CPU_WORKERS"] = "2"  # its default on two cores is less than it needs
    import gptqmodel
    from gptqmodel import quantization

    model = gptqmodel.GPTQModel.load(
        str(source), getattr(quantization, method)(device="cpu", offload_to_disk=False, **settings)
    )
    texts = [{"input_ids": ids[0].tolist(), "attention_mask": [1] * ids.shape[1]} for ids in samples(source)]
    model.quantize(texts, backend=gptqmodel.BACKEND.AWQ_TORCH if method == "AWQConfig" else gptqmodel.BACKEND.AUTO)
    model.save(str(folder))
    return by_identity(load(folder))


def compressed(source, folder, preset, **changes):
    import compressed_tensors
    from compressed_tensors import quantization
    from compressed_tensors.quantization import utils

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    for key, value in changes.items():
        setattr(scheme.weights, key, value)
    model = load(source)
    quantization.apply_quantization_config(
        model, quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    )
    decoded = {}
    for name, module in linears(model).items():
        weight, arguments = module.weight.data, scheme.weights
        groups = weight.view(*module.weight_scale.shape, -1) if module.weight_scale.dim() == 2 else weight.view(1, -1)
        overall = utils.generate_gparam(weight.min(), weight.max()) if hasattr(module, "weight_global_scale") else None
        scale, zero = utils.calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, overall)
        for key, value in {"weight_scale": scale, "weight_zero_point": zero, "weight_global_scale": overall}.items():
            if hasattr(module, key):
                getattr(module, key).data = value.to(getattr(module, key).dtype)
        decoded[name] = quantization.fake_quantize(weight, module.weight_scale, zero, arguments, global_scale=overall)
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save(model, folder)
    compressor.update_config(folder)
    return decoded


def model_optimizer(source, folder, recipe):
    from modelopt.torch import export, quantization
    from modelopt.torch.quantization import qtensor

    model = quantization.quantize(load(source), getattr(quantization, recipe), lambda one: one(samples(source)[0]))
    names = list(linears(model))
    export.export_hf_checkpoint(model, export_dir=str(folder))
    saved = safetensors.torch.load_file(folder / "model.safetensors")

    def decode(weight, scale, overall):
        if overall is None:
            return qtensor.FP8QTensor(weight.shape, torch.float32, weight).dequantize(torch.float32, scale=scale)
        packed = qtensor.NVFP4QTensor(torch.Size([len(weight), 2 * weight.shape[1]]), torch.float32, weight)
        return packed.dequantize(torch.float32, scale=scale, double_scale=overall, block_sizes={-1: 16})

    return {name: decode(*(saved.get(f"{name}.weight{end}") for end in ("", "_scale", "_scale_2"))) for name in names}


def convert_with_awq(source, folder):
    import mlx.core
    from mlx_lm.quant import awq

    model, tokenizer, config = awq.load(str(source), return_config=True)
    ids = mlx.core.array(samples(source)[0][:, :32].numpy())
    awq.awq_quantize(model, ids, awq.AWQ_MODEL_CONFIGS["llama"], bits=4, n_grid=3)
    awq.save(folder, source, model, tokenizer, awq.update_config(model, config))


def mlx(source, folder, **settings):
    import mlx.core
    import mlx_lm

    if settings:
        mlx_lm.convert(str(source), str(folder), quantize=True, **settings)
    else:
        convert_with_awq(source, folder)
    modules = {name: one for name, one in mlx_lm.load(str(folder))[0].named_modules() if hasattr(one, "scales")}

    def decode(one):
        one.set_dtype(mlx.core.float32)
        values = mlx.core.dequantize(one.weight, one.scales, one.get("biases"), one.group_size, one.bits, one.mode)
        return torch.from_numpy(numpy.array(values.astype(mlx.core.float32)))

    return {name: decode(one) for name, one in modules.items()}


QUANTIZERS = {
    "nf4": functools.partial(bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type="nf4"),
    "fp4-nested": functools.partial(
        bitsandbytes, load_in_4bit=True, bnb_4bit_use_double_quant=True, bnb_4bit_quant_storage=torch.bfloat16
    ),
    "int8": functools.partial(bitsandbytes, load_in_8bit=True),
    "round-gptq4": functools.partial(auto_round, export="auto_gptq", bits=4, group_size=64),
    "round-awq": functools.partial(auto_round, export="auto_awq", bits=4, group_size=64, sym=False),
    "round-fp8": functools.partial(auto_round, export="fp8", scheme="FP8_BLOCK"),
    "gptq4-ordered": functools.partial(gptqmodel, method="GPTQConfig", bits=4, group_size=64, desc_act=True, sym=False),
    "gptq3": functools.partial(gptqmodel, method="GPTQConfig", bits=3, group_size=32),
    "gptq8": functools.partial(gptqmodel, method="GPTQConfig", bits=8, group_size=-1, act_group_aware=False),
    "awq4": functools.partial(gptqmodel, method="AWQConfig", bits=4, group_size=64),
    "awq-mlx": mlx,
    "compressed-w4": functools.partial(compressed, preset="W4A16_ASYM", group_size=64),
    "compressed-w8": functools.partial(compressed, preset="W8A8"),
    "compressed-fp8": functools.partial(compressed, preset="FP8_DYNAMIC"),
    "compressed-nvfp4": functools.partial(compressed, preset="NVFP4A16"),
    "compressed-mxfp4": functools.partial(compressed, preset="MXFP4A16"),
    "modelopt-nvfp4": functools.partial(model_optimizer, recipe="NVFP4_DEFAULT_CFG"),
    "modelopt-fp8": functools.partial(model_optimizer, recipe="FP8_DEFAULT_CFG"),
    **{f"mlx{bits}": functools.partial(mlx, q_bits=bits, q_group_size=64) for bits in (3, 4, 6)},
    **{f"mlx-{mode}": functools.partial(mlx, q_mode=mode) for mode in ("mxfp4", "nvfp4", "mxfp8")},
}


def save_decoded(weights, folder, quantized):
    """The library's numbers, beside all that it left as it was."""
    tensors = safetensors.torch.load_file(quantized / "model.safetensors")
    tensors = {name: one for name, one in tensors.items() if not name.startswith(tuple(weights))}
    folder.mkdir()
    tensors |= {f"{name}.weight": one.detach().float().contiguous() for name, one in weights.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def check_mxfp4(outcomes, folder):
    """No quantizer for gpt-oss runs on a CPU, so its blocks are random."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    name = "model.layers.0.mlp.experts.gate_up_proj"
    blocks, scales = (
        torch.randint(256, (3, 96, 2, 16), dtype=torch.uint8),
        torch.randint(118, 127, (3, 96, 2), dtype=torch.uint8),
    )
    sides = {
        "mxfp4": {f"{name}_blocks": blocks, f"{name}_scales": scales},
        "mxfp4-decoded": {name: convert_moe_packed_tensors(blocks, scales)},
    }
    for side, tensors in sides.items():
        config = transformers.GptOssConfig(
            hidden_size=64, **{"quantization_config": {"quant_method": "mxfp4"}} if len(tensors) > 1 else {}
        )
        config.save_pretrained(folder / side)
        safetensors.torch.save_file(tensors, folder / side / "model.safetensors")
    outcomes.decodes_to("mxfp4", folder / "mxfp4", folder / "mxfp4-decoded", 0)


def main():
    outcomes, folder = Outcomes(sys.argv[1], "quantizers"), Path(sys.argv[2])
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    base, tuned = folder / "base", folder / "tuned"
    if not tuned.exists():
        model = load(MODEL, num_hidden_layers=2)
        save(model, base)
        for module in linears(model).values():
            change = torch.randn(module.out_features, 8) @ torch.randn(8, module.in_features)
            module.weight.data += (change * 0.03 * module.weight.float().std() / change.std()).to(model.dtype)
        save(model, tuned)
    check_mxfp4(outcomes, folder)
    for name in fnmatch.filter(QUANTIZERS, sys.argv[3] if len(sys.argv) > 3 else "*"):
        path, decoded = folder / name, folder / f"{name}-decoded"
        if not decoded.exists():
            shutil.rmtree(path, ignore_errors=True)
            save_decoded(QUANTIZERS[name](tuned, path), decoded, path)
        # The libraries decode in 16 bits.
        outcomes.decodes_to(name, path, decoded, 0.006)
        for flags in ([], ["--deep"], ["--base", base]):
            outcomes.check(name, path, "--source", tuned, *flags, gap="rescaled" if name.startswith("awq") else None)
        outcomes.check(
            f"{name} as the base of its base", path, "--source", base, "--base", tuned, cause="this is the base model"
        )
    return outcomes.finish()


if __name__ == "__main__":
    sys.exit(main())

"""Saves tiny models with the installed Megatron: its own parser, get_model, GPTModel and save_checkpoint.

The layers are Megatron's local ones, since Transformer Engine needs a GPU. The weights are copied in, not trained.
"""

import sys

import megatron_cpu
import torch
import twins
from megatron.core import __version__, mpu, tensor_parallel
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.training import arguments, checkpointing, get_args, global_vars, initialize, training
from megatron_cases import cases_for

VERSION = tuple(int(part) for part in __version__.split(".")[:2])
COMMON = """--micro-batch-size 1 --seq-length 48 --train-iters 2 --lr 1e-4 --save-interval 2
    --position-embedding-type rope --normalization RMSNorm --swiglu --disable-bias-linear --attention-dropout 0
    --hidden-dropout 0 --transformer-impl local --use-cpu-initialization --distributed-backend gloo --no-rope-fusion
    --no-persist-layer-norm --no-gradient-accumulation-fusion --no-masked-softmax-fusion --no-bias-swiglu-fusion
    --no-bias-dropout-fusion --make-vocab-size-divisible-by 8 --no-one-logger --tokenizer-type NullTokenizer"""


def model_flags(config):
    experts = getattr(config, "num_experts", None) or getattr(config, "num_local_experts", None)
    values = {
        "num-layers": config.num_hidden_layers,
        "hidden-size": config.hidden_size,
        "ffn-hidden-size": config.intermediate_size,
        "num-attention-heads": config.num_attention_heads,
        "kv-channels": config.head_dim,
        "max-position-embeddings": config.max_position_embeddings,
        "norm-epsilon": config.rms_norm_eps,
        "rotary-base": int(config.rope_parameters["rope_theta"]),
        "vocab-size": config.vocab_size - (VERSION < (0, 19)),  # Before 0.19, the null tokenizer adds one.
        "untie-embeddings-and-output-weights": not config.tie_word_embeddings,
        "add-qkv-bias": config.model_type == "qwen2",
        "qk-layernorm": config.model_type.startswith("qwen3"),
    }
    if config.num_key_value_heads != config.num_attention_heads:
        values |= {"group-query-attention": True, "num-query-groups": config.num_key_value_heads}
    if experts:
        values |= {"num-experts": experts, "moe-router-topk": config.num_experts_per_tok}
        values["moe-ffn-hidden-size"] = getattr(config, "moe_intermediate_size", None)
    return " ".join(f"--{name} {'' if value is True else value}" for name, value in values.items() if value)


def start(flags):
    """Does what pretrain_gpt.py does before it builds the model, and returns the function that builds a chunk."""
    sys.argv = ["pretrain_gpt.py", *flags]
    if VERSION >= (0, 21):
        from megatron.training import argument_utils

        args = arguments.parse_and_validate_args()
        run = argument_utils.pretrain_cfg_container_from_args(args, argument_utils.gpt_config_from_args(args))
        global_vars.set_run_config(run)
        initialize.initialize_megatron(allow_no_cuda=True, skip_mpu_initialization=True, training=True)
    else:
        global_vars.set_global_variables(arguments.validate_args(arguments.parse_args()))
    args = get_args()
    mpu.initialize_model_parallel(
        args.tensor_model_parallel_size,
        args.pipeline_model_parallel_size,
        args.virtual_pipeline_model_parallel_size,
        expert_model_parallel_size=args.expert_model_parallel_size,
        expert_tensor_parallel_size=args.expert_tensor_parallel_size,
    )
    tensor_parallel.get_cuda_rng_tracker().set_states({"model-parallel-rng": torch.get_rng_state()})
    if VERSION >= (0, 21):
        builder = run.model.get_builder_cls()(run.model)
        return lambda config, **stage: builder.build_model(**stage)
    return build_chunk


def build_chunk(pre_process, post_process, vp_stage=None, **_):
    """The part of pretrain_gpt.py that older wheels lack."""
    args = get_args()
    config = arguments.core_transformer_config_from_args(args)
    if args.num_experts:
        spec = gpt_layer_specs.get_gpt_decoder_block_spec(config, False, args.normalization, vp_stage=vp_stage)
    else:
        spec = gpt_layer_specs.get_gpt_layer_local_spec(
            qk_layernorm=args.qk_layernorm, normalization=args.normalization
        )
    return GPTModel(
        config,
        spec,
        args.padded_vocab_size,
        args.max_position_embeddings,
        pre_process=pre_process,
        post_process=post_process,
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        position_embedding_type=args.position_embedding_type,
        rotary_percent=args.rotary_percent,
        rotary_base=args.rotary_base,
        rope_scaling=args.use_rope_scaling,
        vp_stage=vp_stage,
    )


def own_part(tensor, axis, group=None):
    group = group or mpu.get_tensor_model_parallel_group()
    return tensor.chunk(group.size(), axis)[group.rank()]


def fill_mlp(mlp, tensors, prefix, group=None):
    names = ("w1", "w3", "w2") if "block_sparse_moe" in prefix else ("gate_proj", "up_proj", "down_proj")
    gate, up, down = (tensors[f"{prefix}.{name}.weight"] for name in names)
    mlp.linear_fc1.weight.copy_(torch.cat([own_part(gate, 0, group), own_part(up, 0, group)]))
    mlp.linear_fc2.weight.copy_(own_part(down, 1, group))


def fill_layer(layer, config, tensors):
    # Megatron itself says which layer and which experts these are.
    prefix = f"model.layers.{layer.layer_number - 1}."
    tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    attention = layer.self_attention
    layer.input_layernorm.weight.copy_(tensors["input_layernorm.weight"])
    layer.pre_mlp_layernorm.weight.copy_(tensors["post_attention_layernorm.weight"])
    for kind, parameter in attention.linear_qkv.named_parameters():
        parts = [tensors[f"self_attn.{part}_proj.{kind}"] for part in "qkv"]
        if getattr(layer.config, "attention_output_gate", False):
            parts.insert(1, parts[0].flip(0))
        groups = torch.cat([part.unflatten(0, (config.num_key_value_heads, -1)) for part in parts], 1)
        parameter.copy_(own_part(groups.flatten(0, 1), 0))
    attention.linear_proj.weight.copy_(own_part(tensors["self_attn.o_proj.weight"], 1))
    if layer.config.qk_layernorm:
        attention.q_layernorm.weight.copy_(tensors["self_attn.q_norm.weight"])
        attention.k_layernorm.weight.copy_(tensors["self_attn.k_norm.weight"])
    if not hasattr(layer.mlp, "router"):
        return fill_mlp(layer.mlp, tensors, "mlp")
    moe = "block_sparse_moe" if config.model_type == "mixtral" else "mlp"
    layer.mlp.router.weight.copy_(tensors[f"{moe}.gate.weight"])
    for number, expert in zip(layer.mlp.local_expert_indices, layer.mlp.experts.local_experts, strict=True):
        fill_mlp(expert, tensors, f"{moe}.experts.{number}", mpu.get_expert_tensor_parallel_group())


def fill_chunk(chunk, config, tensors):
    """Whatever the twin lacks, such as the vocabulary's padding, is random."""

    def fill_vocabulary(parameter, rows):
        torch.manual_seed(1)
        parameter.copy_(own_part(torch.cat([rows, torch.randn(chunk.vocab_size - len(rows), rows.shape[1])]), 0))

    torch.manual_seed(1)
    for parameter in chunk.parameters():
        parameter.normal_(std=0.2)
    embedding = tensors["model.embed_tokens.weight"]
    if chunk.pre_process:
        fill_vocabulary(chunk.embedding.word_embeddings.weight, embedding)
    for layer in chunk.decoder.layers:
        fill_layer(layer, config, tensors)
    if chunk.decoder.final_layernorm is not None:
        chunk.decoder.final_layernorm.weight.copy_(tensors["model.norm.weight"])
    if chunk.post_process and chunk.output_layer.weight is not None:
        fill_vocabulary(chunk.output_layer.weight, tensors.get("lm_head.weight", embedding))


def live_logits(chunks):
    """Runs the chunks in float32, in the pipeline's order."""
    length, stages = twins.INPUT_IDS.shape[1], mpu.get_pipeline_model_parallel_group()
    mask = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    passed = [None]
    for chunk in chunks:
        chunk.float().eval()
        chunk.config.bf16, chunk.config.params_dtype = False, torch.float32
        for layer in chunk.decoder.layers:
            layer.self_attention.core_attention.scale_mask_softmax.input_in_float16 = False
        for stage in range(stages.size()):
            if stage == stages.rank():
                chunk.set_input_tensor(passed[0])
                passed = [chunk(twins.INPUT_IDS, torch.arange(length)[None], mask, runtime_gather_output=True)]
            torch.distributed.broadcast_object_list(passed, group=stages, group_src=stage)
    return passed[0]


def save(case, config, tensors, folder):
    megatron_cpu.patch()
    flags = f"{COMMON} {model_flags(config)} {case.flags} {'--bf16' if case.dtype == torch.bfloat16 else ''}"
    model = training.get_model(start([*flags.split(), "--save", str(folder)]), wrap_with_ddp=False)
    chunks = [getattr(chunk, "module", chunk) for chunk in model]
    for chunk in chunks:
        fill_chunk(chunk, config, tensors)
    generate = checkpointing.generate_state_dict

    def generate_and_edit(*args, **options):
        state = generate(*args, **options)
        case.edit(state)
        return state

    if case.edit:
        checkpointing.generate_state_dict = generate_and_edit
    checkpointing.save_checkpoint(2, model, None, None, 0)
    return live_logits(chunks)


if __name__ == "__main__":
    how = f"Megatron-Core {__version__}: its own parser, get_model and save_checkpoint; local layers; no optimizer"
    twins.main(cases_for(VERSION), save, f"{how}; CUDA calls patched to the CPU; weights copied in")

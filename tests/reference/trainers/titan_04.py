"""Sets a run up as torchtitan 0.4 does."""

import torch
from torch.distributed.fsdp import MixedPrecisionPolicy
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.optim import AdamW, LRSchedulersContainer, OptimizersContainer
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import fsdp, spmd_types
from torchtitan.distributed.parallelism_context import ParallelismContext
from torchtitan.models.common import ComplexRoPE, CosSinRoPE
from torchtitan.models.common.attention import VarlenInnerAttention
from torchtitan.models.llama3 import flavors as llama3
from torchtitan.models.qwen3 import flavors as qwen3


def attend(self, q_THK, k_THK, v_THV, *, scale=None, **_):
    """Stands in for the kernel, which needs a GPU."""
    heads = (part.transpose(0, 1) for part in (q_THK, k_THK, v_THV))
    result = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, scale=scale, enable_gqa=True)
    return result.transpose(0, 1)


def model_config(config, parallelism):
    """One of torchtitan's own flavours, at the twin's sizes."""
    dim, vocabulary = config.hidden_size, config.vocab_size
    rope = {"dim": config.head_dim, "max_context_length": 64, "theta": config.rope_parameters["rope_theta"]}
    sizes = {"n_layers": config.num_hidden_layers, "dim": dim, "attn_backend": "varlen", "enable_sp": True}
    sizes |= {"n_heads": config.num_attention_heads, "n_kv_heads": config.num_key_value_heads}
    if config.model_type == "llama":
        model = llama3.build_model_config("debugmodel", parallelism=parallelism, seq_len=64)
        rope = ComplexRoPE.Config(**rope, scaling="llama")
        model.layers = llama3._build_llama3_layers(**sizes, hidden_dim=config.intermediate_size, rope=rope)
    else:
        model = qwen3.build_model_config("debugmodel_moe", parallelism=parallelism, seq_len=64)
        sizes |= {"head_dim": config.head_dim, "rope": CosSinRoPE.Config(**rope)}
        if config.model_type == "qwen3":
            model.layers = qwen3._build_qwen3_layers(**sizes, hidden_dim=config.intermediate_size)
        else:
            sizes |= {
                "moe_hidden_dim": config.moe_intermediate_size,
                "enable_ep": parallelism.expert_parallel_degree > 1,
            }
            model.layers = qwen3._build_qwen3_moe_layers(
                **sizes, num_experts=config.num_experts, top_k=config.num_experts_per_tok
            )
    model.dim = model.norm.normalized_shape = model.tok_embeddings.embedding_dim = model.lm_head.in_features = dim
    model.vocab_size = model.tok_embeddings.num_embeddings = model.lm_head.out_features = vocabulary
    model.enable_weight_tying = config.tie_word_embeddings
    return model


class Run:
    def __init__(self, case, config, folder):
        VarlenInnerAttention.forward = attend
        # This option is of a later torch, and matters only to the forward pass.
        fsdp.MixedPrecisionPolicy = lambda param_dtype_override_fn=None, **rest: MixedPrecisionPolicy(**rest)
        self.case, self.config, self.folder = case, config, folder
        parallelism = ParallelismConfig(tensor_parallel_degree=case.tp, expert_parallel_degree=case.ep)
        context = ParallelismContext(case.replicas, -1, 1, case.tp, 1, case.ep, case.ranks, True)
        context.build_mesh()
        settings = model_config(config, parallelism)
        self.model = settings.build().parallelize(
            parallelism_context=context,
            training=TrainingConfig(),
            parallelism=parallelism,
            local_compile_regions=[],
            activation_remat=None,
            dump_folder=str(folder),
        )
        self.adapter = self.model.state_dict_adapter_cls(settings, None)

    def build(self):
        return model_config(self.config, ParallelismConfig()).build()

    def checkpointer(self):
        optimizers = OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*")]).build(model_parts=[self.model])
        schedulers = LRSchedulersContainer.Config().build(optimizers=optimizers, training_steps=1000)
        return CheckpointManager.Config(interval=2, export_dtype=str(self.case.dtype).removeprefix("torch.")).build(
            model_parts=[self.model],
            optimizers=optimizers,
            lr_schedulers=schedulers,
            ema=None,
            extra_states={},
            sd_adapter=None,
            base_folder=str(self.folder),
        )

    def logits(self, model, input_ids):
        spmd_types.set_spmd_meshes(dense_mesh=None, sparse_mesh=None, dense_sp_enabled=False)
        return model(input_ids[0], torch.arange(input_ids.shape[1]))[None]

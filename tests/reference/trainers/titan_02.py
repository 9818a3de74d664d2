"""Sets a run up as torchtitan 0.2 does."""

import torch
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.config import JobConfig
from torchtitan.distributed import ParallelDims
from torchtitan.models import llama3, qwen3
from torchtitan.models.moe import MoEArgs


def model_args(config):
    args = {"dim": config.hidden_size, "n_layers": config.num_hidden_layers, "vocab_size": config.vocab_size}
    args |= {"n_heads": config.num_attention_heads, "n_kv_heads": config.num_key_value_heads, "max_seq_len": 64}
    args |= {"norm_eps": config.rms_norm_eps, "rope_theta": config.rope_parameters["rope_theta"]}
    if config.model_type == "llama":
        return llama3.TransformerModelArgs(**args, multiple_of=config.intermediate_size, ffn_dim_multiplier=0.5)
    args |= {"head_dim": config.head_dim, "hidden_dim": config.intermediate_size}
    if config.model_type == "qwen3_moe":
        routing = {"score_func": "softmax", "route_norm": True, "score_before_experts": False}
        moe = MoEArgs(config.num_experts, 0, top_k=config.num_experts_per_tok, use_grouped_mm=False, **routing)
        args |= {"moe_enabled": True, "moe_inter_dim": config.moe_intermediate_size, "moe_args": moe}
    return qwen3.Qwen3ModelArgs(**args, enable_weight_tying=config.tie_word_embeddings)


class Run:
    def __init__(self, case, config, folder):
        self.spec = (llama3 if case.family == "llama" else qwen3).get_train_spec()
        self.args, self.job, self.folder = model_args(config), JobConfig(), folder
        self.job.activation_checkpoint.mode, self.job.optimizer.implementation = "none", "for-loop"
        self.job.checkpoint.enable, self.job.checkpoint.interval = True, 2
        self.job.checkpoint.export_dtype = str(case.dtype).removeprefix("torch.")
        self.dims = ParallelDims(case.replicas, -1, 1, case.tp, 1, case.ep, 1, case.ranks)
        self.adapter = self.spec.state_dict_adapter(self.args, None)
        self.model = self.spec.parallelize_fn(self.build(), self.dims, self.job)

    def build(self):
        return self.spec.model_cls(self.args)

    def checkpointer(self):
        optimizers = self.spec.build_optimizers_fn([self.model], self.job.optimizer, self.dims)
        schedulers = self.spec.build_lr_schedulers_fn(optimizers, self.job.lr_scheduler, 1000)
        states = {"train_state": {"step": 2, "ntokens_seen": 0}}  # what the Trainer gives it
        return CheckpointManager(
            None, [self.model], optimizers, schedulers, states, self.job.checkpoint, None, self.folder
        )

    def logits(self, model, input_ids):
        # The CPU counts only floats.
        histc = torch.histc
        torch.histc = lambda values, **options: histc(values.float(), **options).long()
        return model(input_ids)

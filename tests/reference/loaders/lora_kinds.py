"""Tiny bases, and a LoRA of every kind that `merge` takes."""

import logging
import warnings
from dataclasses import dataclass, field

import peft
import torch
import transformers

IS_5 = transformers.__version__.startswith("5")
TOKENS = torch.arange(1, 13).unsqueeze(0)
LAYERS = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": 20, "num_key_value_heads": 1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = LAYERS | {"image_size": 8, "patch_size": 4}
EXPERTS = TEXT | {"num_local_experts": 3, "num_experts_per_tok": 2}
SIZES = {
    "gpt2": {"vocab_size": 20, "n_embd": 24, "n_layer": 2, "n_head": 2, "bos_token_id": 1, "eos_token_id": 2},
    "t5": {"vocab_size": 20, "d_model": 24, "d_kv": 6, "d_ff": 40, "num_layers": 1, "num_heads": 2},
    "bart": {"vocab_size": 20, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
    | {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
    "vit": VISION,
    "mixtral": EXPERTS,
    "gpt_oss": EXPERTS | {"head_dim": 4, "intermediate_size": 24},
    "qwen3_moe": TEXT | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 12},
    "llava": {
        "text_config": TEXT | {"model_type": "llama"},
        "vision_config": VISION | {"model_type": "clip_vision_model"},
        "image_token_index": 19,
    },
}
TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True}
FUSED = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}


@dataclass
class Kind:
    lora: dict = field(default_factory=dict)
    model_type: str = "llama"
    config: dict = field(default_factory=dict)
    saved_as: str = "AutoModelForCausalLM"
    loaded_as: str = ""
    loading: dict = field(default_factory=dict)
    vocabulary: int = 0
    peft_merges_it: bool = True  # PEFT's own merge changes both sides of a tie, and widens BART's buffer


def targets(*names, **settings):
    return {"target_modules": list(names), **settings}


KINDS = {
    "linear": Kind({"target_modules": "all-linear"}),
    "rslora": Kind({"use_rslora": True}),
    "dora": Kind({"use_dora": True}),
    "patterns": Kind(
        {"rank_pattern": {"v_proj": 5, "layers.1.self_attn.q_proj": 2}, "alpha_pattern": {r"1\..*": 20, "q_proj": 1}}
    ),
    "chosen-layers": Kind({"layers_to_transform": [1], "exclude_modules": ["v_proj"]}),
    "regex": Kind({"target_modules": r".*\.0\.mlp\..*_proj"}),
    "gaussian": Kind({"init_lora_weights": "gaussian"}),
    "conv1d": Kind(targets("c_attn", "c_proj", "c_fc"), "gpt2"),
    "conv1d-dora": Kind(targets("c_attn", "c_proj", use_dora=True), "gpt2"),
    "conv1d-bare-base": Kind(
        targets("c_proj", "lm_head"),
        "gpt2",
        saved_as="AutoModel",
        loaded_as="AutoModelForCausalLM",
        peft_merges_it=False,
    ),
    "embedding": Kind(targets("embed_tokens", "lm_head")),
    "embedding-dora": Kind(targets("embed_tokens", use_dora=True)),
    "convolution": Kind(targets("projection"), "vit", saved_as="AutoModelForImageClassification"),
    "convolution-dora": Kind(targets("projection", use_dora=True), "vit", saved_as="AutoModelForImageClassification"),
    "all-biases": Kind({"bias": "all"}, config=BIASED),
    "lora-bias": Kind({"lora_bias": True}, config=BIASED),
    "saved-modules": Kind({"modules_to_save": ["lm_head", "post_attention_layernorm"]}),
    "classifier": Kind(
        {"task_type": "SEQ_CLS"}, loaded_as="AutoModelForSequenceClassification", loading={"num_labels": 3}
    ),
    "tagger": Kind(
        targets("query", task_type="TOKEN_CLS"),
        "bert",
        saved_as="AutoModelForMaskedLM",
        loaded_as="AutoModelForTokenClassification",
        loading={"num_labels": 5},
    ),
    "features": Kind({"task_type": "FEATURE_EXTRACTION"}, loaded_as="AutoModel"),
    "seq2seq": Kind(targets("q", "v", task_type="SEQ_2_SEQ_LM"), "t5", saved_as="AutoModelForSeq2SeqLM"),
    "resized-with-buffer": Kind({}, "bart", saved_as="AutoModelForSeq2SeqLM", vocabulary=23, peft_merges_it=False),
    "resized": Kind(vocabulary=23),
    "resized-and-adapted": Kind(targets("embed_tokens", "lm_head"), vocabulary=23),
    "resized-tied": Kind(config=TIED, vocabulary=23),
    "resized-tied-head-saved": Kind({"modules_to_save": ["lm_head"]}, config=TIED, vocabulary=23),
    "tokens": Kind({"trainable_token_indices": [5, 3]}),
    "tokens-tied": Kind({"trainable_token_indices": [5, 3]}, config=TIED),
    "tokens-new": Kind({"trainable_token_indices": [20, 21]}, config=TIED, vocabulary=22),
    "tokens-of-head": Kind({"trainable_token_indices": {"embed_tokens": [5, 3], "lm_head": [4]}}),
    "tied": Kind(config=TIED),
    "tied-embedding": Kind(targets("embed_tokens"), config=TIED, peft_merges_it=False),
    "tied-head": Kind(targets("lm_head"), config=TIED, peft_merges_it=False),
    "tied-head-saved": Kind({"modules_to_save": ["lm_head"]}, config=TIED),
    "tied-embedding-saved": Kind({"modules_to_save": ["embed_tokens"]}, config=TIED),
    "tie-ensured": Kind({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, config=TIED),
    "tie-ensured-lora": Kind(targets("embed_tokens", ensure_weight_tying=True), config=TIED, peft_merges_it=False),
    "tied-four-ways": Kind(targets("lm_head"), "bart", saved_as="AutoModelForSeq2SeqLM", peft_merges_it=False),
    "experts": Kind(targets("w1", "w2", "w3", "gate"), "mixtral"),
    "experts-of-qwen": Kind({"target_modules": "all-linear"}, "qwen3_moe"),
    "fused-experts": Kind(FUSED, "gpt_oss"),
    "square-experts": Kind({"target_parameters": ["experts.down_proj"]}, "gpt_oss"),
    "parameter": Kind({"target_parameters": ["o_proj.weight"]}),
    "vision-language": Kind({}, "llava", saved_as="AutoModelForImageTextToText"),
}
if not IS_5:  # which ties every T5 that it builds
    KINDS["untied-seq2seq"] = Kind(
        targets("q", "lm_head"), "t5", {"tie_word_embeddings": False}, "AutoModelForSeq2SeqLM"
    )


def quieten():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)


def save_base(kind, folder, dtype, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind.model_type, **SIZES.get(kind.model_type, TEXT) | kind.config)
    model = getattr(transformers, kind.saved_as).from_config(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    model.to(dtype).save_pretrained(folder, **options)


def load_base(kind, folder, dtype):
    auto_class = getattr(transformers, kind.loaded_as or kind.saved_as)
    model = auto_class.from_pretrained(folder, dtype=dtype, **kind.loading)
    if kind.vocabulary:
        model.resize_token_embeddings(kind.vocabulary, mean_resizing=False)
    return model


def trained(kind, folder, dtype):
    """The live adapted model, with random values in all that is trainable."""
    settings = targets("q_proj", "v_proj", r=3, lora_alpha=7) | kind.lora
    model = peft.get_peft_model(load_base(kind, folder, dtype), peft.LoraConfig(**settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.2)
    return model.eval()


@torch.no_grad()
def outputs_of(model):
    image = torch.linspace(-1, 1, 192).view(1, 3, 8, 8)
    if model.config.model_type == "vit":
        return model(pixel_values=image)[0]
    if model.config.model_type == "llava":
        return model(input_ids=torch.tensor([[19] * 4 + [3, 4]]), pixel_values=image)[0]
    inputs = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS, **inputs)[0]


def agree(left, right):
    return left.shape == right.shape and torch.allclose(left, right, atol=2e-4, rtol=1e-4)


def load_whole(folder, dtype):
    """A model as its own config describes it. Raises if a tensor is missing or left over."""
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model, report = getattr(transformers, name).from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if any(report.values()):
        raise ValueError(report)
    return model

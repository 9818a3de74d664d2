"""Tiny PEFT models of every kind whose tensors the tool picks out of a whole state dict."""

import peft
import torch
import transformers

ATTENTION = ["q_proj", "v_proj"]
PROMPT = {"num_virtual_tokens": 3, "task_type": "CAUSAL_LM"}


def lora(**settings):
    return peft.LoraConfig(**{"r": 2, "target_modules": ATTENTION, "task_type": "CAUSAL_LM"} | settings)


KINDS = {
    "lora": lora,
    "all-biases": lambda: lora(bias="all"),
    "targeted-biases": lambda: lora(bias="lora_only"),
    "lora-bias": lambda: lora(lora_bias=True),
    "dora": lambda: lora(use_dora=True),
    "saved-head": lambda: lora(modules_to_save=["lm_head"]),
    "classifier": lambda: lora(task_type="SEQ_CLS"),
    "saved-module-with-all-biases": lambda: lora(bias="all", modules_to_save=["o_proj"]),
    "targeted-embeddings": lambda: lora(target_modules=["embed_tokens", "lm_head", "q_proj"]),
    "targeted-head": lambda: lora(target_modules=["lm_head", "q_proj"]),
    "resized": lora,
    "trainable-tokens": lambda: lora(trainable_token_indices=[3, 5]),
    "trainable-tokens-tied": lambda: lora(trainable_token_indices=[3, 5]),
    "adalora": lambda: peft.AdaLoraConfig(init_r=3, target_r=2, target_modules=ATTENTION, total_step=10),
    "adalora-pruned": lambda: peft.AdaLoraConfig(init_r=3, target_r=1, target_modules=ATTENTION, total_step=10),
    "ia3": lambda: peft.IA3Config(task_type="CAUSAL_LM"),
    "loha": lambda: peft.LoHaConfig(r=2, target_modules=ATTENTION),
    "lokr": lambda: peft.LoKrConfig(r=2, target_modules=ATTENTION),
    "oft": lambda: peft.OFTConfig(oft_block_size=4, target_modules=ATTENTION),
    "hra": lambda: peft.HRAConfig(r=2, target_modules=ATTENTION),
    "fourierft": lambda: peft.FourierFTConfig(n_frequency=6, target_modules=ATTENTION),
    "ln-tuning": lambda: peft.LNTuningConfig(task_type="CAUSAL_LM"),
    "prompt-tuning": lambda: peft.PromptTuningConfig(**PROMPT),
    "prefix-tuning": lambda: peft.PrefixTuningConfig(**PROMPT),
}
# PEFT computes what it saves for these, or picks it by rules of their own.
REFUSED_KINDS = {
    "p-tuning": lambda: peft.PromptEncoderConfig(encoder_hidden_size=8, **PROMPT),
    "projected-prefix": lambda: peft.PrefixTuningConfig(prefix_projection=True, encoder_hidden_size=8, **PROMPT),
    "vera": lambda: peft.VeraConfig(r=2, target_modules=ATTENTION),
}


def build(kind, base_folder):
    """The base's config is saved, because PEFT compares the model's vocabulary with it."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, attention_bias=True, tie_word_embeddings="tied" in kind, **sizes)
    config.save_pretrained(base_folder)
    config.name_or_path = str(base_folder)
    head = transformers.LlamaForSequenceClassification if kind == "classifier" else transformers.LlamaForCausalLM
    base = head(config)
    if kind == "resized":
        base.resize_token_embeddings(23, mean_resizing=False)
    model = peft.get_peft_model(base, (KINDS | REFUSED_KINDS)[kind]())
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_()
    if kind == "adalora-pruned":
        prune(model)
    return model


def prune(model):
    """The last step of AdaLoRA's own schedule, which masks the least important ranks."""
    tokens = torch.arange(8).unsqueeze(0)
    model(input_ids=tokens, labels=tokens).loss.backward()
    for step in (9, 10):
        model.base_model.update_and_allocate(step)
    model.zero_grad()


def state_as_peft_saves(model):
    return peft.get_peft_model_state_dict(model)

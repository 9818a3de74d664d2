"""Converts a small random model of each family with llama.cpp's converter: architectures.py BINARY.

Each result must agree with its source in full. For a family that the table lacks, a part may go unchecked.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import real_converter as converter
import torch
import transformers
from outcomes import Outcomes

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 49152,
}
SIZES |= {"num_key_value_heads": 2, "head_dim": 16, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 5e5}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192, "rope_theta": 1e6}
TESTED = [
    ("llama", {"attention_bias": True}),
    (
        "llama",
        {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 8192}, "max_position_embeddings": 1 << 17},
    ),
    ("mistral", {"sliding_window": None}),
    ("mixtral", {"num_local_experts": 4}),
    ("granite", {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 8.0}),
    ("smollm3", {}),
    ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True}),
    ("qwen3", {"head_dim": 32}),
    ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 64}),
    ("qwen3_moe", EXPERTS),
    ("olmo2", {}),
    ("phi3", {}),
    ("gemma", {}),
    ("gemma2", {}),
    ("gemma3_text", {"num_hidden_layers": 6}),
    ("gpt2", {"n_ctx": 1024, "num_key_value_heads": 4}),
]
OTHERS = [
    (name, {"num_key_value_heads": 4})
    for name in ("bloom", "phi", "stablelm", "cohere", "olmo", "starcoder2", "nemotron")
]
OTHERS += [("olmoe", EXPERTS), ("mamba", {"intermediate_size": 128}), ("glm4", {})]


def save(model_type, settings, folder, tokenizer):
    config = transformers.AutoConfig.for_model(model_type, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 20
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return type(model).__name__


def main():
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    outcomes = Outcomes(sys.argv[1], "architectures")
    # The converter takes only tokenizers that it knows.
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    for model_type, settings in TESTED + OTHERS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            model_class = converter.class_for(save(model_type, settings, folder, tokenizer))
            vocabulary = {"set_vocab": model_class._set_vocab_gpt2, "get_vocab_base_pre": lambda *_: "smollm"}
            with mock.patch.multiple(model_class, **vocabulary):
                path = converter.convert(folder, Path(scratch, "model.gguf"), "q8_0")
            is_tested = (model_type, settings) in TESTED
            outcomes.check(model_type, path, "--source", folder, "--deep", gap=None if is_tested else "")
            if is_tested:
                outcomes.check(f"{model_type} from its GGUF file", folder, "--source", path)
                report = outcomes.run("diff", folder, path)
                outcomes.expect(
                    report["equal_but_for_encoding"], f"{model_type} in a diff: {json.dumps(report['settings'])}"
                )
    return outcomes.finish()


if __name__ == "__main__":
    sys.exit(main())

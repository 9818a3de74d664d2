"""Puts untrained parts into published models, and sees them named: untrained.py BINARY."""

import sys
import tempfile
from pathlib import Path

import torch
import transformers
from outcomes import Outcomes

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = {
    CHAT: "model.layers.7",
    "EleutherAI/pythia-70m": "gpt_neox.layers.2",
    "distilbert/distilgpt2": "transformer.h.3",
    "google-bert/bert-base-uncased": "bert.encoder.layer.5",
}


def main():
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    outcomes = Outcomes(sys.argv[1], "untrained weights")

    def expect(label, model, words, tokenizer=None):
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            if tokenizer:
                tokenizer.save_pretrained(folder)
            said = [
                one["message"]
                for one in outcomes.run("check", Path(folder), "--select", "untrained-weights")["findings"]
                if one["severity"] != "note"
            ]
        outcomes.expect(len(said) == 1 and words in said[0] if words else not said, f"{label}: {said}")

    for name, layer in LAYERS.items():
        auto = transformers.AutoModelForMaskedLM if "bert-base" in name else transformers.AutoModelForCausalLM
        model = auto.from_pretrained(name)
        fresh = auto.from_config(model.config)
        expect(name, model, None)
        expect(f"{name}, random throughout", fresh, None)
        model.get_submodule(layer).load_state_dict(fresh.get_submodule(layer).state_dict())
        expect(f"{name} with a fresh layer", model, f"layer {layer.rpartition('.')[2]} is")

    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT)
    model.config.tie_word_embeddings = False
    for kind, head in {
        "torch's": torch.nn.Linear(576, 49152, bias=False),
        "the class's": transformers.AutoModelForCausalLM.from_config(model.config).lm_head,
    }.items():
        model.lm_head = head.to(model.dtype)
        expect(f"a head of {kind}", model, "the head is")

    for is_mean in (True, False):
        model, tokenizer = (
            transformers.AutoModelForCausalLM.from_pretrained(CHAT),
            transformers.AutoTokenizer.from_pretrained(CHAT),
        )
        tokenizer.add_tokens(["<|eot_id|>"], special_tokens=True)
        model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=is_mean)
        expect("a new token that the template does not use", model, None, tokenizer)
        tokenizer.chat_template, tokenizer.eos_token = (
            tokenizer.chat_template.replace("<|im_end|>", "<|eot_id|>"),
            "<|eot_id|>",
        )
        expect(f"a new stop token, with {is_mean=}", model, "uses <|eot_id|>", tokenizer)
    return outcomes.finish()


if __name__ == "__main__":
    sys.exit(main())

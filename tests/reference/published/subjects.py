"""The published models in which faults are made, and how each is run."""

import json

import torch
import transformers
from sentence_transformers import SentenceTransformer

TOKENS = torch.arange(100, 108).unsqueeze(0)


class Subject:
    def __init__(self, **inputs):
        self.inputs = inputs

    def load_weights(self, folder):
        (class_name,) = json.loads((folder / "config.json").read_text())["architectures"]
        model, report = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"], f"{sorted(report['missing_keys'])[:3]} were initialised afresh"
        return model

    @torch.no_grad()
    def output(self, folder):
        return self.load_weights(folder)(**self.inputs).logits


class SentenceEncoder(Subject):
    def output(self, folder):
        return SentenceTransformer(str(folder)).encode("A week of training.", convert_to_tensor=True)


SUBJECTS = {
    "openai-community/gpt2": Subject(input_ids=TOKENS),
    "google-t5/t5-small": Subject(input_ids=TOKENS, decoder_input_ids=TOKENS),
    "google-bert/bert-base-uncased": Subject(input_ids=TOKENS),
    "sentence-transformers/all-MiniLM-L6-v2": SentenceEncoder(),
    "openai/whisper-tiny": Subject(
        input_features=torch.linspace(-1, 1, 80 * 3000).reshape(1, 80, 3000), decoder_input_ids=TOKENS
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Subject(input_ids=TOKENS),
}

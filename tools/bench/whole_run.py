"""The passes of `check --run` on a model that is loaded whole in float32: whole_run.py FOLDER."""

import os
import sys
from pathlib import Path

import torch
import transformers

sys.path.append(str(Path(__file__).parents[2] / "src/probe"))
from ckpt_probe import layers, text, trial  # noqa: E402

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    passes = trial.Trial({}, lambda *_: None)
    passes.facts["kind"] = "causal"
    passage = text.passage_of(transformers.AutoTokenizer.from_pretrained(sys.argv[1]), text.PASSAGE, model.config)
    passes.make_passes(layers.Runner(model, passes.progress), passage)
    os._exit(0)  # as the probe does

"""Loads a folder, and makes the passes that its kind of model calls for."""

from __future__ import annotations

import contextlib
import itertools
import math
from typing import Any

import torch
import transformers

from . import alternatives, chat, text
from .isolation import NotRun
from .layers import Progress, Runner, matrices_of, unevenness
from .loading import OUT_OF_MEMORY, Loader, obstacle_in, words_of
from .widening import widened

Facts = dict[str, Any]

# These only decide whether further passes are worth their time. They are below what any rule objects to.
SURPRISING_LOSS = 2.75
POOR_COPY = 0.75


def finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: finite(one) for key, one in value.items()}
    if isinstance(value, list):
        return [finite(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Trial:
    def __init__(self, request: dict[str, Any], progress: Progress) -> None:
        self.request, self.progress = request, progress
        self.facts: Facts = {
            "library": "transformers",
            "version": transformers.__version__,
            "failures": [],
            "obstacles": [],
        }
        self.loader = Loader(request, self.facts)
        self.exchanges: list[chat.Exchange] = []
        self.renderer: Any = None
        self.tokenizer: Any = None

    def load_and_run(self) -> None:
        request, loader = self.request, self.loader
        if request["library"] == "diffusers":
            if loader.attempt("model", loader.diffusers_model) is not None:
                raise NotRun(f"{self.facts['class_name']} loads, but only models of text are run")
            return
        if (config := loader.attempt("config", loader.config)) is None:
            return
        self.tokenizer = loader.attempt("tokenizer", loader.tokenizer) if request["tokenizer"] else None
        if self.tokenizer is not None and request.get("test_text"):
            self.facts["test_ids"] = loader.attempt("tokenizer", lambda: self.tokenizer.encode(request["test_text"]))
        processor = None
        if request["processor"] and (self.tokenizer is not None or not request["tokenizer"]):
            processor = loader.attempt("processor", loader.processor)
        self.render_exchanges(processor)
        model = loader.attempt("model", lambda: loader.model(config))
        if model is not None and request["adapter"]:
            model = loader.attempt("adapter", lambda: loader.with_adapter(model))
        if model is None:
            return
        if self.facts["kind"] == "other":
            raise NotRun(f"{self.facts['class_name']} loads, but only models that predict text are run")
        if not request["tokenizer"]:
            raise NotRun("it loads, but has no tokenizer to run it with")
        if self.tokenizer is not None:
            self.run(model)

    def render_exchanges(self, processor: Any) -> None:
        self.renderer = next((one for one in (processor, self.tokenizer) if getattr(one, "chat_template", None)), None)
        if self.renderer is not None:
            rendered = self.loader.attempt(
                "template", lambda: [chat.render(self.renderer, *one) for one in chat.EXCHANGES]
            )
            self.exchanges = rendered or []

    def run(self, model: Any) -> None:
        words = self.request["text"] or text.PASSAGE
        passage = self.loader.attempt("tokenizer", lambda: self.passage_for(model, words))
        if passage is None:
            return
        runner = Runner(model, self.progress)
        try:
            # A quantizer's kernels expect the dtypes that it chose.
            with contextlib.nullcontext() if self.loader.is_quantized else widened(model):
                self.make_passes(runner, passage)
        except Exception as error:
            if obstacle := obstacle_in(error, "model"):
                raise NotRun(obstacle) from error
            # Only the plainest call shows that the fault is not in the way that we ran it.
            if self.facts["kind"] == "causal" and not self.loader.is_quantized:
                if self.loader.attempt("forward", lambda: model(torch.tensor([passage.ids[:8]]))) is None:
                    return
            raise NotRun(f"it loads, but could not be run on text alone: {words_of(error)[:300]}") from error
        finally:
            self.describe_layers(runner)

    def passage_for(self, model: Any, words: str) -> text.Passage:
        passage = text.passage_of(self.tokenizer, words, model.config)
        rows = getattr(model.get_input_embeddings(), "num_embeddings", None)
        if rows is not None and max(passage.whole()) >= rows:
            raise IndexError(f"plain text gets the token id {max(passage.whole())}, and the embedding has {rows} rows")
        unknown = self.tokenizer.unk_token_id
        known = [token for token in passage.ids if token != unknown]
        self.facts.update(
            tokens=len(passage.ids),
            letters_per_token=len(self.tokenizer.decode(known)) / len(passage.ids),
            translates=any(getattr(self.tokenizer, name, None) for name in ("target_lang", "src_lang")),
        )
        return passage

    def describe_layers(self, runner: Runner) -> None:
        layers = runner.layers_run
        self.facts["parameters"] = sum(one.numel() for layer in layers.values() for one in layer.parameters())
        vectors = [one for layer in layers.values() for one in layer.parameters() if one.dim() == 1 and len(one)]
        self.facts["has_initial_norms"] = all(bool((one == one[0]).all()) for one in vectors)
        self.facts["layers"] = []
        for name, layer in layers.items():
            figures = [unevenness(matrix) for matrix in matrices_of(layer)]
            if figures and all(map(math.isfinite, figures)):
                self.facts["layers"].append({"name": name, "unevenness": max(figures)})

    def make_passes(self, runner: Runner, passage: text.Passage) -> None:
        facts, kind = self.facts, self.facts["kind"]
        is_causal = kind in ("causal", "vision-language")
        distance = text.far_distance(runner.model) if is_causal else 0

        def measure(step: str, copies: bool = True) -> dict[str, float]:
            if is_causal:
                return text.causal_losses(runner, step, passage, distance if copies else None)
            return (text.masked_losses if kind == "masked" else text.seq2seq_losses)(
                runner, step, passage, self.tokenizer
            )

        losses = measure("Plain text")
        facts.update(vocabulary=runner.vocabulary, distance=distance)
        facts["has_attention"] = bool(text.setting(runner.model.config, "num_attention_heads"))
        if not all(map(math.isfinite, losses.values())):
            facts["not_finite"] = runner.first_not_finite or "the last step"
            return
        if is_causal and losses["prose"] > SURPRISING_LOSS and text.looks_ahead(runner, passage):
            raise NotRun(f"{facts['class_name']} loads, but does not read from left to right")
        if is_causal and self.exchanges and (losses["prose"] > SURPRISING_LOSS or losses["copy"] > POOR_COPY):
            # Some chat models have unlearned all text but their own answers.
            plain = passage.before
            prompt = chat.render(self.renderer, "Write a few sentences.", chat.EXCHANGES[0][1]).prompt
            passage.before = chat.ids_of(self.tokenizer, prompt.rstrip(" "))
            as_answer = measure("Text as an answer")
            if as_answer["prose"] < losses["prose"]:
                losses = as_answer
            else:
                passage.before = plain
        facts["losses"] = losses
        # Only a model that reads from left to right is sure to fail with its layers out of order.
        orders = () if is_causal else alternatives.other_layer_orders(runner.model)
        facts["alternatives"] = [
            {"key": key, "value": value, "losses": measure(f"With {value}", copies=False)}
            for key, value in itertools.chain(alternatives.other_activations(runner.model), orders)
        ]
        copies_poorly = max(losses.get("copy", 0), losses.get("far_copy", 0)) > POOR_COPY
        if is_causal and copies_poorly and losses["prose"] < 0.8 * math.log(runner.vocabulary):
            changes = itertools.chain(
                alternatives.other_rope_bases(runner.model), alternatives.other_row_orders(runner.model)
            )
            facts["alternatives"] += [
                {"key": key, "value": value, "losses": measure("With other positions")} for key, value in changes
            ]
        if is_causal and self.exchanges:
            facts["chat"] = chat.stopping(runner, self.tokenizer, self.exchanges)


def measure(request: dict[str, Any], progress: Progress) -> Facts:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)  # for weights that the library makes up
    if request["threads"]:
        torch.set_num_threads(request["threads"])
    trial = Trial(request, progress)
    try:
        trial.load_and_run()
    except NotRun as reason:
        trial.facts["obstacles"].append(str(reason))
    trial.facts["is_out_of_memory"] = OUT_OF_MEMORY in trial.facts["obstacles"]
    facts: Facts = finite(trial.facts)
    return facts

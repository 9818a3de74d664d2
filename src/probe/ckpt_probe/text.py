"""Measures how well each kind of model predicts and copies a passage. Losses are in nats for each token."""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass
from typing import Any

import torch

from .isolation import NotRun
from .layers import Runner

# Easy for any model that knows English, and in no model's training data. The rules' thresholds are set on it.
PASSAGE = (
    "Last summer, my brother and I went to visit our grandmother, who lives in a small town near the sea. "
    "Every morning we got up early and walked down to the beach. The water was too cold to swim in, so we sat on the "
    "sand and watched the boats come and go. In the afternoon, we helped her in the garden, and in the evening she "
    "told us stories about the time when she was a little girl. At the end of the week, we did not want to go home."
)
MOST_TOKENS = 128
COPIED_TOKENS = 48
CUE_TOKENS = 6  # of a copy, before a model can know that it is one
FARTHEST = 2000


@dataclass
class Passage:
    before: list[int]  # special tokens, or a prompt
    ids: list[int]
    after: list[int]

    def whole(self) -> list[int]:
        return self.before + self.ids + self.after


def passage_of(tokenizer: Any, text: str, config: Any) -> Passage:
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    whole = tokenizer(text)["input_ids"]
    start = next((at for at in range(len(whole) - len(ids) + 1) if whole[at : at + len(ids)] == ids), None)
    before, after = ([], []) if start is None else (whole[:start], whole[start + len(ids) :])
    ids = ids[: min(MOST_TOKENS, (setting(config, "max_position_embeddings") or 10**6) // 2 - 4)]
    if len(ids) < 4 * CUE_TOKENS:
        raise NotRun(f"the text, its tokenizer and its context leave fewer than {4 * CUE_TOKENS} tokens to run it on")
    return Passage(before, ids, after)


def text_config(config: Any) -> Any:
    return getattr(config, "text_config", None) or config


def setting(config: Any, name: str) -> int:
    value = getattr(text_config(config), name, None)
    return value if isinstance(value, int) and value > 0 else 0


def losses_of(logits: torch.Tensor, wanted: list[int]) -> torch.Tensor:
    """Row by row, since a second copy of the logits would be the largest thing in memory."""
    return torch.stack([logits[at].float().logsumexp(0) - logits[at, token] for at, token in enumerate(wanted)])


def signs_of_overfitting(logits: torch.Tensor, wanted: list[int]) -> dict[str, float]:
    """A model that has learned a few texts by heart is sure of itself, and still knows where other tokens belong."""
    entropies, scores = [], []
    for row in logits:
        logarithms = row.float().log_softmax(0)
        entropies.append(torch.special.entr(logarithms.exp()).sum())
        scores.append(logarithms[wanted])
    # How much each place favours each token of the passage, beyond what all places do.
    favour = torch.stack(scores) - torch.stack(scores).mean(0)
    misranked = (favour >= favour.diagonal()[:, None]) & (torch.tensor(wanted) != torch.tensor(wanted)[:, None])
    return {"entropy": float(torch.stack(entropies).mean()), "misranked": float(misranked.float().mean())}


def rotary_tables(model: Any) -> list[Any]:
    return [
        module
        for name, module in model.named_modules()
        if "vis" not in name and any(key.endswith("inv_freq") for key in module._buffers)
    ]


def far_distance(model: Any) -> int:
    """How far the last copy is put from the one before. 0 where a jump in the positions would prove nothing."""
    config = text_config(model.config)
    if not rotary_tables(model) or "position_ids" not in inspect.signature(model.forward).parameters:
        return 0
    scaling: Any = getattr(config, "rope_scaling", None) or {}
    # A mask counts tokens and not positions, so a jump would put before a layer what its window always hid.
    spans = [setting(config, name) for name in ("max_position_embeddings", "attention_chunk_size")]
    if getattr(config, "use_sliding_window", True):
        spans += [setting(config, name) for name in ("sliding_window", "attention_window_size")]
    spans += [setting(config, "original_max_position_embeddings"), scaling.get("original_max_position_embeddings")]
    distance = min([FARTHEST, *(span // 4 for span in spans if span)])
    return int(distance) if distance >= MOST_TOKENS else 0


def causal_losses(runner: Runner, step: str, passage: Passage, distance: int | None) -> dict[str, float]:
    """One pass over the passage, a copy of its start, and another copy that lies `distance` positions later.

    With a distance of 0 there is one copy, and with None there is none.
    """
    copy = passage.ids[:COPIED_TOKENS]
    names = [] if distance is None else ["copy", "far_copy"] if distance else ["copy"]
    first, near = len(passage.before), len(passage.before) + len(passage.ids)
    ids = passage.before + passage.ids + copy * len(names)
    inputs = {"input_ids": torch.tensor([ids])}
    if distance:
        inputs["position_ids"] = torch.tensor([[at + distance * (at >= near + len(copy)) for at in range(len(ids))]])
    logits = runner.logits(step, **inputs)[0]
    losses = losses_of(logits, ids[1:])

    def mean(start: int, count: int) -> float:
        return float(losses[start + CUE_TOKENS - 1 : start + count - 1].mean())

    copies = {name: mean(near + place * len(copy), len(copy)) for place, name in enumerate(names)}
    signs = signs_of_overfitting(logits[first + CUE_TOKENS - 1 : near - 1], passage.ids[CUE_TOKENS:])
    return {"prose": mean(first, len(passage.ids)), "unseen": mean(first, len(copy)), **copies, **signs}


def looks_ahead(runner: Runner, passage: Passage) -> bool:
    """Such a model, as XLNet is, does not give the next token at each place."""
    start, rest = passage.ids[:8], passage.ids[8:16]
    logits = runner.logits("Order", input_ids=torch.tensor([start + rest, start + start]))[:, :8].float()
    return bool((logits[0] - logits[1]).abs().max() > 0.01 * logits[0].std())


def masked_losses(runner: Runner, step: str, passage: Passage, tokenizer: Any) -> dict[str, float]:
    """Each of four rows hides every eighth token."""
    if tokenizer.mask_token_id is None:
        raise NotRun("it loads, but its tokenizer has no mask token")
    ids, first = passage.whole(), len(passage.before)
    hidden = [(row, first + at) for row in range(4) for at in range(2 * row, len(passage.ids), 8)]
    inputs = torch.tensor([ids] * 4)
    for place in hidden:
        inputs[place] = tokenizer.mask_token_id
    logits = runner.logits(step, input_ids=inputs)
    guesses = torch.stack([logits[place] for place in hidden])
    return {"prose": float(losses_of(guesses, [ids[at] for _, at in hidden]).mean())}


def gap_loss(runner: Runner, step: str, passage: Passage, tokenizer: Any) -> float:
    """T5 is pretrained only to fill gaps. Infinite for a model that has no tokens for them."""
    vocabulary = tokenizer.get_vocab()
    source, target = list(passage.before), []
    for number, at in enumerate(range(0, len(passage.ids) - 11, 12)):
        gap = vocabulary.get(f"<extra_id_{number}>", vocabulary.get(f"\u2581<extra_id_{number}>"))
        if gap is None:
            return math.inf
        source += [*passage.ids[at : at + 10], gap]
        target += [gap, *passage.ids[at + 10 : at + 12]]
    logits = runner.logits(step, input_ids=torch.tensor([source + passage.after]), labels=torch.tensor([target]))
    return float(losses_of(logits[0], target).view(-1, 3)[:, 1:].mean())


def seq2seq_losses(runner: Runner, step: str, passage: Passage, tokenizer: Any) -> dict[str, float]:
    """The decoder writes half of the passage, once while the encoder holds that half and once the other."""
    half, start = len(passage.ids) // 2, len(passage.before)
    own, other = (passage.before + passage.ids[at : at + half] + passage.after for at in (0, half))
    logits = runner.logits(step, input_ids=torch.tensor([own, other]), labels=torch.tensor([own, own]))
    copy, unseen = (float(losses_of(row, own)[start + CUE_TOKENS : start + half].mean()) for row in logits)
    return {"prose": min(unseen, gap_loss(runner, step, passage, tokenizer)), "unseen": unseen, "copy": copy}

"""Measures what a chat model wants to write at the end of an answer in its own template."""

from __future__ import annotations

import contextlib
import inspect
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .isolation import NotRun
from .layers import Runner

EXCHANGES = [
    ("What is the capital of France? Answer in one short sentence.", "The capital of France is Paris."),
    ("Hello!", "Hello! How can I help you today?"),
]
MOST_PROMPT_TOKENS = 1024
MOST_RENDERING_SECONDS = 20
MOST_CLOSING_TOKENS = 4


@dataclass
class Exchange:
    """A rendered question and answer, in three parts."""

    prompt: str
    answer: str
    closing: str


@contextlib.contextmanager
def limited_time() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise NotRun(f"its chat template takes more than {MOST_RENDERING_SECONDS} seconds to render")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_RENDERING_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def render(renderer: Any, question: str, answer: str) -> Exchange:
    """Templates take a message's content as a string or, for images, as a list of parts."""
    errors = []
    for wrap in (str, lambda text: [{"type": "text", "text": text}]):
        messages = [{"role": "user", "content": wrap(question)}, {"role": "assistant", "content": wrap(answer)}]
        try:
            with limited_time():
                text = renderer.apply_chat_template(messages, tokenize=False)
        except NotRun:
            raise
        except Exception as error:
            errors.append(error)
            continue
        if answer in text:
            return Exchange(*text.rpartition(answer))
    if not errors:
        raise NotRun("its chat template does not print the assistant's answer")
    if type(errors[0]).__name__ == "TemplateError":  # from the template's own raise_exception
        raise NotRun(f"its chat template refuses a plain question and answer: {str(errors[0])[:200]}")
    raise errors[0]


def ids_of(tokenizer: Any, text: str) -> list[int]:
    ids: list[int] = tokenizer(text[: 64 * MOST_PROMPT_TOKENS], add_special_tokens=False)["input_ids"]
    if len(ids) > MOST_PROMPT_TOKENS:
        raise NotRun(f"its chat template makes more than {MOST_PROMPT_TOKENS:,} tokens of a short question")
    return ids


def stop_ids(model: Any) -> list[int]:
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return [
        one for one in (stops if isinstance(stops, (list, tuple)) else [stops]) if isinstance(one, int) and one >= 0
    ]


def stopping(runner: Runner, tokenizer: Any, exchanges: list[Exchange]) -> dict[str, Any]:
    """Each token's best chance, from the end of an answer to the marker with which the template closes the turn."""
    markers = {number for number, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
    chances, turn_end = [], None
    for exchange in exchanges:
        ids = ids_of(tokenizer, exchange.prompt + exchange.answer + exchange.closing)
        answered = ids_of(tokenizer, exchange.prompt + exchange.answer)
        # The answer's last token may merge with what follows it.
        start = len(answered) - (ids[: len(answered)] != answered)
        closing = ids[start : start + MOST_CLOSING_TOKENS]
        place = next((at for at, token in enumerate(closing) if token in markers), None)
        turn_end = None if place is None else closing[place]
        count = 1 + (len(closing) if place is None else place)
        inputs: dict[str, Any] = {"input_ids": torch.tensor([ids[: start + count - 1]])}
        if "logits_to_keep" in inspect.signature(runner.model.forward).parameters:
            inputs["logits_to_keep"] = count
        chances.append(runner.logits("Chat", **inputs)[0, -count:].float().softmax(-1))
    best, stops = torch.cat(chances).amax(0).nan_to_num(), stop_ids(runner.model)

    def described(token: int) -> dict[str, Any]:
        chance = float(best[token]) if token < len(best) else 0.0
        return {"id": token, "text": str(tokenizer.convert_ids_to_tokens(token))[:100], "chance": chance}

    favourite = max(
        (one for one in markers if one < len(best) and one not in stops), key=best.__getitem__, default=None
    )
    return {
        "stops": [described(token) for token in stops[:100]],
        "turn_end": None if turn_end is None else described(turn_end),
        "favourite": None if favourite is None else described(favourite),
    }

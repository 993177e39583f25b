"""This module generates text, with the tokenizer, the template and the defaults of a bundle."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from numbers import Integral, Real
from typing import Any, NoReturn

import jinja2
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers.decoders import DecodeStream

from tensormill.errors import InputError
from tensormill.runtime.language import Session
from tensormill.runtime.tokenizing import tokenizer_of
from tensormill.tensors import Array
from tensormill.v1.bundle_pb2 import Language

Prompt = str | Sequence[Mapping[str, Any]]
# It rules tokens out in the logits, given those that have been chosen so far.
Rule = Callable[[Array, Sequence[int]], None]


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    rng: np.random.Generator

    @classmethod
    def of(cls, own: Language, seed: int | None, **given: float | None) -> "Sampling":
        """Return the model's own settings, but for those that are given."""
        chosen: dict[str, Any] = {n: getattr(own, n) if x is None else x for n, x in given.items()}
        if given["temperature"] is None and (given["top_k"], given["top_p"]) != (None, None):
            chosen["temperature"] = own.temperature or 1
        require_number("seed", 0 if seed is None else seed, Integral, 0)
        return cls(**chosen, rng=np.random.default_rng(seed))

    def __post_init__(self) -> None:
        require_number("temperature", self.temperature, Real, 0)
        require_number("top_k", self.top_k, Integral, 0)
        require_number("top_p", self.top_p, Real, 0, 1)
        require_number("repetition_penalty", self.repetition_penalty, Real, 0.01)

    def pick(self, logits: Array, seen: Sequence[int]) -> int:
        if self.repetition_penalty != 1:
            own, penalty = logits[seen], self.repetition_penalty
            logits[seen] = np.where(own > 0, own / penalty, own * penalty)
        if not self.temperature:
            return int(logits.argmax())
        ids = np.arange(len(logits))
        if 0 < self.top_k < len(logits):
            ids = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[ids].astype(float) - logits.max()) / self.temperature)
        if self.top_p < 1:
            # Those that are left out here add up to less than what `top_p` leaves out anyway.
            likely = np.flatnonzero(weights >= (1 - self.top_p) / len(ids))
            order = likely[np.argsort(-weights[likely], kind="stable")]
            kept = order[: np.searchsorted(weights[order].cumsum(), self.top_p * weights.sum()) + 1]
            ids, weights = ids[kept], weights[kept]
        return int(self.rng.choice(ids, p=weights / weights.sum()))


def require_number(name: str, value: Any, kind: type, least: float, most: float = math.inf) -> None:
    if not isinstance(value, kind) or not (least <= value <= most and value < math.inf):  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}", f"give {what} {limits}")


def _refuse_messages(cause: str) -> NoReturn:
    raise jinja2.TemplateError(cause)


class Writer:
    """This turns a prompt into tokens, and a session's choices into text."""

    def __init__(self, language: Language) -> None:
        if not language.tokenizer:
            raise InputError(
                "the model was compiled without a tokenizer",
                "compile it with --generation and the folder of its tokenizer.json, or feed token"
                " numbers to `session()`",
            )
        self._language, self._tokenizer = language, tokenizer_of(language)

    @cached_property
    def _template(self) -> jinja2.Template:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        sandbox.globals.update(
            raise_exception=_refuse_messages,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
        # A `generation` block only marks text for training.
        text = re.sub(r"({%[-+]?\s*)generation\b", r"\1if true", self._language.chat_template)
        return sandbox.from_string(re.sub(r"({%[-+]?\s*)endgeneration\b", r"\1endif", text))

    def tokens(self, prompt: Prompt) -> list[int]:
        """Return a prompt's tokens. For a chat model, a text is one message from the user."""
        is_chat = bool(self._language.chat_template)
        if not (is_chat or isinstance(prompt, str)):
            raise InputError(
                "the model has no chat template", "give a plain text to continue, and no --system"
            )
        text = self._rendered(prompt) if is_chat else str(prompt)
        try:
            text.encode()
        except UnicodeError:
            raise InputError("the prompt is not valid Unicode", "give it as UTF-8") from None
        if not (ids := self._tokenizer.encode(text, add_special_tokens=not is_chat).ids):
            raise InputError("the prompt is empty", "give some text to continue")
        return list(ids)

    def _rendered(self, prompt: Prompt) -> str:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        example = 'give a text, or a list such as [{"role": "user", "content": "Hello"}]'
        if (
            not isinstance(messages, Sequence)
            or not messages
            or not all(isinstance(x, Mapping) and {"role", "content"} <= x.keys() for x in messages)
        ):
            raise InputError("the prompt is neither a text nor a list of messages", example)
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self._language.special_tokens,
            )
        except Exception as error:  # a template can raise anything
            raise InputError(
                f"the chat template fails on these messages: {error}", example
            ) from None

    def choices(
        self, session: Session, prompt: Sequence[int], sampling: Sampling, rule: Rule | None = None
    ) -> Iterator[int]:
        """Yield the tokens that follow the prompt, up to a stop token or the end of the context."""
        language, seen, fed = self._language, list(prompt), prompt
        never, not_first = list(language.suppressed_tokens), list(language.suppressed_first_tokens)
        for count in range(session.context - len(prompt) + 1):
            logits = session.feed(fed)
            logits[[x for x in never + not_first * (not count) if 0 <= x < len(logits)]] = -np.inf
            if rule:
                rule(logits, seen[len(prompt) :])
            if (token := sampling.pick(logits, seen)) in language.stop_tokens:
                return
            seen.append(token)
            fed = [token]
            yield token

    def text(self, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
        """Yield the tokens' text. Those before them tell whether a word's first space counts."""
        end = list(before[-8:])
        if self._tokenizer.decode(end).endswith("\N{REPLACEMENT CHARACTER}"):
            end = []  # which it would take for half a character, and give again
        stream = DecodeStream(end, skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))

    def answer(
        self, start: Callable[..., Session], prompt: Prompt, sampling: Sampling, most: int | None
    ) -> Iterator[str]:
        """Yield the text that answers or continues a prompt, in a session that `start` gives."""
        language, tokens = self._language, self.tokens(prompt)
        if first := list(language.start_tokens):
            return self.text(islice(self.choices(start(tokens), first, sampling), most))
        if len(tokens) > language.context:
            raise InputError(
                f"the prompt's {len(tokens)} tokens are over the context of {language.context}",
                "shorten it",
            )
        chosen = islice(self.choices(start(), tokens, sampling), most)
        return self.text(chosen, () if language.chat_template else tokens)

"""This module transcribes speech of any length, one window of the encoder at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from tensormill.errors import InputError
from tensormill.runtime.generating import Sampling, Writer
from tensormill.runtime.language import Session
from tensormill.tensors import Array
from tensormill.v1.bundle_pb2 import Language


@dataclass(frozen=True)
class Transcriber:
    settings: Language
    writer: Writer
    start: Callable[[Array], Session]
    # How many frames the encoder takes.
    window: int
    # The code of the language that is spoken. With none, the first window tells.
    language: str | None
    task: str

    def __post_init__(self) -> None:
        speech = self.settings.speech
        for name, known in ("language", speech.languages or ["en"]), ("task", speech.tasks):
            if (given := getattr(self, name)) not in (None, *(known or ["transcribe"])):
                choices = ", ".join(sorted(known or ["transcribe"]))
                raise InputError(f"the model has no {name} {given!r}", f"choose from {choices}")

    def tokens(self, spectrogram: Array, sampling: Sampling) -> Iterator[int]:
        """Yield the text's tokens.

        Past one window, the model also writes timestamps. The next window starts at the last whole
        phrase's end, so that no word is cut in two.
        """
        speech, frames, at = self.settings.speech, spectrogram.shape[1], 0
        rule = self._order_timestamps if frames > self.window else None
        prompt: list[int] = []
        while at < frames:
            part = spectrogram[:, at : at + self.window]
            session = self.start(np.pad(part, [(0, 0), (0, self.window - part.shape[1])]))
            prompt = prompt or self._prompt(session) + [speech.no_timestamps] * (not rule)
            choices = self.writer.choices(session, prompt, sampling, rule)
            chosen = [*islice(choices, session.context - len(prompt))]
            kept, heard = self._whole_phrases(chosen)
            yield from (token for token in kept if token < speech.no_timestamps)
            at += heard

    def _prompt(self, session: Session) -> list[int]:
        speech, prompt = self.settings.speech, list(self.settings.start_tokens)
        if self.language and self.language in speech.languages:
            prompt.append(speech.languages[self.language])
        elif speech.languages:
            logits = session.feed(prompt)
            session.rewind(len(prompt))
            prompt.append(max(sorted(speech.languages.values()), key=logits.__getitem__))
        return prompt + [token for name, token in speech.tasks.items() if name == self.task]

    def _whole_phrases(self, tokens: list[int]) -> tuple[list[int], int]:
        """Return a window's tokens without any phrase that runs on, and the frames they cover."""
        zero = self.settings.speech.no_timestamps + 1
        is_time = [token >= zero for token in tokens]
        ends = [n for n, pair in enumerate(pairwise(is_time)) if all(pair)]
        if not ends or is_time[-2:] == [False, True] or tokens[ends[-1]] == zero:
            return tokens, self.window
        last = ends[-1]
        return tokens[:last], (tokens[last] - zero) * self.settings.speech.frames_per_timestamp

    def _order_timestamps(self, logits: Array, chosen: Sequence[int]) -> None:
        """Have each phrase start and end with a timestamp, and time only go forwards."""
        speech, stop = self.settings.speech, max(self.settings.stop_tokens, default=0)
        zero = speech.no_timestamps + 1
        logits[speech.no_timestamps] = -np.inf
        if not chosen:
            logits[:zero] = logits[zero + speech.latest_first_timestamp + 1 :] = -np.inf
            return
        latest = max(chosen)
        if chosen[-1] < zero:  # inside a phrase, which must last a while
            logits[zero : latest + 1] = -np.inf
        elif len(chosen) > 1 and chosen[-2] < zero:  # a phrase has ended
            logits[:stop] = logits[zero:latest] = -np.inf
        else:
            logits[zero:] = -np.inf
        # The timestamps share their probability, so they count together against each word.
        if np.logaddexp.reduce(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf

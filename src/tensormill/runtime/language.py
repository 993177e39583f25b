"""This module defines a language model's sessions."""

import operator
import threading
from typing import Any, NoReturn

import numpy as np

from tensormill.errors import InputError
from tensormill.runtime.cpu import CpuEngine, CpuSession
from tensormill.runtime.decoders import Decoder
from tensormill.tensors import I64, Array, TensorInfo, as_array, fit_inputs

# A longer prompt goes in pieces, which bounds the memory of a run.
_PIECE = 256


class Session:
    """A session holds the cache of one sequence of tokens, from `Model.session`.

    Its length is the number of tokens that it has been fed. Any number of sessions share a model's
    weights, and may run in separate threads.
    """

    # The most tokens that it can hold.
    context: int

    def __init__(self, engine: CpuEngine, decoder: Decoder, context: int, source: Any) -> None:
        assert decoder.logits
        self.context, self._lock, self._decoder = context, threading.Lock(), decoder
        self._vocabulary = decoder.logits.shape[-1]
        # It goes in with the first tokens.
        self._source = _fitted_source(source, decoder.source)
        self._states = CpuSession(engine, decoder.results)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Session cannot be pickled or copied: feed a new one the same tokens")

    def __len__(self) -> int:
        return len(self._states)

    def __bool__(self) -> bool:
        return True

    def feed(self, tokens: Any, every_position: bool = False) -> Array:
        """Append tokens, and return the float32 logits of the next, or of the one after each.

        Raises:
            InputError: A token is not in the vocabulary, or the context would be passed. The
                session is then as it was.
        """
        ids = _token_ids(tokens)
        if ids.max() >= self._vocabulary:
            raise InputError(
                f"token {ids.max()} is out of range for a vocabulary of {self._vocabulary}",
                "use this model's own tokenizer",
            )
        with self._lock:
            if (before := len(self)) + len(ids) > self.context:
                raise InputError(
                    f"{before} tokens and {len(ids)} more would pass the context of {self.context}",
                    "rewind the session, start a new one, or shorten the text",
                )
            try:
                size = (1 if before else len(ids)) if self._decoder.has_branches else _PIECE
                size = min(size, self._decoder.most("tokens"))
                pieces = (ids[n : n + size] for n in range(0, len(ids), size))
                found = [self._run(piece, every_position) for piece in pieces]
            except BaseException:
                self._states.rewind(max(len(self) - before, 0))
                raise
        if not every_position:
            return np.asarray(found[-1][0])
        return found[0] if len(found) == 1 else np.concatenate(found)

    def rewind(self, count: int) -> None:
        """Forget so many of the last tokens."""
        with self._lock:
            if not isinstance(count, int | np.integer) or not 0 <= count <= len(self):
                raise InputError(f"cannot rewind by {count!r}", f"give 0 to {len(self)}")
            self._states.rewind(operator.index(count))

    def _run(self, tokens: Array, every_position: bool) -> Array:
        earlier = len(self)
        outputs = self._states.run(
            self._decoder.step(tokens, earlier, self._source, every_position)
        )
        self._source, logits = None, self._decoder.logits_in(outputs)
        if len(self) != earlier + len(tokens):
            raise InputError(
                f"the model's cache has {len(self)} rows after {earlier + len(tokens)} tokens",
                "start a new session, and keep it shorter",
            )
        if every_position and len(logits) != len(tokens):
            raise InputError("the model gives only the last logits", "feed one token at a time")
        return logits if every_position or len(logits) == 1 else logits[-1:].copy()


def _fitted_source(source: Any, info: TensorInfo | None) -> Array | None:
    if info is None:
        if source is not None:
            raise InputError("the model has no encoder", "leave out the source")
        return None
    is_text = len(info.shape) == 1
    if source is None:
        what = "its tokens" if is_text else f"a spectrogram of the shape {info.shape[1:]}"
        raise InputError("the model's encoder needs a source", f"give `session` {what}")
    array = _token_ids(source) if is_text else as_array(info.name, source)
    array = array[None] if array.ndim < len(info.shape) else array
    return fit_inputs({info.name: array}, [info])[info.name].copy()


def _token_ids(tokens: Any) -> Array:
    try:
        ids = np.asarray(tokens)
    except ValueError:
        ids = np.array(None)
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu" or ids.astype(I64).min() < 0:
        raise InputError(
            "the tokens are not a list of token numbers",
            "give at least one, and none below 0. For a text, use `generate`",
        )
    return np.ascontiguousarray(ids, I64)

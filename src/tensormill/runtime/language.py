"""This module defines a language model's sessions."""

import json
import operator
import threading
from typing import Any, NoReturn

import numpy as np

from tensormill.common.messages import from_dict
from tensormill.errors import InputError
from tensormill.runtime.cpu import CpuEngine, CpuSession
from tensormill.tensors import I64, Array
from tensormill.v1.bundle_pb2 import Language

# The entry of an exported model's metadata that holds its `Language`.
METADATA_KEY = "tensormill.language"
# A longer prompt goes in pieces, which bounds the memory of a run.
_PIECE = 256


def read_language(text: bytes) -> Language:
    try:
        return from_dict(Language, json.loads(text), "the model's language settings")
    except (ValueError, RecursionError):
        raise InputError("the model's language settings are not JSON", "export it again") from None


class Session:
    """A session holds the cache of one sequence of tokens, from `Model.session`.

    Its length is the number of tokens that it has been fed. Any number of sessions share a model's
    weights, and may run in separate threads.
    """

    # The most tokens that it can hold.
    context: int

    def __init__(self, engine: CpuEngine, context: int) -> None:
        self.context, self._lock = context, threading.Lock()
        self._vocabulary = engine.signatures[0].outputs[0].shape[-1]
        self._states = CpuSession(engine, engine.signatures[0].outputs[:1])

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
                pieces = (ids[n : n + _PIECE] for n in range(0, len(ids), _PIECE))
                found = [self._run(piece, every_position) for piece in pieces]
            except BaseException:
                self._states.rewind(len(self) - before)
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
        positions = np.arange(0 if every_position else len(tokens) - 1, len(tokens), dtype=I64)
        return self._states.run({"tokens": tokens, "positions": positions})[0]


def _token_ids(tokens: Any) -> Array:
    try:
        ids = np.asarray(tokens)
    except ValueError:
        ids = np.array(None)
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu" or ids.astype(I64).min() < 0:
        raise InputError(
            "the tokens are not a list of token numbers", "give at least one, and none below 0"
        )
    return np.ascontiguousarray(ids, I64)

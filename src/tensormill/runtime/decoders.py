"""This module says what a decoder's inputs are for, and makes them of tokens."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensormill.common.messages import from_dict, to_dict
from tensormill.errors import InputError
from tensormill.tensors import BOOL, LONGEST_AXIS, Array, TensorInfo, Tensors, is_float
from tensormill.v1.bundle_pb2 import Language

# The input of an exported repository that its encoder reads.
SOURCE = "source"
# By a part of an integer input's name. The first that is found counts.
_ROLES = {
    "positions": "wanted",
    "to_keep": "wanted count",
    "mask": "mask",
    "position": "positions",
    "type": "types",
    "": "tokens",
}


def read_language(text: bytes) -> Language:
    try:
        return from_dict(Language, json.loads(text), "the model's generation settings")
    except (ValueError, RecursionError):
        raise InputError(
            "the model's generation settings are not JSON",
            "give the folder that has its tokenizer.json, or a bundle's language.json",
        ) from None


def language_json(language: Language) -> bytes:
    return json.dumps(to_dict(language), sort_keys=True).encode()


class Pair(NamedTuple):
    """This says which output continues a state, and along which axis."""

    output: str
    axis: int


@dataclass(frozen=True)
class Decoder:
    """A decoder takes tokens and a cache, and gives logits and the longer cache."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    # By their inputs' names, in the order of their outputs.
    states: Mapping[str, Pair]

    @cached_property
    def _roles(self) -> dict[str, str]:
        def role(info: TensorInfo) -> str:
            if info.name == SOURCE:
                return SOURCE
            if info.dtype == BOOL and "cache" in info.name:
                return "has cache"
            if info.dtype.kind not in "iu" and "mask" not in info.name:
                return ""
            return next(role for word, role in _ROLES.items() if word in info.name.lower())

        return {x.name: role(x) for x in self.inputs if x.name not in self.states}

    @cached_property
    def results(self) -> list[TensorInfo]:
        """Return the outputs that are no states."""
        paired = {pair.output for pair in self.states.values()}
        return [x for x in self.outputs if x.name not in paired]

    @cached_property
    def logits(self) -> TensorInfo | None:
        floats = (x for x in self.results if is_float(x.dtype) and x.shape)
        return next((x for x in floats if "logits" in x.name and x.shape[-1] > 1), None)

    @property
    def obstacle(self) -> str:
        """Return why tokens alone cannot drive the model, if they cannot."""
        roles = self._roles
        if not self.states:
            return "it has no cache whose length is open"
        if [*roles.values()].count("tokens") != 1:
            return "it does not have exactly one input of tokens"
        for info in (x for x in self.inputs if x.name in roles):
            if not roles[info.name] or (len(info.shape) > 2 and info.name != SOURCE):
                return f"it is not known what to give as its input {info.name!r}"
        return "" if self.logits else "it has no output of logits"

    @property
    def source(self) -> TensorInfo | None:
        return next((x for x in self.inputs if x.name == SOURCE), None)

    @property
    def has_branches(self) -> bool:
        """Tell whether it is a prompt's model merged with one that may take only single tokens."""
        return "has cache" in self._roles.values()

    def most(self, role: str) -> int:
        """Return the longest that the "tokens" of one run can be, or its "mask"."""
        own = (x for x in self.inputs if self._roles.get(x.name) == role and x.shape)
        return min((x.axes[-1].range[-1] for x in own), default=LONGEST_AXIS)

    def tokens_in(self, inputs: Tensors) -> Array:
        name = next(name for name, role in self._roles.items() if role == "tokens")
        return inputs[name].reshape(-1)

    def step(
        self, tokens: Array, earlier: int, source: Array | None = None, every_position: bool = True
    ) -> Tensors:
        """Return the inputs other than the cache, for tokens that follow so many others."""
        count = len(tokens)
        wanted = np.arange(0 if every_position else count - 1, count)
        values = {
            "tokens": tokens,
            "wanted": wanted,
            "wanted count": len(wanted),
            "mask": np.ones(earlier + count, np.int8),
            "positions": np.arange(earlier, earlier + count),
            "types": np.zeros(count, np.int8),
            "has cache": earlier > 0,
        }
        found = {}
        for info in (x for x in self.inputs if x.name in self._roles):
            if info.name != SOURCE:
                value = np.array(values[self._roles[info.name]], info.dtype, ndmin=len(info.shape))
            else:
                value = np.empty((0, *info.shape[1:]), info.dtype) if source is None else source
            found[info.name] = value
        return found

    def empty_cache(self) -> Tensors:
        def shape(info: TensorInfo) -> list[int]:
            sizes = [max(axis.range.start, 1) for axis in info.axes]
            sizes[self.states[info.name].axis] = 0
            return sizes

        return {x.name: np.zeros(shape(x), x.dtype) for x in self.inputs if x.name in self.states}

    def cache_in(self, outputs: Tensors) -> Tensors:
        return {name: outputs[pair.output] for name, pair in self.states.items()}

    def logits_in(self, outputs: Tensors) -> Array:
        """Return the logits as float32, with a row for each position."""
        assert self.logits
        found = outputs[self.logits.name]
        return found.reshape(-1, found.shape[-1]).astype(np.float32, copy=False)

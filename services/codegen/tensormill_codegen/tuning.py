"""This module makes lowering's choices: it takes the one that tuning gave, or else the first."""

import hashlib
from collections.abc import Mapping
from typing import TypeVar

from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.tensors import format_shape
from tensormill.tile.op import Kernel
from tensormill.v1.stages_pb2 import Tunable

T = TypeVar("T")


class Tuning:
    def __init__(self, choices: Mapping[str, str]) -> None:
        self._choices, self._level = choices, ""
        # By key: the candidate that goes first, because it was measured to be the fastest.
        self.defaults: Mapping[str, str] = {}
        self.tunables: dict[str, Tunable] = {}
        self.keys: dict[Value, str] = {}

    def enter(self, level: str) -> None:
        """Make the choices that follow those of one processor, in a binary for several."""
        self._level, self.keys = level, {}

    def choose(self, op: Value, candidates: Mapping[str, T], variant: str = "") -> T:
        """Choose a candidate.

        `variant` tells ops apart that are alike in `top`, and not on this target.
        """
        key = " ".join(filter(None, (_describe(op), variant, self._level)))
        # Ops of one shape may differ in what is safe, and must not get each other's choice.
        while key in self.tunables and {*self.tunables[key].candidates} != candidates.keys():
            key += " again"
        names = sorted(candidates, key=lambda name: name != self.defaults.get(key))
        chosen = self._choices[key] if self._choices.get(key) in candidates else names[0]
        if len(candidates) > 1 and not op.is_constant:
            self.keys[op] = key
            self.tunables.setdefault(key, Tunable(key=key, candidates=names, chosen=chosen))
        return candidates[chosen]


def _describe(op: Value) -> str:
    if isinstance(op, Kernel):
        digest = hashlib.sha256(op.text.encode()).hexdigest()[:12]
        return f"kernel {op.candidates[0].name} {digest}"
    settings = (
        f"{name}={format_shape(map(typical, x)) if isinstance(x, tuple) else x}"
        for name, x in op.attributes.items()
        if isinstance(x, tuple) or name == "groups"
    )
    operands = op.operands[:3]  # an attention's masks hardly matter
    return " ".join(
        [op.op, op.dtype.name, *(format_shape(map(typical, x.shape)) for x in operands), *settings]
    )

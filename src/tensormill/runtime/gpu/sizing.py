"""This module works out a run's sizes from its inputs' shapes, and where its buffers then lie."""

import operator
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from typing import Any

import numpy as np

from tensormill.errors import InputError
from tensormill.tensors import I32, SIZE_FUNCTIONS, U8, Array, Ints, Signature
from tensormill.v1.bundle_pb2 import Launches

# Any driver can bind memory at such offsets.
ALIGNMENT = 256
# A kernel's indices are 32-bit, and this leaves them room for the tiles past an edge.
LARGEST_SIZE = 1 << 30
_FUNCTIONS = SIZE_FUNCTIONS | {"add": operator.add, "mul": operator.mul}
_CHECK_SHAPES = "check the inputs' shapes"


class Sizes:
    """These are the sizes of one entry at some shapes, which it is known to take."""

    def __init__(
        self, plan: Launches, entry: Launches.Entry, signature: Signature, shapes: Sequence[Ints]
    ) -> None:
        self.table = list(plan.sizes)
        self.output_shapes = [info.shape for info in signature.outputs]
        if entry.axes:
            self._bind(entry, signature, shapes)
            for x in plan.formulas:
                self.table[x.result] = _FUNCTIONS[x.function](self.table[x.x], self.table[x.y])
            self._check(plan, entry)
            axes = iter(self.values(entry.output_axes))
            self.output_shapes = [(*islice(axes, len(shape)),) for shape in self.output_shapes]
        # An empty buffer has memory too, since a masked load reads its first element.
        lengths = (max(1, *self.values(slab.bytes)) for slab in entry.slabs)
        *self.starts, self.arena_bytes = accumulate(
            (n + -n % ALIGNMENT for n in lengths), initial=0
        )

    @property
    def words(self) -> Array:
        """Return the table's bytes as kernels read it. They read none of the larger sizes."""
        return np.array([n if abs(n) <= LARGEST_SIZE else 0 for n in self.table], I32).view(U8)

    def values(self, slots: Iterable[int]) -> list[int]:
        return [self.table[slot] for slot in slots]

    def field(self, message: Any, name: str) -> int:
        """Return a field of the plan, or the size whose slot `open_NAME` has."""
        if message.HasField(slot := f"open_{name}"):
            return int(self.table[getattr(message, slot)])
        return int(getattr(message, name))

    def runs(self, step: Launches.Step) -> bool:
        return not step.HasField("elements") or self.table[step.elements] > 0

    def _bind(self, entry: Launches.Entry, signature: Signature, shapes: Sequence[Ints]) -> None:
        axes = (
            (f"axis {axis} of input {info.name!r}", size)
            for info, shape in zip(signature.inputs, shapes)
            for axis, size in enumerate(shape)
        )
        first: dict[int, tuple[str, int]] = {}
        for slot, (name, size) in zip(entry.axes, axes, strict=True):
            other, self.table[slot] = first.setdefault(slot, (name, size))
            if size != self.table[slot]:
                cause = f"{name} is {size}, but must equal {other}, which is {self.table[slot]}"
                raise InputError(cause, _CHECK_SHAPES)

    def _check(self, plan: Launches, entry: Launches.Entry) -> None:
        for check in (x for x in entry.checks if self.table[x.slack] < 0):
            known = (f"{name} is {self.table[x]}" for name, x in sorted(check.symbols.items()))
            raise InputError(f"{check.message}, where {' and '.join(known)}", _CHECK_SHAPES)
        read = (slot for x in entry.steps for slot in plan.functions[x.function].sizes)
        if max(map(abs, self.values(read)), default=0) > LARGEST_SIZE:
            raise InputError(f"a size is over {LARGEST_SIZE}, the limit on a GPU", _CHECK_SHAPES)

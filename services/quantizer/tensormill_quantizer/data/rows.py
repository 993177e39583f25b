"""This module defines what every reader gives, and how that becomes whole batches."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from tensormill.checks.scoring import batch_size
from tensormill.store.examples import UNLABELLED
from tensormill.tensors import I64, Array, Axis, Ints, TensorInfo, Tensors


@dataclass(frozen=True)
class Rows:
    """This is a whole sample, or one row of its batch axis."""

    # For errors.
    label: str
    arrays: Tensors
    classes: Array
    filler: int = 0

    @classmethod
    def one(cls, label: str, arrays: Tensors, number: int = UNLABELLED) -> "Rows":
        return cls(label, arrays, np.array([number], I64))


def one_row(inputs: Sequence[TensorInfo], lengths: Container[str]) -> list[TensorInfo]:
    """Return the inputs with an open batch fixed at its least size, so that rows stay apart."""
    firsts = [(x.axes[0].name, x.shape[0]) for x in inputs if x.shape and x.axes[0].name]
    names = {x for x, size in firsts if (size == 1 and x not in lengths) or "batch" in x.lower()}

    def fixed(info: TensorInfo) -> TensorInfo:
        if not (info.shape and info.axes[0].name in names):
            return info
        size = max(info.axes[0].range.start, 1)
        axes = (Axis("", range(size, size + 1)), *info.axes[1:])
        return replace(info, shape=(size, *info.shape[1:]), axes=axes)

    return [*map(fixed, inputs)]


def sized(info: TensorInfo, shape: Ints) -> TensorInfo:
    """Return an input with its open axes at the sizes that a shape ends in, if it takes them."""
    found = list(info.shape)
    for back in range(1, min(len(shape), len(found)) + 1):
        found[-back] = shape[-back] if shape[-back] in info.axes[-back].range else found[-back]
    return replace(info, shape=tuple(found))


def batches(
    rows: Iterable[Rows], inputs: Sequence[TensorInfo], note: Callable[[str], None]
) -> Iterator[Rows]:
    """Join rows of one shape into batches.

    The last batch is filled up with its own rows, which then have no class.
    """
    size = batch_size(info.shape for info in inputs)
    waiting: dict[object, list[Rows]] = {}

    def joined(pending: list[Rows]) -> Rows:
        filled = list(islice(cycle(pending), size))
        arrays = {
            info.name: np.concatenate([r.arrays[info.name] for r in filled]) for info in inputs
        }
        note(f"its rows were joined into batches of {size}")
        classes = np.concatenate([row.classes for row in pending])
        return Rows(pending[0].label, arrays, classes, size - len(pending))

    for row in rows:
        shapes = tuple(row.arrays[info.name].shape for info in inputs)
        if all(map(TensorInfo.takes, inputs, shapes)):
            yield row
            continue
        waiting.setdefault(shapes, []).append(row)
        if len(waiting[shapes]) == size:
            yield joined(waiting.pop(shapes))
    yield from map(joined, waiting.values())

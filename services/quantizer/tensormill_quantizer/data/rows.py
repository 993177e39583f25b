"""This module defines what every reader gives, and how that becomes whole batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from tensormill.checks.scoring import batch_size
from tensormill.store.examples import UNLABELLED
from tensormill.tensors import I64, Array, TensorInfo, Tensors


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


def batches(
    rows: Iterable[Rows], inputs: Sequence[TensorInfo], note: Callable[[str], None]
) -> Iterator[Rows]:
    """Join rows into batches.

    The last batch is filled up with its own rows, which then have no class.
    """
    size = batch_size(info.shape for info in inputs)
    pending: list[Rows] = []

    def joined() -> Rows:
        filled = list(islice(cycle(pending), size))
        arrays = {
            info.name: np.concatenate([r.arrays[info.name] for r in filled]) for info in inputs
        }
        note(f"its rows were joined into batches of {size}")
        classes = np.concatenate([row.classes for row in pending])
        return Rows(pending[0].label, arrays, classes, size - len(pending))

    for row in rows:
        if all(row.arrays[info.name].shape == info.shape for info in inputs):
            yield row
            continue
        pending.append(row)
        if len(pending) == size:
            yield joined()
            pending.clear()
    if pending:
        yield joined()

"""What every reader gives, and how that becomes whole batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from tensormill.store.examples import UNLABELLED
from tensormill.tensors import I64, Array, TensorInfo, Tensors


@dataclass(frozen=True)
class Rows:
    """A whole sample, or one row of its batch axis."""

    # For errors.
    label: str
    arrays: Tensors
    classes: Array

    @classmethod
    def one(cls, label: str, arrays: Tensors, number: int = UNLABELLED) -> "Rows":
        return cls(label, arrays, np.array([number], I64))


def batch_size(inputs: Sequence[TensorInfo]) -> int:
    return next((info.shape[0] for info in inputs if len(info.shape) > 1), 1)


def batches(rows: Iterable[Rows], inputs: Sequence[TensorInfo]) -> Iterator[Rows]:
    """The last batch is filled up with its own rows, which then have no class."""
    size = batch_size(inputs)
    pending: list[Rows] = []

    def joined() -> Rows:
        filled = list(islice(cycle(pending), size))
        arrays = {
            info.name: np.concatenate([r.arrays[info.name] for r in filled]) for info in inputs
        }
        return Rows(pending[0].label, arrays, np.concatenate([row.classes for row in pending]))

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

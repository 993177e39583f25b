"""What is kept of an activation, in a fixed amount of memory for any number of samples.

The histogram's bins are the leading bits of a float32, so it needs no range in advance, and is
as fine for a tensor of thousandths as for one of thousands.
"""

from dataclasses import dataclass, fields

import numpy as np

from tensormill.tensors import F32, F64, I64, Array, Tensors

# What is left has 5 bits of mantissa, so a bin is 3% wide.
_SHIFT = 18
_BINS = 1 << 32 - _SHIFT
# With fewer samples, none can be called an outlier.
_ENOUGH_SAMPLES = 8


@dataclass
class Statistics:
    samples: Array
    # For each channel: its two highest values and its two lowest, each from a different sample.
    highest: Array
    lowest: Array
    # For each channel: the sum over the samples of its mean, and of its mean square.
    means: Array
    squares: Array
    counts: Array
    # Of the sample that has the value farthest from zero.
    wildest: Array

    @classmethod
    def of(cls, x: Array, axis: int) -> "Statistics":
        x = np.ascontiguousarray(x)
        rows = x.reshape(-1, x.shape[axis], x[(0,) * (x.ndim + axis + 1)].size)
        counts = np.bincount(x.reshape(-1).view(np.uint32) >> _SHIFT, minlength=_BINS)
        each = x.size // x.shape[axis]
        with np.errstate(all="ignore"):
            means = rows.sum((0, 2)).astype(F64) / each
            squares = np.einsum("icj,icj->c", rows, rows).astype(F64) / each
        ends = rows.max((0, 2))[None], rows.min((0, 2))[None]
        return cls(np.array(1, I64), *ends, means, squares, counts, counts)

    @property
    def peak(self) -> float:
        return float(np.maximum(self.highest.max(), -self.lowest.min()))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.peak) and np.isfinite(self.squares).all())

    def merged(self, other: "Statistics") -> "Statistics":
        return Statistics(
            np.asarray(self.samples + other.samples),
            -np.sort(-np.concatenate([self.highest, other.highest]), 0)[:2],
            np.sort(np.concatenate([self.lowest, other.lowest]), 0)[:2],
            self.means + other.means,
            self.squares + other.squares,
            self.counts + other.counts,
            other.wildest if other.peak > self.peak else self.wildest,
        )

    def channel_ends(self, robust: bool) -> tuple[Array, Array]:
        """Each channel's lowest and highest value, or those that a second sample reaches too."""
        rank = int(robust and self.samples >= _ENOUGH_SAMPLES)
        return np.minimum(self.lowest[rank], 0).astype(F64), np.maximum(
            self.highest[rank], 0
        ).astype(F64)

    def histogram(self, robust: bool = False) -> tuple[Array, Array]:
        """The values that occur, in rising order, and how often. Zeros are exact."""
        counts = (
            self.counts - self.wildest
            if robust and self.samples >= _ENOUGH_SAMPLES
            else self.counts
        )
        (bins,) = np.nonzero(counts)
        middles = (bins.astype(np.uint32) << _SHIFT | 1 << _SHIFT - 1).view(F32).astype(F64)
        values = np.where(bins % (_BINS // 2), middles, 0).clip(
            self.lowest.min(), self.highest.max()
        )
        order = np.argsort(values, stable=True)
        return values[order], counts[bins][order]


def to_arrays(every: list[Statistics]) -> Tensors:
    return {f"{i}/{name}": x for i, one in enumerate(every) for name, x in vars(one).items()}


def from_arrays(arrays: Tensors) -> list[Statistics]:
    names = [field.name for field in fields(Statistics)]
    count = len(arrays) // len(names)
    return [Statistics(*(arrays[f"{i}/{name}"] for name in names)) for i in range(count)]

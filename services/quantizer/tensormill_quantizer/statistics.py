"""Statistics summarize an activation in a fixed amount of memory, for any number of samples.

The histogram's bins are the leading bits of a float32, so it needs no range in advance, and is as
fine for a tensor of thousandths as for one of thousands. So one pass serves every calibration
method.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from tensormill.tensors import F32, F64, I64, Array, Tensors

# What is left has 5 bits of mantissa, so a bin is 3% wide.
_SHIFT = 18
_BINS = 1 << 32 - _SHIFT
# A sample is an outlier if it reaches this many times as far as any of at least so many others.
_OUTLYING, _ENOUGH_OTHERS = 2.0, 7


@dataclass(frozen=True)
class Summary:
    samples: Array
    # For each channel: its two highest values and its two lowest, each from a different sample.
    highest: Array
    lowest: Array
    # For each channel: the sum over the samples of its mean, and of its mean square.
    means: Array
    squares: Array
    counts: Array

    @classmethod
    def of(cls, x: Array, axis: int) -> "Summary":
        x = np.ascontiguousarray(x)
        rows = x.reshape(-1, x.shape[axis], x[(0,) * (x.ndim + axis + 1)].size)
        counts = np.bincount(x.reshape(-1).view(np.uint32) >> _SHIFT, minlength=_BINS)
        per_channel = x.size // x.shape[axis]
        with np.errstate(all="ignore"):
            means = rows.sum((0, 2)).astype(F64) / per_channel
            squares = np.einsum("icj,icj->c", rows, rows).astype(F64) / per_channel
        ends = (np.maximum(rows.max((0, 2)), 0), np.minimum(rows.min((0, 2)), 0))
        return cls(np.array(1, I64), ends[0][None], ends[1][None], means, squares, counts)

    def __add__(self, other: "Summary") -> "Summary":
        with np.errstate(all="ignore"):
            return Summary(
                np.asarray(self.samples + other.samples),
                -np.sort(-np.concatenate([self.highest, other.highest]), 0)[:2],
                np.sort(np.concatenate([self.lowest, other.lowest]), 0)[:2],
                self.means + other.means,
                self.squares + other.squares,
                self.counts + other.counts,
            )

    @classmethod
    def across(cls, parts: Sequence["Summary"]) -> "Summary":
        """Join what several signatures saw, in a way that does not depend on their order.

        They may have seen the same data, so the extremes are joined rank by rank.
        """
        if len(parts) == 1:
            return parts[0]
        ranks = min(len(part.highest) for part in parts)
        with np.errstate(all="ignore"):
            return cls(
                np.array(1, I64),
                np.max([part.highest[:ranks] for part in parts], 0),
                np.min([part.lowest[:ranks] for part in parts], 0),
                np.sort([part.means / part.samples for part in parts], 0).mean(0),
                np.sort([part.squares / part.samples for part in parts], 0).mean(0),
                -(np.sum([part.counts for part in parts], 0) // -len(parts)),
            )

    @property
    def ends(self) -> tuple[float, float]:
        """Return the lowest and the highest value, which include zero between them."""
        return float(self.lowest.min()), float(self.highest.max())

    @property
    def peak(self) -> float:
        return max(-self.ends[0], self.ends[1])

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.squares).all())

    def histogram(self) -> tuple[Array, Array]:
        """Return the values that occur, in rising order, and how often. Zeros are exact."""
        (bins,) = np.nonzero(self.counts)
        with np.errstate(all="ignore"):
            middles = (bins.astype(np.uint32) << _SHIFT | 1 << _SHIFT - 1).view(F32).astype(F64)
        values = np.where(bins % (_BINS // 2), middles, 0).clip(*self.ends)
        order = np.argsort(values, stable=True)
        return values[order], self.counts[bins][order]

    def shares(self, parts: int) -> Array:
        """Return the shares of equal parts of the range. A bin's count is spread over its width."""
        values, counts = self.histogram()
        halves = np.ldexp((values != 0).astype(F64), np.frexp(values)[1] + _SHIFT - 25)
        sides = np.maximum.accumulate(np.stack([values - halves, values + halves], 1).ravel())
        below = np.stack([(total := np.cumsum(counts)) - counts, total], 1).ravel()
        inner = np.interp(np.linspace(*self.ends, parts + 1)[1:-1], sides, below)
        return np.asarray(np.diff([0, *inner, total[-1]]) / total[-1])


@dataclass(frozen=True)
class Statistics:
    """Statistics keep the sample that reaches farthest apart, so that it can be left out."""

    wildest: Summary
    others: Summary | None = None

    def including(self, sample: Summary) -> "Statistics":
        wild, tame = (
            (sample, self.wildest) if sample.peak > self.wildest.peak else (self.wildest, sample)
        )
        return Statistics(wild, self.others + tame if self.others else tame)

    @cached_property
    def whole(self) -> Summary:
        return self.wildest + self.others if self.others else self.wildest

    @property
    def typical(self) -> Summary:
        """Return the summary without the wildest sample, if that is an outlier."""
        others = self.others
        if (
            others
            and others.samples >= _ENOUGH_OTHERS
            and self.wildest.peak > _OUTLYING * others.peak > 0
        ):
            return others
        return self.whole


@dataclass(frozen=True)
class Seen:
    """This holds what calibration saw of one activation, over all the signatures that have it."""

    whole: Summary
    typical: Summary

    @classmethod
    def across(cls, parts: Sequence[Statistics]) -> "Seen":
        return cls(
            *(
                Summary.across(summaries)
                for summaries in zip(*((x.whole, x.typical) for x in parts))
            )
        )


def to_arrays(every: Mapping[int, Statistics]) -> Tensors:
    return {
        f"{index}/{part}/{name}": array
        for index, one in sorted(every.items())
        for part, summary in enumerate(filter(None, (one.wildest, one.others)))
        for name, array in vars(summary).items()
    }


def from_arrays(arrays: Tensors) -> dict[int, Statistics]:
    """Return the statistics by number. An activation that no sample reached has none."""

    def summary(prefix: str) -> Summary:
        return Summary(*(arrays[f"{prefix}/{field.name}"] for field in fields(Summary)))

    numbers = sorted(int(key.partition("/")[0]) for key in arrays if key.endswith("/0/samples"))
    return {
        i: Statistics(summary(f"{i}/0"), summary(f"{i}/1") if f"{i}/1/samples" in arrays else None)
        for i in numbers
    }

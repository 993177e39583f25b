"""This module finds the least and the most that each element of a small tensor can ever be.

That bounds a length or a trip count, and finds the constants in a shape that has a length in it.
"""

from dataclasses import dataclass, field

import numpy as np

from tensormill.common import limits
from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import post_order
from tensormill.ir.value import EvaluationError, Value
from tensormill.tensors import BOOL, Array, DType

# Of Python's integers, which cannot overflow.
Interval = tuple[Array, Array]
_LARGEST = 2 * limits.MAX_RANK
# Those whose result rises with each operand.
_RISING = (top.ViewOp, top.Concat, top.Pad, top.Add, top.Min, top.Max)


def _ends(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _whole(array: object) -> Array:
    return np.asarray(np.frompyfunc(int, 1, 1)(np.asarray(array)), object)


def is_tracked(value: Value) -> bool:
    return value.dtype.kind in "biu" and 0 < value.size <= _LARGEST


@dataclass
class Intervals:
    # The contents of constant values that have been asked for.
    known: dict[Value, Array] = field(default_factory=dict)
    _found: dict[Value, Interval] = field(default_factory=dict)

    def content(self, value: Value) -> Array | None:
        """Return a value's content, or None unless it is the same for all inputs."""
        if value.is_constant:
            if value not in self.known:
                self.known[value] = constant_array(value, self.known)
            return self.known[value]
        if not is_tracked(value):
            return None
        low, high = self.of(value)
        return low.astype(value.dtype) if np.array_equal(low, high) else None

    def most(self, value: Value) -> int:
        """Return the upper bound of a tracked value with one element."""
        return int(self.of(value)[1].item())

    def of(self, value: Value) -> Interval:
        def is_an_end(x: Value) -> bool:
            return x in self._found or x.is_constant or not is_tracked(x)

        for current in post_order([value], is_an_end) or [value]:
            if current not in self._found:
                self._found[current] = self._fitted(current, self._derived(current))
        return self._found[value]

    @staticmethod
    def _fitted(value: Value, found: tuple[object, ...] | None) -> Interval:
        """Fit an interval to the value's type. What may have wrapped round can be anything."""
        least, most = _ends(value.dtype)
        low, high = (np.broadcast_to(_whole(x), value.shape) for x in found or (least, most))
        wraps = (low < least) | (high > most)
        return np.where(wraps, _whole(least), low), np.where(wraps, _whole(most), high)

    def _derived(self, value: Value) -> tuple[object, ...] | None:
        if value.is_constant:
            try:
                return self.content(value), self.content(value)
            except EvaluationError:
                return None
        if not value.operands or not all(map(is_tracked, value.operands)):
            return None
        lows, highs = zip(*map(self.of, value.operands))
        match value:
            case top.Pad() | top.Trim():
                return None
            case _ if isinstance(value, _RISING):
                return value.evaluate(*lows), value.evaluate(*highs)
            case top.Reduce(combine="add" | "min" | "max"):
                ufunc = top.COMBINERS[value.combine]
                return tuple(ufunc.reduce(x[0], value.axes, keepdims=True) for x in (lows, highs))
            case top.Reduce() if (lows[0] >= 0).all():
                return tuple(x[0].prod(value.axes, keepdims=True) for x in (lows, highs))
            case top.Gather(_, indices, axis) if indices.is_constant:
                at = lows[1].astype(np.int64)
                return tuple(np.take(x[0], at, axis, mode="wrap") for x in (lows, highs))
            case top.Gather(x, _, 0) if x.shape[0] == 1:  # as a check makes it
                return lows[0][0], highs[0][0]
            case top.Cast(_, to) if to == BOOL:
                return (lows[0] > 0) | (highs[0] < 0), (lows[0] != 0) | (highs[0] != 0)
            case top.Cast():
                return lows[0], highs[0]
            case top.Neg():
                return -highs[0], -lows[0]
            case top.Sub():
                return lows[0] - highs[1], highs[0] - lows[1]
            case top.Mul():
                corners = [a * b for a in (lows[0], highs[0]) for b in (lows[1], highs[1])]
                return np.min(_whole(corners), 0), np.max(_whole(corners), 0)
            case top.Div() if (lows[0] >= 0).all() and (lows[1] > 0).all():
                return lows[0] // highs[1], highs[0] // lows[1]
            case top.Less():
                return highs[0] < lows[1], lows[0] < highs[1]
            case top.LessEqual():
                return highs[0] <= lows[1], lows[0] <= highs[1]
            case top.Equal():
                surely = (lows[0] == highs[1]) & (highs[0] == lows[1])
                return surely, (lows[0] <= highs[1]) & (lows[1] <= highs[0])
            case top.And() | top.Or() if value.dtype == BOOL:
                return value.evaluate(*lows), value.evaluate(*highs)
            case top.Not() if value.dtype == BOOL:
                return 1 - highs[0], 1 - lows[0]
            case top.Select():
                either = np.minimum(lows[1], lows[2]), np.maximum(highs[1], highs[2])
                return tuple(
                    np.where(lows[0] == 1, x[1], np.where(highs[0] == 0, x[2], _whole(both)))
                    for x, both in zip((lows, highs), either)
                )
        return None

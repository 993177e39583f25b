"""These ops pass a float32 on, and fail the run on a value that a narrower type cannot hold."""

from __future__ import annotations

from typing import ClassVar

from tensormill.ir.ops.elementwise import Unary
from tensormill.ir.value import EvaluationError, require
from tensormill.runtime.statuses import CAUSES, HALF_OVERFLOW, NOT_FINITE
from tensormill.tensors import F32, I32, Array, DType

MAGNITUDE_BITS, _INFINITY = 0x7FFFFFFF, 0x7F800000
# 65,520, from which rounding to float16 gives infinity.
_HALF_OVERFLOW = 0x477FF000


class Unrepresentable(EvaluationError):
    """A guard met a value that it refuses."""


class Guard(Unary, abstract=True):
    # The first and the last magnitude that it refuses, as bits, and how the run then ends.
    refused: ClassVar[tuple[int, int]]
    status: ClassVar[int]

    def result_dtype(self) -> DType:
        require(self.x.dtype == F32, f"{self.op} takes float32")
        return F32

    def evaluate(self, *operands: Array) -> Array:
        bits = operands[0].view(I32) & MAGNITUDE_BITS
        if ((bits >= self.refused[0]) & (bits <= self.refused[1])).any():
            raise Unrepresentable(CAUSES[self.status])
        return operands[0]


class RequireNumber(Guard):
    """Gives its operand, and fails on NaN."""

    refused, status = (_INFINITY + 1, MAGNITUDE_BITS), NOT_FINITE


class RequireFinite(Guard):
    """Gives its operand, and fails on NaN or an infinity."""

    refused, status = (_INFINITY, MAGNITUDE_BITS), NOT_FINITE


class RequireHalf(Guard):
    """Gives its operand, and fails on a finite value that float16 would round to infinity."""

    refused, status = (_HALF_OVERFLOW, _INFINITY - 1), HALF_OVERFLOW

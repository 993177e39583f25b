"""This module defines ops on a matrix of weights that is quantized in blocks along its rows.

Such a matrix has a row for each output, and stays packed in memory. A weight is
`(value - zero) * scale`, where a block of 32 shares its zero and its scale. With a `grid` of 16
values, each byte of `levels` holds two positions in it, the first in its low half. With none, a
byte is a value plus 128.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensormill.ir.dtypes import BF16
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F32, I8, I64, U8, Array, Ints

BLOCK = 32
# A grid has 7 bits, so that two of its products with 8-bit values fit x86's 16-bit sums.
GRID_VALUES = range(-64, 64)
EVEN_GRID = tuple(range(-8, 8))
# The evaluator unpacks so many rows at a time.
_ROWS = 512


class Blocks(NamedTuple):
    """These are the first fields of each op here."""

    levels: Value
    scales: Value
    # One for each block, or a scalar.
    zeros: Value
    grid: Ints


class InBlocks(Value, abstract=True):
    levels: Value
    scales: Value
    zeros: Value
    grid: Ints

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.levels, self.scales, self.zeros, self.grid)

    @property
    def bits(self) -> int:
        return 4 if self.grid else 8

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """Return the matrix's rows and its depth, and require its parts to fit each other."""
        is_grid = len(self.grid) in (0, 16) and all(n in GRID_VALUES for n in self.grid)
        require(is_grid, "the grid is not 16 values of 7 bits")
        require(self.scales.rank == 2 and self.scales.dtype in (BF16, F32), "the scales do not fit")
        rows, count = self.scales.shape
        packed = TensorType(U8, (rows, count * BLOCK * self.bits // 8))
        require(self.levels.type == packed and self.levels.size, "the levels do not fit")
        is_fit = self.zeros.dtype == I8 and self.zeros.shape in ((), self.scales.shape)
        require(is_fit, "the zeros do not fit")
        return rows, count * BLOCK

    def weights(self, levels: Array, scales: Array, zeros: Array, rows: Array | slice) -> Array:
        """Return some rows of the matrix, as float32."""
        every = np.arange(256)
        halves = np.stack([every & 15, every >> 4], 1)
        table = (np.take(self.grid, halves) if self.grid else every - 128).astype(F32)
        scales = scales[rows].astype(F32)[..., None]
        values = table.take(levels[rows], 0).reshape(*scales.shape[:-1], BLOCK)
        if zeros.ndim or zeros:
            values -= zeros[rows][..., None] if zeros.ndim else zeros
        values *= scales
        return values.reshape(*values.shape[:-2], values.shape[-2] * BLOCK)

    def product(self, levels: Array, scales: Array, zeros: Array, x: Array) -> Array:
        starts = range(0, len(levels), _ROWS)
        parts = [x @ self.weights(levels, scales, zeros, slice(n, n + _ROWS)).T for n in starts]
        return np.concatenate(parts, -1)


class BlockRows(InBlocks):
    """Gives the matrix's rows at these indices, none of which is negative or past the last."""

    indices: Value

    def infer(self) -> TensorType:
        require(self.indices.dtype == I64, "the indices are not int64")
        return TensorType(F32, (*self.indices.shape, self.matrix_shape[1]))

    def evaluate(self, levels: Array, scales: Array, zeros: Array, indices: Array) -> Array:
        return self.weights(levels, scales, zeros, indices)


class BlockMatmul(InBlocks):
    """Multiplies float32 rows by the transpose of the matrix."""

    x: Value

    def infer(self) -> TensorType:
        outputs, depth = self.matrix_shape
        require(self.x.dtype == F32 and self.x.shape[-1:] == (depth,), "the rows do not fit")
        return TensorType(F32, (*self.x.shape[:-1], outputs))

    def evaluate(self, levels: Array, scales: Array, zeros: Array, x: Array) -> Array:
        return self.product(levels, scales, zeros, x)


class IntBlockMatmul(InBlocks):
    """The same for rows that are int8 in blocks too, from -127 to 127.

    `x` ends in the blocks and their 32 values, and `steps` has a scale for each. A block's sum is
    an exact integer.
    """

    x: Value
    steps: Value

    def infer(self) -> TensorType:
        (outputs, depth), rows = self.matrix_shape, self.x.shape[:-2]
        fitting = (I8, (*rows, depth // BLOCK, BLOCK)), (F32, (*rows, depth // BLOCK, 1))
        given = tuple((x.dtype, x.shape) for x in (self.x, self.steps))
        require(given == fitting, "the rows do not fit")
        return TensorType(F32, (*rows, outputs))

    def evaluate(self, levels: Array, scales: Array, zeros: Array, x: Array, steps: Array) -> Array:
        rows = (x * steps).reshape(*x.shape[:-2], x.shape[-2] * BLOCK)
        return self.product(levels, scales, zeros, rows)


def packed_levels(levels: Array, bits: int) -> Array:
    """Return a matrix of levels as its bytes."""
    levels = levels.astype(U8, copy=False)
    return np.ascontiguousarray(levels if bits == 8 else levels[:, ::2] | levels[:, 1::2] << 4)

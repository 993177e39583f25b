"""This module rounds a matrix to blocks of 4 or 8 bits, and searches for each block's scale."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.tensors import F32, I8, U8, Array

# Lloyd's algorithm gives these for normally distributed blocks, each scaled so that its largest
# magnitude is about -64. They lie closer together near zero, where most weights are.
GRID = (-64, -52, -42, -33, -25, -18, -11, -5, 0, 6, 12, 19, 27, 35, 45, 57)
# Where the search tries to put a block's largest magnitude. The first is the grid's own end.
_ENDS = (-64, -60, -68, -56, -72, -52, 57, 53, 61)
_REACH = 128
# The nearest level for each half step from `-_REACH`.
_NEAREST = np.abs(np.arange(-_REACH + 0.25, _REACH, 0.5)[:, None] - GRID).argmin(1).astype(U8)
_NEAREST_VALUE = np.take(GRID, _NEAREST).astype(F32)
# So many weights go at once, which keeps the arrays in cache.
_AT_ONCE = 1 << 15


def quantized(matrix: Array, bits: int, importance: Array) -> top.Blocks:
    """Return the matrix in blocks. `importance` weighs each column's squared error."""
    spare = -matrix.shape[1] % top.BLOCK
    weighing = np.pad(importance, (0, spare)).astype(F32).reshape(-1, top.BLOCK)
    levels, scales, step = [], [], max(_AT_ONCE // matrix.shape[1], 1)
    for start in range(0, len(matrix), step):
        rows = matrix[start : start + step]
        blocks = np.pad(rows, [(0, 0), (0, spare)]).reshape(len(rows), -1, top.BLOCK)
        own, found = _four_bits(blocks, weighing) if bits == 4 else _eight_bits(blocks)
        levels.append(top.packed_levels(found.reshape(len(rows), -1), bits))
        scales.append(own)
    parts = (top.Constant(np.concatenate(x)) for x in (levels, scales))
    return top.Blocks(next(parts), next(parts), top.constant(0, I8), GRID * (bits == 4))


def _inverse(x: Array) -> Array:
    """Return the reciprocals, with 0 for any that would overflow."""
    return np.asarray(np.divide(1, x, np.zeros_like(x), where=np.abs(x) > 1e-35))


def _peaks(blocks: Array) -> Array:
    """Return each block's element of the largest magnitude."""
    return np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]


def _eight_bits(blocks: Array) -> tuple[Array, Array]:
    scales = (_peaks(blocks) / -128).astype(BF16)
    steps = np.rint(blocks * _inverse(scales.astype(F32))[..., None])
    return scales, np.clip(steps, -128, 127) + 128


def _places(blocks: Array, scales: Array) -> Array:
    """Return each weight's position in the tables of nearest levels."""
    halves = blocks * (2 * _inverse(scales))[..., None]
    halves += 2 * _REACH
    return np.asarray(halves, np.intp)


def _four_bits(blocks: Array, weighing: Array) -> tuple[Array, Array]:
    peaks = _peaks(blocks)
    unit = blocks * _inverse(peaks)[..., None]
    best, gains = np.zeros_like(peaks), np.full_like(peaks, -1)
    for end in _ENDS:
        values = _NEAREST_VALUE.take((unit * (2 * end) + 2 * _REACH).astype(np.intp), mode="clip")
        weighed = values * weighing
        overlap, energy = (np.einsum("rbk,rbk->rb", weighed, x) for x in (unit, values))
        # With these levels, least squares gives that scale, and takes so much off the error.
        scales = overlap * _inverse(energy)
        is_better = scales * overlap > gains
        best, gains = np.where(is_better, scales, best), np.maximum(scales * overlap, gains)
    scales = (best * peaks).astype(BF16)
    return scales, _NEAREST.take(_places(blocks, scales.astype(F32)), mode="clip")

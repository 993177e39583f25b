"""This module imports weights that arrive quantized in blocks, with their own integers."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, I8, I16, I32, I64, U8, Array, ceil_div


def unpacked(packed: Value, bits: int) -> Value:
    """Return the numbers in each byte along the last axis, lowest bits first."""
    shifts = top.constant(np.arange(0, 8, bits), U8)
    numbers = top.ShiftRight(top.reshape(packed, (*packed.shape, 1)), shifts)
    shape = (*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    return top.reshape(numbers & numbers.lift((1 << bits) - 1), shape)


def dequantized(levels: Value, scales: Value, zeros: Value, block: int, axis: int) -> Value:
    """Return `(levels - zeros) * scales` as float32, where those two go by blocks along an axis."""
    fitting = top.replaced(levels.shape, axis, ceil_div(levels.shape[axis], max(block, 1)))
    require(block > 0 and scales.shape == fitting, "its scales do not fit its blocks")
    is_matrix = levels.rank == 2 and levels.size and levels.dtype in (I8, U8)
    is_constant = all(x.is_constant for x in (levels, scales, zeros))
    if is_matrix and is_constant and zeros.dtype == levels.dtype and not block % top.BLOCK:
        arrays = (constant_array(x) for x in (levels, scales, top.broadcast(zeros, fitting)))
        matrix = _matrix(*(x if axis else x.T for x in arrays), block=block)
        return matrix if axis else top.transpose(matrix, (1, 0))
    owners = top.iota(levels.shape[axis]) / top.constant(block, I64)
    zeros, scales = (top.Gather(x, owners, axis) if x.rank else x for x in (zeros, scales))
    if zeros.dtype.kind != "f":
        return top.cast(top.cast(levels, I32) - top.cast(zeros, I32), F32) * top.cast(scales, F32)
    return (top.cast(levels, F32) - top.cast(zeros, F32)) * top.cast(scales, F32)


def _matrix(levels: Array, scales: Array, zeros: Array, *, block: int) -> Value:
    rows, depth = levels.shape
    least, most = min(levels.min(), zeros.min()), max(levels.max(), zeros.max())
    # The range of 16 integers that holds them all, or else that of their type.
    start = next((n for n in (-8, 0) if n <= least and most < n + 16), None)
    bits, start = (8, np.iinfo(levels.dtype).min) if start is None else (4, start)
    levels = np.pad(levels.astype(I16) - start, [(0, 0), (0, -depth % top.BLOCK)])
    count = levels.shape[1] // top.BLOCK
    scales, zeros = (x.repeat(block // top.BLOCK, 1)[:, :count] for x in (scales, zeros))
    zeros = zeros.astype(I16) - start - (1 << bits - 1)
    blocks = top.Blocks(
        top.Constant(top.packed_levels(levels, bits)),
        top.constant(scales, F32),
        top.constant(zeros if zeros.any() else 0, I8),
        top.EVEN_GRID * (bits == 4),
    )
    return top.narrow(top.BlockRows(*blocks, top.iota(rows)), 1, 0, depth)

"""This module converts Fourier transforms, as matrix products."""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import F64, I64
from tensormill_frontend.formulas import swap_last
from tensormill_frontend.node import Node, converts
from tensormill_frontend.reading import dtype_of
from tensormill_frontend.refusing import axis_of, unless

# The real part, and the imaginary one unless it is zero.
Complex = tuple[Value, Value | None]
# A longer transform is split into shorter ones, if its length has a factor.
_DIRECT, _LONGEST_PRIME = 512, 8192


def _roots(rows: int, columns: int, period: int, sign: int, like: Value) -> tuple[Value, Value]:
    """Return the roots of unity.

    They are looked up when the bundle loads, so it holds only one period.
    """
    angles = 2 * np.pi * np.arange(period) / period
    turns = top.Rem(top.iota(rows, 0, 2) * top.iota(columns, 1, 2), top.constant(period, I64))
    cos, sin = (top.constant(x, like.dtype) for x in (np.cos(angles), sign * np.sin(angles)))
    return top.Gather(cos, turns, 0), top.Gather(sin, turns, 0)


def _transform(x: Complex, sign: int, bins: int) -> tuple[Value, Value]:
    """Return the first bins of the transform along the last axis."""
    (real, imaginary), (*outer, size) = x, x[0].shape
    factor = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    if size <= _DIRECT or factor == 1:
        unless(size <= _LONGEST_PRIME, f"a length with the prime factor {size}")
        cos, sin = _roots(size, bins, size, sign, real)
        if imaginary is None:
            return top.Matmul(real, cos), top.Matmul(real, sin)
        return (
            top.Matmul(real, cos) - top.Matmul(imaginary, sin),
            top.Matmul(real, sin) + top.Matmul(imaginary, cos),
        )

    def as_grid(part: Value) -> Value:
        return swap_last(top.reshape(part, (*outer, factor, size // factor)))

    # Cooley and Tukey's split: down the columns, a twiddle, and then along the rows.
    a, b = _transform((as_grid(real), imaginary and as_grid(imaginary)), sign, factor)
    cos, sin = _roots(size // factor, factor, size, sign, real)
    parts = _transform(
        (swap_last(a * cos - b * sin), swap_last(a * sin + b * cos)), sign, size // factor
    )
    a, b = (top.narrow(top.reshape(swap_last(part), (*outer, size)), -1, 0, bins) for part in parts)
    return a, b


def _parts(x: Value) -> Complex:
    require(x.rank > 1 and int(x.shape[-1]) in (1, 2), "its last axis must have size 1 or 2")
    return top.pick(x, -1, 0), top.pick(x, -1, 1) if x.shape[-1] == 2 else None


@converts("DFT")
def dft(node: Node, x: Value, length: Value | None = None, axis: Value | None = None) -> Value:
    along = axis_of(node.get("axis", -2) if axis is None else node.integer(axis, "axis"), x.rank)
    require(along < x.rank - 1, "it cannot transform the last axis")
    inverse, onesided, given = node["inverse"], node["onesided"], x.shape[along]
    from_half = inverse and onesided
    size = node.integer(length, "length") if length else 2 * (given - 1) if from_half else given
    require(size > 0, f"its length is {size}")
    TensorType(F64, (size,))  # refuses a huge length
    rows = top.move_axis(x, along, -2)
    rows = top.pad_axis(rows, -2, 0, (size // 2 + 1 if from_half else size) - given)
    if from_half:  # each bin but the ends stands for its mirror image too
        counts = np.where(2 * np.arange(size // 2 + 1) % size, 2, 1)[:, None]
        rows = top.pad_axis(rows * top.constant(counts, x.dtype), -2, 0, size - len(counts))
    rows = top.reshape(rows, (1, *rows.shape))
    bins = size // 2 + 1 if onesided and not inverse else size
    parts = _transform(_parts(rows), 1 if inverse else -1, bins)[: 1 if from_half else 2]
    result = top.move_axis(top.pick(top.stack(parts, x.rank), 0, 0), -2, along)
    return result / size if inverse else result


@converts("STFT")
def stft(
    node: Node, x: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    x = top.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    hop, total = node.integer(step, "step"), x.shape[1]
    size = node.integer(length, "length") if length else window.size if window else total
    fits = (hop > 0) & (size > 0) & (size <= total)
    require(fits, f"frames of {size} every {hop} do not fit {total}")
    frames: Value = top.Gather(
        x, top.iota(1 + (total - size) // hop, 0, 2) * hop + top.iota(size, 1, 2), 1
    )
    if window is not None:
        frames = frames * top.reshape(window, (size, 1))
    return top.stack(_transform(_parts(frames), -1, size // 2 + 1 if node["onesided"] else size), 3)


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node, bands: Value, length: Value, rate: Value, *edges: Value) -> Value:
    count, size, hertz = (node.integer(x, "size") for x in (bands, length, rate))
    TensorType(F64, (size // 2 + 1, count))
    low, high = (2595 * math.log10(1 + node.array(x, "edge").item() / 700) for x in edges)
    mels = low + np.arange(count + 2) * (high - low) / (count + 2)
    marks = (size + 1) * 700 * (10 ** (mels / 2595) - 1) // hertz
    require(marks.min() >= 0 and marks.max() <= size // 2 + 1, "its edges are outside the spectrum")
    at, left, peak, right = np.arange(size // 2 + 1)[:, None], marks[:-2], marks[1:-1], marks[2:]
    rising, falling = (
        (at - left) / np.maximum(peak - left, 1),
        (right - at) / np.maximum(right - peak, 1),
    )
    weights = np.where(at == peak, 1, np.where(at < peak, rising, falling).clip(0))
    return top.constant(weights, dtype_of(node["output_datatype"]))

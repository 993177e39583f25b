"""This module defines what each instruction computes.

It shares no code with the evaluator, which checks it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from tensormill.runtime.statuses import HALF_OVERFLOW, NOT_FINITE
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import immediate
from tensormill.runtime.tpu.isa import Instruction, Memory, Operand, Window
from tensormill.tensors import F32, F64, I32, I64, U8, Array, DType, is_float

# What a memory holds before it is written. As a float of any width, it is NaN.
_GARBAGE = 0xFF


class Refused(Exception):
    """A guard met a value that it does not let through. The argument is the run's status."""


class Machine:
    """A machine holds the memories for one run."""

    def __init__(self, memories: Sequence[Memory], constants: Array) -> None:
        self._memories, self._bytes = memories, {(isa.CONSTANTS, 0): constants}

    def array(self, x: Operand, core: int = 0) -> Array:
        if x.memory == isa.IMMEDIATE:
            return np.broadcast_to(immediate(x), x.shape)
        memory = self._memories[x.memory]
        if (key := (x.memory, 0 if memory.is_shared else core)) not in self._bytes:
            self._bytes[key] = np.full(memory.size, _GARBAGE, U8)
        strides = [stride * x.dtype.itemsize for stride in x.strides]
        return np.ndarray(x.shape, x.dtype, self._bytes[key], x.address, strides)

    def execute(self, instruction: Instruction) -> None:
        if instruction.opcode == "sync":
            return
        out, *operands = (self.array(x, instruction.core) for x in instruction.operands)
        if instruction.opcode in _SHAPED:
            out[...] = _SHAPED[instruction.opcode](out, *operands, *instruction.settings)
        else:
            out[...] = _ELEMENTWISE[instruction.opcode](*operands, *instruction.settings)


def _taps(x: Array, out: Array, window: Window, fill: float) -> Iterator[Array]:
    """Yield for each cell of the window what it sees at each of the result's positions."""
    (rows, columns), w = out.shape[-2:], window
    height = (rows - 1) * w.stride_y + (w.height - 1) * w.dilation_y + 1
    width = (columns - 1) * w.stride_x + (w.width - 1) * w.dilation_x + 1
    if w.top or w.left or height > x.shape[-2] or width > x.shape[-1]:
        top, left = max(w.top, 0), max(w.left, 0)
        seen = x[..., top - w.top :, left - w.left :]
        seen = seen[..., : max(height - top, 0), : max(width - left, 0)]
        x = np.full((*x.shape[:-2], height, width), fill, x.dtype)
        x[..., top : top + seen.shape[-2], left : left + seen.shape[-1]] = seen
    for i in range(0, w.height * w.dilation_y, w.dilation_y):
        for j in range(0, w.width * w.dilation_x, w.dilation_x):
            yield x[..., i :: w.stride_y, j :: w.stride_x][..., :rows, :columns]


def _matrix(sums: Array, x: Array, weights: Array, *settings: int) -> Array:
    window, accumulates = Window(*settings[:-1]), settings[-1]
    # float64 holds every sum of bytes exactly, and NumPy multiplies it far faster than integers.
    wide: DType = F32 if is_float(x.dtype) else F64
    depth = x.shape[1] * window.height * window.width
    cells = np.stack(list(_taps(x, sums, window, window.fill)), 2).astype(wide)
    matrix = weights[:, :depth].swapaxes(0, 1).reshape(depth, -1).astype(wide)
    product = (matrix.T @ cells.reshape(len(x), depth, -1)).reshape(sums.shape)
    product = product if wide == F32 else product.astype(I64).astype(I32)
    return np.asarray(sums + product if accumulates else product)


def _depthwise(out: Array, x: Array, weights: Array, *settings: int) -> Array:
    window = Window(*settings)
    cells = weights.astype(out.dtype).reshape(len(weights), -1).T[..., None, None]
    taps = _taps(x.astype(out.dtype), out, window, window.fill)
    return np.asarray(reduce(np.add, map(np.multiply, taps, cells)))


def _pool(combine: np.ufunc, out: Array, x: Array, *settings: int) -> Array:
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    fill = lowest if combine is np.maximum else 0
    return np.asarray(reduce(combine, _taps(x, out, Window(*settings), fill)))


def _reduce(combine: np.ufunc, out: Array, x: Array) -> Array:
    axes = tuple(axis for axis, size in enumerate(out.shape) if size == 1)
    wide = F64 if is_float(x.dtype) else x.dtype
    return np.asarray(combine.reduce(x, axes, wide, keepdims=True))


def _cast(out: Array, x: Array) -> Array:
    """Convert a type.

    Half precision goes to or from an integer or the other half type through float32.
    """
    return (x.astype(F32) if is_float(x.dtype) or is_float(out.dtype) else x).astype(out.dtype)


def _lookup(out: Array, x: Array, table: Array, scale: Array) -> Array:
    middle = len(table) // 2
    place = np.clip(x * scale, -middle, middle)
    knot = np.nan_to_num(np.rint(place))
    t, (a, b, c, d) = place - knot, np.moveaxis(table[knot.astype(I32) + middle], -1, 0)
    return np.asarray(a + t * (b + t * (c + t * d)))


def _quantize(x: Array, zero: int, low: int, high: int) -> Array:
    return np.asarray(np.fmin(np.fmax(np.rint(x) + zero, low), high))


def _guard(refuses: Callable[[Array], Array], status: int, x: Array) -> Array:
    if refuses(x).any():
        raise Refused(status)
    return x


def overflows_half(x: Array) -> Array:
    return np.asarray(np.isfinite(x) & (np.abs(x) >= 65520))


def _requantize(x: Array, bias: Array, multiplier: Array, shift: Array, *settings: int) -> Array:
    zero, low, high = settings
    doubled = ((x.astype(I64) + bias) * multiplier) >> (shift.astype(I64) - 1)
    return np.asarray(np.clip(((doubled + 1) >> 1) + zero, low, high))


# These are given the result's array first, for its shape and its type.
_SHAPED: dict[str, Callable[..., Array]] = {
    "matrix": _matrix,
    "depthwise": _depthwise,
    "pool_add": partial(_pool, np.add),
    "pool_max": partial(_pool, np.maximum),
    "reduce_add": partial(_reduce, np.add),
    "reduce_max": partial(_reduce, np.maximum),
    "reduce_min": partial(_reduce, np.minimum),
    "cast": _cast,
    "lookup": _lookup,
}
_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("dma", "move"), np.asarray),
    **{name: getattr(np, name) for name in ("add", "abs", "floor", "ceil", "sqrt", "exp", "log")},
    **{name: getattr(np, name) for name in ("equal", "less", "less_equal")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "not")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "neg": np.negative,
    "round": np.rint,
    "select": np.where,
    "quantize": _quantize,
    "requantize": _requantize,
    "require_number": partial(_guard, np.isnan, NOT_FINITE),
    "require_finite": partial(_guard, lambda x: ~np.isfinite(x), NOT_FINITE),
    "require_half": partial(_guard, overflows_half, HALF_OVERFLOW),
}

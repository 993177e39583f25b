"""Chooses how to compute a convolution, from its shapes and the processor."""

import math

import numpy as np

from tensormill.cpus import Cpu
from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.value import Value
from tensormill.tensors import F32, I32, Ints
from tensormill_codegen.targets.cpu.kernels import winograd
from tensormill_codegen.targets.cpu.kernels.base import ceil_div, lanes_of
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, Dot, best_dot

# In a whole network the weights come from main memory on every run, at about this rate.
_BYTES_PER_CYCLE = 4.0
_CYCLES_PER_TRANSFORMED_VECTOR = 5.0
_MIN_CHANNELS = 16


def is_depthwise(conv: top.Convolution) -> bool:
    return 1 < conv.groups == conv.x.shape[1] == conv.shape[1]


def winograd_tile(op: top.WindowOp, cpu: Cpu) -> int | None:
    """The side of the output tile, where Winograd's method is estimated to be quicker."""
    if not isinstance(op, top.Convolution) or not op.weight.is_constant:
        return None
    # On integers it is exact, so there is no reason to switch it off.
    whole = isinstance(op, top.IntConv)
    if op.weight.shape[1] % 2 if whole else not (cpu.winograd and op.dtype == F32):
        return None
    outputs, inputs = op.weight.shape[:2]
    plain = op.groups == 1 and op.strides == op.dilations == (1, 1)
    if not plain or op.window != (winograd.KERNEL,) * 2 or min(inputs, outputs) < _MIN_CHANNELS:
        return None
    lanes, (batch, _, height, width) = lanes_of(cpu, F32), op.shape

    def product_cycles(rows: int, planes: int, dot: Dot) -> float:
        weights = planes * inputs * outputs / (dot.count if whole else 1)  # in words
        # Computing and fetching overlap, but not perfectly.
        return math.hypot(
            max(rows, 4) * weights / (2 * lanes), weights * F32.itemsize / _BYTES_PER_CYCLE
        )

    def cycles(m: int | None) -> float:
        if m is None:
            return product_cycles(batch * height * width, winograd.KERNEL**2, best_dot(cpu))
        tiles, planes = batch * ceil_div(height, m) * ceil_div(width, m), (m + 2) ** 2
        vectors = tiles * planes * (inputs / (1 + whole) + outputs) / lanes
        return product_cycles(tiles, planes, PAIRS) + vectors * _CYCLES_PER_TRANSFORMED_VECTOR

    ranked = sorted((None, *winograd.TILE_SIZES), key=cycles)
    largest = _largest_sum(op.weight) if whole and ranked[0] else 0
    return next(m for m in ranked if m is None or largest <= winograd.largest_exact_sum(m))


def _largest_sum(weight: Value) -> int:
    """That any 8-bit input could give."""
    rows = constant_array(weight).reshape(weight.shape[0], -1)
    positive = np.maximum(rows, 0).sum(1, I32)
    return 256 * int(np.maximum(positive, positive - rows.sum(1, I32)).max())


def padding_after(op: top.WindowOp, cpu: Cpu) -> Ints:
    """Winograd's method reads whole tiles, also where the result ends inside one."""
    m = winograd_tile(op, cpu) or 1
    return tuple(after + -size % m for after, size in zip(op.after, op.shape[2:]))

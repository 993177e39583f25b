"""Chooses how to compute a convolution, from its shapes and the processor."""

import math

from tensormill.cpus import Cpu
from tensormill.ir import top
from tensormill.tensors import F32, Ints
from tensormill_codegen.targets.cpu.kernels import winograd
from tensormill_codegen.targets.cpu.kernels.base import ceil_div, lanes_of

# In a whole network the weights come from main memory on every run, at about this rate.
_BYTES_PER_CYCLE = 4.0
_CYCLES_PER_TRANSFORMED_VECTOR = 5.0
_MIN_CHANNELS = 16


def is_depthwise(conv: top.Conv) -> bool:
    return 1 < conv.groups == conv.x.shape[1] == conv.shape[1]


def winograd_tile(op: top.WindowOp, cpu: Cpu) -> int | None:
    """The side of the output tile, where Winograd's method is estimated to be quicker."""
    if not (
        cpu.winograd and isinstance(op, top.Conv) and op.weight.is_constant and op.dtype == F32
    ):
        return None
    outputs, inputs = op.weight.shape[:2]
    plain = op.groups == 1 and op.strides == op.dilations == (1, 1)
    if not plain or op.window != (winograd.KERNEL,) * 2 or min(inputs, outputs) < _MIN_CHANNELS:
        return None
    lanes, (batch, _, height, width) = lanes_of(cpu, F32), op.shape

    def product_cycles(rows: int, planes: int) -> float:
        weights = planes * inputs * outputs
        # Computing and fetching overlap, but not perfectly.
        return math.hypot(
            max(rows, 4) * weights / (2 * lanes), weights * F32.itemsize / _BYTES_PER_CYCLE
        )

    def cycles(m: int | None) -> float:
        if m is None:
            return product_cycles(batch * height * width, winograd.KERNEL**2)
        tiles, planes = batch * ceil_div(height, m) * ceil_div(width, m), (m + 2) ** 2
        vectors = tiles * planes * (inputs + outputs) / lanes
        return product_cycles(tiles, planes) + vectors * _CYCLES_PER_TRANSFORMED_VECTOR

    return min((None, *winograd.TILE_SIZES), key=cycles)


def padding_after(op: top.WindowOp, cpu: Cpu) -> Ints:
    """Winograd's method reads whole tiles, also where the result ends inside one."""
    m = winograd_tile(op, cpu) or 1
    return tuple(after + -size % m for after, size in zip(op.after, op.shape[2:]))

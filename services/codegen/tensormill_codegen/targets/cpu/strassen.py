"""Strassen's method: a product with constant weights as seven of half the size, and not eight.

Its rounding errors are those of the largest of the elements that it mixes. So it is only used
after a layer norm, where the weights decide those sizes, and the model's inputs do not.
"""

import math
from itertools import product

import numpy as np

from tensormill.cpus import Cpu
from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.tensors import F32
from tensormill_codegen.formula import Sink
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.conv_methods import product_cycles
from tensormill_codegen.targets.cpu.kernels.base import CACHE_LINE_BYTES, ceil_div
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.mixing import Mix
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

# The seven products' factors from the quarters, and the result's quarters from the products.
_LEFT = (
    (1, 0, 0, 1),
    (0, 0, 1, 1),
    (1, 0, 0, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (-1, 0, 1, 0),
    (0, 1, 0, -1),
)
_RIGHT = (
    (1, 0, 0, 1),
    (1, 0, 0, 0),
    (0, 1, 0, -1),
    (-1, 0, 1, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (0, 0, 1, 1),
)
_RESULT = (
    (1, 0, 0, 1, -1, 0, 1),
    (0, 0, 1, 0, 1, 0, 0),
    (0, 1, 0, 1, 0, 0, 0),
    (1, -1, 1, 0, 0, 1, 0),
)
_CYCLES_PER_MIXED_ELEMENT = 0.25
# It takes more memory, so it must be clearly quicker.
_LEAST_GAIN = 0.03
# Between the largest and the smallest of the weights' rows, and of their columns.
_MOST_SPREAD = 256
_KEEPING = (
    top.ViewOp | top.Add | top.Mul | top.Max | top.Matmul | top.Gelu | top.GeluTanh | top.Sigmoid
)


def normalized(graph: Graph) -> set[Value]:
    """The values whose size is bounded by a layer norm before them."""
    found = set[Value]()
    for x in graph.values:
        sources = [x.value] if isinstance(x, top.Attention) else x.operands
        is_kept = isinstance(x, _KEEPING | top.Attention) and not x.is_constant
        if isinstance(x, top.LayerNorm) or (
            is_kept and all(n.is_constant or n in found for n in sources)
        ):
            found.add(x)
    return found


def pairs(op: top.Matmul) -> int:
    """Of rows. Those of different items of a batch are never mixed."""
    return math.prod(op.shape[:-2]) * ceil_div(op.shape[-2], 2)


def pays(op: top.Matmul, cpu: Cpu) -> bool:
    (depth, columns), rows = op.y.shape[-2:], op.size // op.shape[-1]
    is_plain = op.y.is_constant and op.y.size == depth * columns and op.dtype == F32
    if not (is_plain and cpu.winograd) or depth % 2 or columns % 2:
        return False
    mixed = pairs(op) * (11 * depth + 14 * columns) / 2
    cycles = 7 * product_cycles(cpu, pairs(op), op.y.size / 4) + mixed * _CYCLES_PER_MIXED_ELEMENT
    if cycles > (1 - _LEAST_GAIN) * product_cycles(cpu, rows, op.y.size):
        return False
    weights = constant_array(op.y).reshape(depth, columns)
    squares = (np.einsum(f"ij,ij->{axis}", weights, weights) for axis in "ij")
    return all(x.max() < _MOST_SPREAD**2 * x.min() for x in squares)


def multiply(context: CpuContext, op: top.Matmul, sink: Sink, shape: TileShape) -> None:
    *batch, rows, columns = op.shape
    x, half = context.view(op.x).broadcast((*batch, *op.x.shape[-2:])), ceil_div(rows, 2)
    # Neighbouring rows make a pair, and an odd last row makes one with itself.
    spans = [(0, rows // 2, (0, 1)), (rows // 2, rows % 2, (0, 0))]

    def planes(length: int) -> View:
        # A spare line keeps the planes out of each other's cache sets.
        stack = View.dense(F32, (7, pairs(op) * length + CACHE_LINE_BYTES // F32.itemsize))
        plane = View.dense(F32, (*batch, half, length))
        return stack.restrided((7, *plane.shape), (stack.strides[0], *plane.strides))

    def each_plane(view: View, first: int, count: int) -> tuple[View, ...]:
        part = view.narrow(view.rank - 2, first, count)
        return tuple(part.narrow(0, n, 1).axes(range(1, view.rank)) for n in range(7))

    def quarter(view: View, first: int, count: int, row: int, side: int) -> View:
        width, last = view.shape[-1] // 2, view.rank - 1
        return view.narrow(last - 1, 2 * first + row, count, 2).narrow(last, side * width, width)

    def mixed() -> View:
        left = planes(x.shape[-1] // 2)
        for first, count, used in (span for span in spans if span[1]):
            quarters = tuple(quarter(x, first, count, *at) for at in product(used, (0, 1)))
            context.run(
                Mix(quarters, (*map(Sink.plain, each_plane(left, first, count)),), _LEFT), op
            )
        return left

    left, result = context.once((op.x, x, Mix), mixed), planes(columns // 2)
    weights = context.once((op.y, Mix, shape.width), lambda: _weights(context, op.y, shape))
    context.run(Gemm(left, weights, Sink.plain(result), 1, shape), op)
    for first, count, used in (span for span in spans if span[1]):
        sinks = tuple(
            sink.with_views([quarter(view, first, count, *at) for view in sink.views])
            for at in product(dict.fromkeys(used), (0, 1))
        )
        context.run(Mix(each_plane(result, first, count), sinks, _RESULT), op)


def _weights(context: CpuContext, weight: Value, shape: TileShape) -> View:
    view = context.view(weight).axes((-2, -1))
    quarters = (
        view.split(1, 2, view.shape[1] // 2).split(0, 2, view.shape[0] // 2).axes((0, 2, 1, 3))
    )
    packed = context.pack(weight, quarters, 2, shape)
    planes = View.dense(F32, (7, *packed.shape[2:]))
    size = planes.size // 7
    sources, outs = (
        tuple(
            View(
                x.buffer,
                F32,
                (planes.shape[1], size // planes.shape[1]),
                (size // planes.shape[1], 1),
                n * size,
            )
            for n in range(count)
        )
        for x, count in ((packed, 4), (planes, 7))
    )
    context.run(Mix(sources, (*map(Sink.plain, outs),), _RIGHT), weight)
    return planes

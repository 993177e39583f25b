"""Strassen's method does a product with constant weights as seven of half the size, not eight.

In float, its errors are those of the largest of the elements that it mixes. Rows are brought to
one size as it runs, which also keeps a row of zeros or NaN to itself. Columns cannot be, so it is
only used after a layer norm, where the weights decide their sizes, and the model's inputs do not.
On 8-bit values that are held in 16 bits, it is exact.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.sizes import ceil_div, typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, I32, Array, DType
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.conv_methods import product_cycles
from tensormill_codegen.targets.cpu.kernels.base import lanes_of, plane_pitch
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, Dot
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.mixing import Mix
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

Product = top.Matmul | top.IntMatmul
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
_CYCLES_PER_MIXED_VECTOR = 1.6
# It takes more memory, so it must be clearly quicker.
_LEAST_GAIN = 0.03
# How many times its error on even factors it may have. Trained transformers reach about 13.
_MOST_LOSS = 32
_MANY_ROWS = 1024


def _pairs(op: Product) -> int:
    """Count the pairs of rows, which are neighbours on the last axis but one."""
    return math.prod(op.shape[:-2]) * ceil_div(op.shape[-2], 2)


def shapes(context: CpuContext, op: Product, dot: Dot | None) -> list[TileShape]:
    """Return the best register tiles for the method, or none if it is slow or unsafe here."""
    cpu, weight, count = context.cpu, op.operands[1], dot.count if dot else 1
    depth, columns = weight.shape[-2:]
    is_plain = weight.is_constant and weight.size == depth * columns and op.rank > 1
    is_allowed = dot == PAIRS if dot else cpu.winograd and op.x in context.mean_squares
    if (
        not (is_plain and is_allowed and op.dtype in (F32, I32))
        or depth % (2 * count)
        or columns % 2
    ):
        return []
    pairs = _pairs(op)
    if not _is_quicker(cpu, op, dot, typical(math.prod(op.shape[:-1])), typical(pairs)):
        return []
    if isinstance(op, top.Matmul) and not (
        _loss(context.mean_squares[op.x], weight) <= _MOST_LOSS and context.exactness.may_mix(op)
    ):
        return []
    return TileShape.ranked(cpu, op.dtype, pairs, columns // 2, dot, depth // 2)[:2]


def _is_quicker(cpu: Cpu, op: Product, dot: Dot | None, rows: int, pairs: int) -> bool:
    (depth, columns), count = op.operands[1].shape[-2:], dot.count if dot else 1
    words = depth * columns / count
    mixed = pairs * (11 * depth / count + 14 * columns) / 2 / lanes_of(cpu, F32)
    cycles = 7 * product_cycles(cpu, pairs, words / 4) + mixed * _CYCLES_PER_MIXED_VECTOR
    return cycles <= (1 - _LEAST_GAIN) * product_cycles(cpu, rows, words)


def least_rows(cpu: Cpu, op: Product, dot: Dot | None) -> int:
    """Return the least number of rows for which it is quicker, as it is at the typical one."""
    usual = typical(math.prod(op.shape[:-1]))
    fewer = range(2, min(usual, _MANY_ROWS), 2)
    return next((n for n in fewer if _is_quicker(cpu, op, dot, n, n // 2)), usual)


def _loss(squares: Array, weight: Value) -> float:
    """Estimate the most that mixing magnifies an error, from the left factor's mean squares."""
    depth, columns = weight.shape[-2:]
    weights = np.square(constant_array(weight).reshape(depth, columns))
    rows = np.broadcast_to(squares, (*squares.shape[:-1], depth)).reshape(-1, depth)
    with np.errstate(all="ignore"):
        mixed = (
            rows.max(0).reshape(2, -1).mean(0)
            @ weights.reshape(2, depth // 2, 2, -1).mean((0, 2))
            * 2
        )
        return math.sqrt((np.tile(mixed, 2) / (rows.min(0) @ weights)).max())


def multiply(
    context: CpuContext, op: Product, epilogue: Epilogue, shape: TileShape, dot: Dot | None
) -> None:
    *batch, rows, columns = op.shape
    x, half = context.view(op.x).broadcast((*batch, *op.x.shape[-2:])), ceil_div(rows, 2)
    # Neighbouring rows make a pair, and an odd last row makes one with itself.
    spans = [x for x in ((0, rows // 2, (0, 1)), (rows // 2, rows % 2, (0, 0))) if x[1]]

    def planes(length: int, dtype: DType) -> View:
        stack = View.dense(dtype, (7, plane_pitch(_pairs(op) * length, dtype)))
        plane = View.dense(dtype, (*batch, half, length))
        return stack.restrided((7, *plane.shape), (stack.strides[0], *plane.strides))

    def each_plane(view: View, first: int, count: int) -> tuple[View, ...]:
        part = view.narrow(view.rank - 2, first, count)
        return tuple(part.narrow(0, n, 1).axes(range(1, view.rank)) for n in range(7))

    def quarter(view: View, first: int, count: int, row: int, side: int) -> View:
        width, last = view.shape[-1] // 2, view.rank - 1
        return view.narrow(last - 1, 2 * first + row, count, 2).narrow(last, side * width, width)

    def sizes(first: int, count: int) -> tuple[View, ...]:
        """Return the places for what each row of a pair is divided by."""
        kept = context.once((op.x, x, "sizes"), lambda: planes(1, F32))
        return () if dot else each_plane(kept, first, count)[:2]

    def mixed() -> View:
        left = planes(x.shape[-1] // 2, x.dtype)
        for first, count, used in spans:
            quarters = tuple(quarter(x, first, count, *at) for at in product(used, (0, 1)))
            epilogues = tuple(map(Epilogue.plain, each_plane(left, first, count)))
            context.run(Mix(quarters, epilogues, _LEFT, measured=sizes(first, count)), op)
        return (dot and left.words(left.rank - 1)) or left

    left = context.once((op.x, x, Mix), mixed)
    result, weight = planes(columns // 2, op.dtype), op.operands[1]
    right = context.once((weight, Mix, shape.width), lambda: _weights(context, weight, shape, dot))
    context.run(Gemm(left, right, Epilogue.plain(result), 1, shape, dot), op)
    for first, count, used in spans:
        epilogues = tuple(
            epilogue.with_views([quarter(view, first, count, *at) for view in epilogue.views])
            for at in product(dict.fromkeys(used), (0, 1))
        )
        parts = each_plane(result, first, count)
        context.run(Mix(parts, epilogues, _RESULT, restored=sizes(first, count)), op)


def _weights(context: CpuContext, weight: Value, shape: TileShape, dot: Dot | None) -> View:
    view = context.weight_words(weight, 0, dot) if dot else context.view(weight).axes((-2, -1))
    depth, columns = (size // 2 for size in view.shape)
    quarters = view.split(1, 2, columns).split(0, 2, depth).axes((0, 2, 1, 3))
    packed = context.pack(weight, quarters, 2, shape)
    planes = View.dense(view.dtype, (7, *packed.shape[2:]))
    dtype, panels = dot.right if dot else view.dtype, planes.shape[1]
    length = depth * shape.width * view.dtype.itemsize // dtype.itemsize

    def parts(whole: View, count: int) -> tuple[View, ...]:
        first = View(whole.buffer, dtype, (panels, length), (length, 1))
        return tuple(replace(first, offset=n * first.size) for n in range(count))

    context.run(Mix(parts(packed, 4), tuple(map(Epilogue.plain, parts(planes, 7))), _RIGHT), weight)
    return planes

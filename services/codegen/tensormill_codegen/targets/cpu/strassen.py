"""Strassen's method does a product with constant weights in 12% or 19% fewer multiplications.

In float, its errors are those of the largest of the elements that it mixes. Rows are brought to
one size as it runs, which also keeps a row of zeros or NaN to itself. Columns cannot be, so it is
only used after a layer norm, where the weights decide their sizes, and the model's inputs do not.
On 8-bit values that are held in 16 bits, it is exact.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, I32, Array, DType, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.cpu import paired_planes, pairing
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels.base import lanes_of, plane_pitch
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, Dot
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.hopcroft_kerr import PARTS, mixes, products
from tensormill_codegen.targets.cpu.kernels.mixing import MixProducts, MixRows, MixWeights
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape, product_cycles
from tensormill_codegen.views import View

Product = top.Matmul | top.IntMatmul
_CYCLES_PER_MIXED_VECTOR = 1.6
# More planes than seven are likely to leave the level 2 cache.
_CYCLES_PER_FURTHER_BYTE = 0.06
# It takes more memory, so it must be clearly quicker.
_LEAST_GAIN = 0.03
# How many times a direct product's error it may have, by `_loss`.
_MOST_LOSS = 78
_MANY_ROWS = 1024


class Method(NamedTuple):
    """This says into how many parts the weights' axes are cut, and what register tile to use."""

    parts: int
    shape: TileShape

    def __str__(self) -> str:
        return f"strassen{f' parts={self.parts}' * (self.parts > 2)} {self.shape}"


def pairs_of(op: Product) -> int:
    """Count the pairs of rows, which are neighbours on the last axis but one."""
    return math.prod(op.shape[:-2]) * ceil_div(op.shape[-2], 2)


def methods(context: CpuContext, op: Product, dot: Dot | None) -> list[Method]:
    """Return the best ways to use the method, or none if it is slow or unsafe here."""
    cpu, weight, count = context.cpu, op.operands[1], dot.count if dot else 1
    depth, columns = weight.shape[-2:]
    is_plain = weight.is_constant and weight.size == depth * columns and op.rank > 1
    is_allowed = dot == PAIRS if dot else cpu.winograd and op.x in context.mean_squares
    if not (is_plain and is_allowed and op.dtype in (F32, I32)):
        return []

    def divides(k: int) -> bool:
        if k == 2:
            return not (depth % (2 * count) or columns % 2)
        return not (dot or depth % (k * lanes_of(cpu, F32)) or columns % (k * lanes_of(cpu, F32)))

    pairs, rows = pairs_of(op), typical(math.prod(op.shape[:-1]))
    share = partial(_share_of_time, cpu, op, dot, rows, typical(pairs))
    ranked = sorted((k for k in PARTS if divides(k) and share(k) <= 1 - _LEAST_GAIN), key=share)
    paired = []
    if ranked and isinstance(op, top.Matmul):
        if not context.exactness.may_mix(op):
            return []
        squares = context.mean_squares[op.x], np.square(constant_array(weight))
        losses = {k: _loss(k, *squares) for k in ranked}
        ranked = [k for k in ranked if losses[k] <= _MOST_LOSS]
        if ranked and pairing.share_of_time(op, cpu) < 1:
            more = paired_planes.loss(*squares)
            paired = [k for k in ranked if losses[k] * more <= _MOST_LOSS]
    return [
        *(Method(k, shape) for k in paired for shape in pairing.tiles(cpu, pairs, columns // k)),
        *(
            Method(k, shape)
            for k in ranked
            for shape in TileShape.ranked(cpu, op.dtype, pairs, columns // k, dot, depth // k)[:2]
        ),
    ]


def _share_of_time(cpu: Cpu, op: Product, dot: Dot | None, rows: int, pairs: int, k: int) -> float:
    """Estimate the method's time, against that of the direct product."""
    (depth, columns), count = op.operands[1].shape[-2:], dot.count if dot else 1
    words = depth * columns / count
    sides = pairs * (depth / count + columns)
    mixed, further = sides * (products(k) / k + 2), sides * (products(k) / k - products(2) / 2)
    cycles = products(k) * product_cycles(cpu, pairs, words / k**2)
    cycles += mixed / lanes_of(cpu, F32) * _CYCLES_PER_MIXED_VECTOR
    cycles += further * F32.itemsize * _CYCLES_PER_FURTHER_BYTE
    return cycles / product_cycles(cpu, rows, words)


def least_rows(cpu: Cpu, op: Product, dot: Dot | None, k: int) -> int:
    """Return the least number of rows for which it is quicker, as it is at the typical one."""
    usual = typical(math.prod(op.shape[:-1]))
    fewer = range(2, min(usual, _MANY_ROWS), 2)
    quicker = (n for n in fewer if _share_of_time(cpu, op, dot, n, n // 2, k) <= 1 - _LEAST_GAIN)
    return next(quicker, usual)


def _loss(k: int, left_squares: Array, weight_squares: Array) -> float:
    """Estimate the most that mixing magnifies an error, from both factors' mean squares."""
    depth, columns = weight_squares.shape[-2:]
    rows = np.broadcast_to(left_squares, (*left_squares.shape[:-1], depth)).reshape(-1, depth)
    left, right, result = (np.square(reduce(lambda a, b: b @ a, x)) for x in mixes(k))
    with np.errstate(all="ignore"):
        # Each part of the depth, times each block of the weights.
        terms = rows.max(0).reshape(k, -1) @ weight_squares.reshape(k, depth // k, columns)
        by_product = left.reshape(-1, 2, k).sum(1), right.reshape(-1, k, k)
        factors = np.einsum("rp,rij->ripj", *by_product).reshape(products(k), -1)
        mixed = result @ (factors @ terms.reshape(k**3, -1))
        direct = rows.min(0) @ weight_squares.reshape(depth, columns)
        return math.sqrt((mixed.reshape(2, columns) / direct).max())


def multiply(
    context: CpuContext, op: Product, epilogue: Epilogue, method: Method, dot: Dot | None
) -> None:
    (*batch, rows, columns), (k, shape) = op.shape, method
    x, half = context.view(op.x).broadcast((*batch, *op.x.shape[-2:])), ceil_div(rows, 2)
    # Neighbouring rows make a pair, and an odd last row makes one with itself.
    spans = [span for span in ((0, rows // 2, 2), (rows // 2, rows % 2, 1)) if span[1]]
    axis, rows_key = len(batch), (op.x, x, k, shape.is_paired)

    def planes(length: int, dtype: DType) -> View:
        stack = View.dense(dtype, (products(k), plane_pitch(pairs_of(op) * length, dtype)))
        plane = View.dense(dtype, (*batch, half, length))
        return stack.restrided((products(k), *plane.shape), (stack.strides[0], *plane.strides))

    def in_pairs(first: int, count: int, height: int, view: View) -> View:
        return view.narrow(axis, 2 * first, count * height).split(axis, count, height)

    def sizes(first: int, count: int) -> View | None:
        kept = context.once((rows_key, "sizes"), lambda: View.dense(F32, (*batch, half, 2)))
        return None if dot else kept.narrow(axis, first, count)

    def sums() -> View:
        return context.once(
            (rows_key, "sums"), lambda: View.dense(F32, (products(k), *batch, half))
        )

    def mixed() -> View:
        left = planes(x.shape[-1] // k, x.dtype)
        for first, count, height in spans:
            pairs = in_pairs(first, count, height, x).broadcast((*batch, count, 2, x.shape[-1]))
            own = sums().narrow(axis + 1, first, count) if shape.is_paired else None
            context.run(
                MixRows(pairs, left.narrow(axis + 1, first, count), sizes(first, count), own), op
            )
        return (dot and left.words(left.rank - 1)) or left

    left = context.once((rows_key, MixRows), mixed)
    result, weight = planes(columns // k, op.dtype), op.operands[1]
    key = weight, k, shape.width, shape.is_paired, MixWeights
    right = context.once(key, lambda: _weights(context, weight, method, dot))
    ending = (
        paired_planes.epilogue(context, weight, right, sums(), result)
        if shape.is_paired
        else Epilogue.plain(result)
    )
    context.run(Gemm(left, right, ending, 1, shape, dot, has_planes=True), op)
    for first, count, height in spans:
        part = epilogue.map(partial(in_pairs, first, count, height))
        context.run(
            MixProducts(result.narrow(axis + 1, first, count), part, sizes(first, count)), op
        )


def _weights(context: CpuContext, weight: Value, method: Method, dot: Dot | None) -> View:
    view = context.weight_words(weight, 0, dot) if dot else context.view(weight).axes((-2, -1))
    k, shape = method
    depth, columns = (size // k for size in view.shape)
    blocks = view.split(1, k, columns).split(0, k, depth).axes((0, 2, 1, 3))
    packed = context.pack(weight, blocks, 2, shape)
    planes = View.dense(view.dtype, (products(k), *packed.shape[2:]))
    dtype, panels = dot.right if dot else view.dtype, planes.shape[1]
    length = depth * shape.width * view.dtype.itemsize // dtype.itemsize

    def flat(whole: View, count: int) -> View:
        return View(whole.buffer, dtype, (count, panels, length), (panels * length, length, 1))

    scale = paired_planes.scales(context, weight) if shape.is_paired else None
    context.run(MixWeights(flat(packed, k * k), flat(planes, products(k)), scale), weight)
    return planes

"""This module makes Winograd's inner products of the products in Strassen's method.

Their rows are of one size already, and their columns' sizes are known. So one scale does for all
the weights, and no row is summed directly.
"""

import math

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import F32, F64, Array
from tensormill_codegen.formula import Anchor, Element, Epilogue, Expression, Formula
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels.paired import STEPS, ColumnPairs
from tensormill_codegen.views import View

# A row's norm is between 1 and 2 once it is brought to one size.
_ROW_NORM = math.sqrt(2)


def loss(left_squares: Array, weight_squares: Array) -> float:
    """Estimate the most that pairs magnify an error, from both factors' mean squares."""
    depth, columns = weight_squares.shape[-2:]
    row = np.broadcast_to(left_squares, (*left_squares.shape[:-1], depth)).reshape(-1, depth).max(0)
    weights = weight_squares.reshape(depth, columns)
    with np.errstate(all="ignore"):
        by_column = weights.mean(0)
        direct = row @ weights / (row.sum() * by_column.mean())
        return math.sqrt((((1 + by_column / by_column.mean()) ** 2 / direct).max() + 1) / STEPS)


def scales(context: CpuContext, weight: Value) -> View:
    """Return the power of two that brings the weights to the rows' size, and its inverse."""

    def make() -> View:
        flat = constant_array(weight).ravel()
        column_norm = math.sqrt(np.einsum("i,i", flat, flat, dtype=F64) / weight.shape[-1])
        power = round(math.log2(_ROW_NORM / column_norm))
        return context.view(top.constant(np.exp2([power, -power]), F32))

    return context.once((weight, scales), make)


def epilogue(context: CpuContext, weight: Value, right: View, rows: View, result: View) -> Epilogue:
    """Return what takes the pairs' own products, and the weights' scale, back out.

    `right` is the packed planes, and `rows` has the sums of the left operand's pairs.
    """
    count, panels, depth, width = right.shape

    def sum_columns() -> View:
        packed = right.reshaped((count * panels, depth, width))
        assert packed
        context.run(ColumnPairs(packed, out := View.dense(F32, (count * panels, width))), weight)
        return out

    columns, inner = context.once((right, ColumnPairs), sum_columns), (0,) * (result.rank - 2)
    views = (
        rows.restrided(result.shape, (*rows.strides, 0)),
        columns.restrided(result.shape, (panels * width, *inner, 1)),
        scales(context, weight).narrow(0, 1, 1).broadcast(result.shape),
    )
    of_row, of_column, scale = (Element(F32, n) for n in range(3))
    total = top.Mul(top.Sub(Anchor(F32), top.Add(of_row, of_column)), scale)
    return Epilogue(Formula(Expression(*post_order([total])), views), result)

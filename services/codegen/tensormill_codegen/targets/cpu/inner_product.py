"""Winograd's inner product gives a third of the multipliers' work to a processor's adders.

It takes `a * v + b * w` as `(a + w) * (b + v) - a * b - v * w`. The last two terms are summed once
for each row and each column. Two in three of a sum's steps go in such pairs, which keeps both kinds
of unit busy.

Adding an input to a weight loses nothing if they are of one size, so both are scaled by powers of
two: the weights at load, and each row as it runs. The error then follows the row's length, and not
each term. That is harmless unless an output ignores most of the row. So a row is summed directly
if it is not spread over more inputs than any output ignores, or is zero, huge or not finite.
"""

import math
from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.tensors import F32, Array
from tensormill_codegen.formula import Element, Epilogue, Expression, Formula
from tensormill_codegen.targets.cpu.balance import inverse
from tensormill_codegen.targets.cpu.context import CpuContext
from tensormill_codegen.targets.cpu.kernels.paired import (
    TRAILING,
    BalanceRows,
    PairedGemm,
    row_pitch,
)
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

NAME = "winograd inner product"
# A row that is spread evenly over n inputs has a spread of the root of n.
_LEAST_SPREAD, _MARGIN = 2, 0.5


def multiply(
    context: CpuContext,
    op: top.Conv | top.Matmul,
    left: View,
    right: View,
    epilogue: Epilogue,
    shape: TileShape,
) -> None:
    """Add the steps. `left` ends in the depth's axes, and `right` has those and the columns."""
    weight, (*depths, count), rows = op.operands[1], right.shape, epilogue.out.shape[:-1]
    balanced, depth = context.exactness.balanced(op), math.prod(depths)

    def constant(name: str, array: Array) -> View:
        return context.once((right, NAME, name), lambda: context.view(top.constant(array, F32)))

    def scaled() -> View:
        down = constant("down", inverse(balanced.gains).reshape(*depths, 1))
        factors = (
            x.broadcast(right.shape) for x in (down, constant("across", inverse(balanced.sizes)))
        )
        w, a, b = (Element(F32, n) for n in range(3))
        formula = Formula(
            Expression(w, a, b, wa := top.Mul(w, a), top.Mul(wa, b)), (right, *factors)
        )
        context.write(Epilogue(formula, out := View.dense(F32, right.shape)), weight)
        return out

    packed = context.pack(weight, context.once((right, NAME), scaled), 0, shape)
    least = np.array([max(math.sqrt(balanced.ignored) + _MARGIN, _LEAST_SPREAD)])
    kept = View.dense(F32, (*rows, row_pitch(depth)))
    context.run(
        BalanceRows(left, kept, constant("gains", balanced.gains), constant("least", least)), op
    )
    numbers = np.stack([balanced.sizes, -balanced.pairs * balanced.sizes])
    columns = constant("columns", np.pad(numbers, ((0, 0), (0, -count % shape.lanes))))
    kept = replace(kept.narrow(len(rows), 0, depth), reach=TRAILING)
    context.run(PairedGemm(kept, packed, epilogue, 0, shape, columns=columns), op)

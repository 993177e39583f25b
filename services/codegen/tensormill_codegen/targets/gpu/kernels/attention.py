"""This attention never stores its scores: it takes the keys a tile at a time, and rescales.

This is FlashAttention-2's method. With shuffles, the scores and each row's state stay in registers.
"""

import math
from dataclasses import dataclass

from tensormill import tile
from tensormill.ir import sizes, top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.tensors import DType
from tensormill.tile import language
from tensormill.tile.values import Tile, lift
from tensormill_codegen.formula import Epilogue, Formula
from tensormill_codegen.memory import aligned
from tensormill_codegen.targets.gpu.matrix_units import DEPTH
from tensormill_codegen.targets.gpu.shuffles import reduce_rows
from tensormill_codegen.traced.base import Arrays, Kernel, unravel
from tensormill_codegen.traced.rows import reduce_in_shared_memory
from tensormill_codegen.views import View


class _ExpOfNegative(top.Unary, abstract=True):
    """This is a quicker `exp`, for an operand that is not above 0."""

    op, meaning = "exp_of_negative", top.Exp.meaning


_exp = language.function(_ExpOfNegative)


def head_part(size: int, factors: DType) -> int:
    """Return how much of a head a tile takes. A wider head goes in parts."""
    return min(aligned(size, DEPTH), 128) if factors in HALF_TYPES else min(size, 64)


@dataclass(frozen=True)
class Blocking:
    queries: int
    keys: int
    stages: int
    threads: int

    def __str__(self) -> str:
        return f"tile={self.queries}x{self.keys} stages={self.stages} threads={self.threads}"


@dataclass(frozen=True)
class Attention(Kernel):
    query: View
    key: View
    value: View
    masking: Formula
    epilogue: Epilogue
    guarded: bool
    factors: DType
    total: DType
    blocking: Blocking
    has_shuffles: bool

    def body(self, arrays: Arrays) -> None:
        *batches, height, width = self.epilogue.out.shape
        (depth, length), size = self.key.shape[-2:], self.blocking
        wide, deep = head_part(width, self.factors), head_part(depth, self.factors)
        reduce = reduce_rows if self.has_shuffles else reduce_in_shared_memory
        number, i, j = tile.grid(
            math.prod(batches),
            tile.ceil_div(height, size.queries),
            tile.ceil_div(width, wide),
            threads=size.threads,
        )
        batch = unravel(number, tuple(batches))
        rows = i * size.queries + tile.arange(size.queries)[:, None]
        columns = j * wide + tile.arange(wide)

        def part(view: View, outer: Tile, inner: Tile) -> Tile:
            """Load a part of the view. The threads follow the axis that is contiguous in memory."""
            x = arrays(view)[*batch, outer, inner].to(self.factors)
            return tile.shared(x.T).T if view.strides[-2] == 1 else tile.shared(x)

        turned = self.key.axes((*range(len(batches)), -1, -2))
        steps = sizes.larger(tile.ceil_div(length, size.keys), 1)
        # With one iteration, its copy is in flight together with those of the keys and values.
        query = part(self.query, rows, tile.arange(deep)) if steps != 1 else None
        peak = tile.fragment((size.queries, 1), self.total, -math.inf)
        mass = tile.fragment((size.queries, 1), self.total)
        total = tile.fragment((size.queries, wide), self.total)
        for step in tile.loop(steps, stages=size.stages):
            keys = step * size.keys + tile.arange(size.keys)
            left = part(self.query, rows, tile.arange(deep)) if query is None else query
            right = part(turned, keys[:, None], tile.arange(deep))
            values = part(self.value, keys[:, None], columns)
            product = tile.fragment((size.queries, size.keys), self.total)
            tile.gemm(left, right.T, product)
            for more in tile.loop(tile.ceil_div(depth, deep) - 1) if depth > deep else ():
                k = (more + 1) * deep + tile.arange(deep)
                tile.gemm(part(self.query, rows, k), part(turned, keys[:, None], k).T, product)
            masked = arrays.compute(self.masking, [*batch, rows, keys], product)
            scores = product if self.has_shuffles else tile.shared(product.shape, self.total)
            scores[...] = tile.where(keys < length, masked, -math.inf)
            highest = tile.fragment(tile.maximum(peak, reduce(scores, "max")))
            # While a row has seen only masked keys, there is nothing to subtract.
            shift = tile.where(highest == -math.inf, 0, highest)
            scale = tile.fragment(_exp(peak - shift))
            scores[...] = _exp(scores - shift)
            mass[...] = mass * scale + reduce(scores, "add")
            peak[...] = highest
            if self.guarded:  # a row with NaN then has it in its mass alone
                scores[...] = tile.where(scores == scores, scores, 0)
            total *= tile.where(scale == scale, scale, 0) if self.guarded else scale
            weights = tile.fragment(scores.to(self.factors)) if self.has_shuffles else scores
            tile.gemm(weights, values, total)
        result = total * (tile.where(mass > 0, 1 / mass, 0) if self.guarded else 1 / mass)
        if not sizes.bounds(length)[0]:
            result = tile.where(lift(length) > 0, result, 0)
        arrays.write(self.epilogue, [*batch, rows, columns], result)

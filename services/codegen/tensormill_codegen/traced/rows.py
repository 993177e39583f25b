"""This module holds kernels that go along rows: reductions, softmax and layer normalization."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tensormill import tile
from tensormill.ir.sizes import typical
from tensormill.tile import language
from tensormill.tile.values import Tile
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.memory import power_of_two
from tensormill_codegen.traced.base import THREADS, Arrays, Kernel, unravel
from tensormill_codegen.views import View

# How many threads' reads of neighbours merge into one.
_MERGED = 32
# It combines each row of a matrix, by "add" or "max", into a column.
Reducer = Callable[[Tile, str], Tile]


def reduce_in_shared_memory(x: Tile, combine: str) -> Tile:
    return language.reduce(x, combine, keepdims=True)


def _rows(x: View, kept: int) -> Tile:
    """Declare a grid over the rows, and return this block's as a column.

    The axes after `kept` make a row.
    """
    total = math.prod(x.shape[:kept])
    count, length = (max(typical(n), 1) for n in (total, math.prod(x.shape[kept:])))
    runs_along = x.strides[-1] in (1, -1)
    wanted = max(THREADS // min(power_of_two(length), _MERGED if count > 512 else THREADS), 1)
    height = min(wanted if runs_along else max(wanted, _MERGED // 4), power_of_two(count))
    block = tile.grid(tile.ceil_div(total, height), threads=THREADS)
    rows: Tile = block * height + tile.arange(height)[:, None]
    return rows


@dataclass(frozen=True)
class Reduce(Kernel):
    """This kernel reduces. `x` has the epilogue's axes, and then those that are reduced."""

    x: View
    epilogue: Epilogue
    combine: str

    def body(self, arrays: Arrays) -> None:
        shape, summed = self.epilogue.out.shape, self.x.shape[self.epilogue.out.rank :]
        at = unravel(_rows(self.x, len(shape)), shape)
        terms = arrays(self.x)[*at, *unravel(tile.arange(math.prod(summed)), summed)]
        arrays.write(self.epilogue, at, reduce_in_shared_memory(terms, self.combine))


@dataclass(frozen=True)
class RowKernel(Kernel):
    """This is an op along rows. The input and the epilogue both have an axis before the last."""

    x: View
    epilogue: Epilogue

    def result(self, x: Tile, reduce: Reducer) -> Tile:
        raise NotImplementedError

    def body(self, arrays: Arrays) -> None:
        *outer, length = self.x.shape
        at = unravel(rows := _rows(self.x, len(outer)), tuple(outer))
        result = self.result(arrays(self.x)[*at, tile.arange(length)], reduce_in_shared_memory)
        width = min(max(THREADS // rows.shape[0], 1), power_of_two(typical(length)))
        for step in tile.loop(tile.ceil_div(length, width)):
            columns = step * width + tile.arange(width)
            arrays.write(
                self.epilogue, [*at, columns], result[:, tile.minimum(columns, length - 1)]
            )


class Softmax(RowKernel):
    def result(self, x: Tile, reduce: Reducer) -> Tile:
        weights: Tile = tile.exp(x - reduce(x, "max"))
        return weights * (1 / reduce(weights, "add"))


@dataclass(frozen=True)
class LayerNorm(RowKernel):
    epsilon: float

    def result(self, x: Tile, reduce: Reducer) -> Tile:
        """Normalize the rows.

        The mean is found twice, since a float32 sum loses what a large one leaves.
        """
        length = self.x.shape[-1]
        for _ in range(2):
            x = x - reduce(x, "add") / length
        return x * tile.rsqrt(reduce(x * x, "add") / length + self.epsilon)

"""These kernels do softmax and layer norm on rows that a warp holds, reading each element once."""

import math
from dataclasses import dataclass

from tensormill import tile
from tensormill.ir import top
from tensormill.ir.sizes import is_open, typical
from tensormill.tensors import F32
from tensormill.tile.values import Tile
from tensormill_codegen import program
from tensormill_codegen.general import Kernels
from tensormill_codegen.memory import aligned, power_of_two
from tensormill_codegen.targets.gpu.shuffles import reduce_rows
from tensormill_codegen.traced.base import THREADS, Arrays, Kernel, unravel
from tensormill_codegen.traced.rows import LayerNorm, RowKernel, Softmax

# The most elements that a lane holds, and how many it would like to load at once.
_MOST_IN_A_LANE, _RUN = 64, 4
# With fewer lanes in all, a block is one warp, so that the rows spread over more units.
_FEW_LANES = 1 << 14


@dataclass(frozen=True)
class WarpRows(Kernel):
    rows: RowKernel
    warp: int

    def body(self, arrays: Arrays) -> None:
        *outer, length = self.rows.x.shape
        count, lanes = math.prod(outer), min(power_of_two(tile.ceil_div(length, _RUN)), self.warp)
        threads = self.warp if typical(count) * lanes < _FEW_LANES else THREADS
        height = threads // lanes
        block = tile.grid(tile.ceil_div(count, height), threads=threads)
        at = unravel(block * height + tile.arange(height)[:, None], tuple(outer))
        columns = tile.arange(aligned(length, lanes * _RUN))

        def reduce(x: Tile, combine: str) -> Tile:
            return reduce_rows(
                tile.where(columns < length, x, top.identity(combine, x.dtype)), combine
            )

        x = tile.fragment(arrays(self.rows.x)[*at, columns])
        arrays.write(self.rows.epilogue, [*at, columns], self.rows.result(x, reduce))


def warp_kernels(warp: int) -> Kernels:
    """Return the general kernels, with this one wherever a warp can hold a row."""

    def best(rows: RowKernel) -> program.Kernel:
        x = rows.x
        fits = x.dtype == F32 and x.strides[-1] == 1 and not is_open(length := x.shape[-1])
        return WarpRows(rows, warp) if fits and length <= _MOST_IN_A_LANE * warp else rows

    return Kernels(
        softmax=lambda *given: best(Softmax(*given)),
        layer_norm=lambda *given: best(LayerNorm(*given)),
    )

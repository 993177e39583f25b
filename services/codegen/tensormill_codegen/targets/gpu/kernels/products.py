"""These kernels do matrix products, and convolutions as products with no unfolded left factor."""

import math
from dataclasses import dataclass

from tensormill import tile
from tensormill.ir import sizes, top
from tensormill.tensors import F32, DType, Ints
from tensormill.tile import language
from tensormill.tile.values import Tile, apply
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.gpu.contiguity import WIDEST_BYTES
from tensormill_codegen.traced.base import Arrays, Kernel, spread, unravel
from tensormill_codegen.views import View

# With more, there are blocks enough even if a thread takes several.
_MANY_RESULTS = 1 << 15


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    stages: int
    # Into how many parts the depth is cut, each for a block of its own.
    splits: int
    threads: int

    def __str__(self) -> str:
        sides = f"{self.rows}x{self.columns}x{self.depth}"
        return f"tile={sides} stages={self.stages} splits={self.splits} threads={self.threads}"


def _is_aligned(view: View, *steps: int) -> bool:
    """Tell whether the view, and such steps along it, come in whole runs of the widest load."""
    spans = (size if stride == 1 else stride for size, stride in zip(view.shape, view.strides))
    every = math.gcd(*map(sizes.known_factor, (view.offset, *spans, *steps)))
    return 1 in view.strides and every * view.dtype.itemsize % WIDEST_BYTES == 0


@dataclass(frozen=True)
class Matrix:
    """A matrix has batch axes, then rows or columns, and last the depth, on any number of axes."""

    view: View
    depth_rank: int = 1

    @property
    def depth(self) -> Ints:
        return self.view.shape[self.view.rank - self.depth_rank :]

    @property
    def runs_along_the_depth(self) -> bool:
        return 1 in self.view.strides[-self.depth_rank :] or 1 not in self.view.strides

    @property
    def is_aligned(self) -> bool:
        return _is_aligned(self.view)

    def element(self, arrays: Arrays, batch: list[Tile], outer: list[Tile], k: Tile) -> Tile:
        return arrays(self.view)[*batch, *outer, *unravel(k, self.depth)]


@dataclass(frozen=True)
class Windows:
    """This is what a window sees of an image, which is groups, batch, positions and channels.

    The rows are batch and positions. The depth is the window's cells and the channels, in the
    order that they have in memory.
    """

    view: View
    window: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    fill: float
    channels_first: bool
    runs_along_the_depth = True

    @property
    def depth(self) -> Ints:
        channels = self.view.shape[-1]
        return (channels, *self.window) if self.channels_first else (*self.window, channels)

    @property
    def is_aligned(self) -> bool:
        if self.fill and any(self.before):  # a wide copy can only fill in zeros
            return False
        if not self.channels_first:
            return self.view.strides[-1] == 1 and _is_aligned(self.view)
        steps = self.window[-1], self.strides[-1], self.before[-1]
        return self.dilations[-1] == 1 and _is_aligned(self.view, *steps)

    def element(self, arrays: Arrays, batch: list[Tile], outer: list[Tile], k: Tile) -> Tile:
        cells = unravel(k, self.depth)
        channel = cells.pop(0 if self.channels_first else -1)
        settings = zip(outer[1:], cells, self.strides, self.dilations, self.before)
        places = [at * stride + cell * step - before for at, cell, stride, step, before in settings]
        x = arrays(self.view)[*batch, outer[0], *places, channel]
        for at, size in zip(places, self.view.shape[2:]) if self.fill else ():
            x = tile.where((at >= 0) & (at < size), x, self.fill)
        return x


@dataclass(frozen=True)
class Product(Kernel):
    """This kernel multiplies in tiles.

    The epilogue has the batch axes, the rows on any number of axes, and the columns.

    With splits, it has an axis for them first. The left factor has the rows on axes of its own.
    """

    left: Matrix | Windows
    left_rows: Ints
    right: Matrix
    epilogue: Epilogue
    batch_rank: int
    factors: DType
    total: DType
    tiling: Tiling

    def body(self, arrays: Arrays) -> None:
        tiling, depth = self.tiling, math.prod(self.left.depth)
        *shape, width = self.epilogue.out.shape[tiling.splits > 1 :]
        batches, heights = tuple(shape[: self.batch_rank]), tuple(shape[self.batch_rank :])
        split, number, i, j = tile.grid(
            tiling.splits,
            math.prod(batches),
            tile.ceil_div(math.prod(heights), tiling.rows),
            tile.ceil_div(width, tiling.columns),
            threads=tiling.threads,
        )
        batch, steps = unravel(number, batches), tile.ceil_div(depth, tiling.depth * tiling.splits)
        row = i * tiling.rows + tile.arange(tiling.rows)[:, None]
        columns = j * tiling.columns + tile.arange(tiling.columns)

        def staged(x: Matrix | Windows, outer: list[Tile], k: Tile) -> Tile:
            """Stage a tile of a factor.

            The threads follow the axis that is contiguous in memory.
            """
            part = x.element(arrays, batch, outer, k)
            part = tile.where(k < depth, part, 0).to(self.factors)
            return tile.shared(part) if x.runs_along_the_depth else tile.shared(part.T).T

        total = tile.fragment((tiling.rows, tiling.columns), self.total)
        for step in tile.loop(sizes.larger(steps, 1), stages=tiling.stages):
            k = (split * steps + step) * tiling.depth + tile.arange(tiling.depth)
            right = staged(self.right, [columns[:, None]], k)
            left = staged(self.left, unravel(row, self.left_rows), k)
            tile.gemm(left, right.T, total)
        out = self.epilogue.out
        if max(self.factors.itemsize, out.dtype.itemsize) < F32.itemsize and out.strides[-1] == 1:
            total = tile.shared(total)  # so that a thread's stores are 16 bytes, and not 4
        at = [*[split] * (tiling.splits > 1), *batch, *unravel(row, heights), columns]
        arrays.write(self.epilogue, at, total)


@dataclass(frozen=True)
class Direct(Kernel):
    """This kernel gives each result a thread, with axes as in `Product`.

    With no right factor, it pools.
    """

    left: Matrix | Windows
    right: Matrix | None
    epilogue: Epilogue
    batch_rank: int
    factors: DType
    total: DType
    combine: str = "add"

    def body(self, arrays: Arrays) -> None:
        out = self.epilogue.out
        positions = spread(out.size, 4 if sizes.typical(out.size) > _MANY_RESULTS else 1)
        found = unravel(positions, tuple(out.shape[axis] for axis in out.order))
        *at, column = (found[axis] for axis in top.inverse(out.order))
        batch, rows = at[: self.batch_rank], at[self.batch_rank :]
        total = tile.fragment(column.shape, self.total, top.identity(self.combine, self.total))
        depth = math.prod(self.left.depth)
        for k in tile.loop(depth, unroll=not sizes.is_open(depth) and depth <= 16):
            term = self.left.element(arrays, batch, rows, k).to(self.factors).to(self.total)
            if self.right:
                weight = self.right.element(arrays, batch, [column], k)
                term = term * weight.to(self.factors).to(self.total)
            total[...] = apply(language.COMBINERS[self.combine], total, term)
        arrays.write(self.epilogue, [*at, column], total)

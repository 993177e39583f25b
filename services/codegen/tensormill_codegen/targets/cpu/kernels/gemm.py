"""Matrix products and convolutions run as register tiles, on packed panels of the right operand.

A convolution needs no unfolding: its left operand is a view with overlapping strides.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensormill.ir import sizes
from tensormill.ir.sizes import is_open, typical
from tensormill.tensors import ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, smaller
from tensormill_codegen.targets.cpu.kernels import tiles
from tensormill_codegen.targets.cpu.kernels.base import (
    CACHE_LINE_BYTES,
    FINER,
    MANY_TASKS,
    Code,
    Kernel,
    address,
    distance,
    per_task,
    share,
)
from tensormill_codegen.targets.cpu.kernels.dots import Dot
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.strips import strips_of
from tensormill_codegen.targets.cpu.kernels.tiles import Tile, TileShape
from tensormill_codegen.views import View, merge_axes

# Multiply-adds that make a task worth handing to another thread.
_TASK_MACS = 1 << 18
# An image line of this many tiles is tiled on its own, which makes its addresses cheaper.
_TILES_IN_A_LINE = 3.5
# With more panels than this, a tile of rows is used long enough to hide its own fetching.
_FEW_PANELS = 4


def packed_like(right: View, batch_rank: int, shape: TileShape) -> View:
    """Allocate panels for `right` (batch, depth, columns).

    Their axes are batch, panels, depth and a tile's width.
    """
    *outer, columns = right.shape
    panels = ceil_div(columns, shape.width)
    return View.dense(right.dtype, (*outer[:batch_rank], panels, *outer[batch_rank:], shape.width))


def pack(right: View, packed: View, batch_rank: int) -> Iterator[Epilogue]:
    """Copy `right` into panels. The last is filled up with zeros."""
    last, width = right.rank - 1, packed.shape[-1]
    whole, rest = divmod(right.shape[last], width)
    order = (*range(batch_rank), last, *range(batch_rank, last), last + 1)
    if whole:
        source = right.split(last, whole, width).axes(order)
        yield Epilogue.copying(source, packed.narrow(batch_rank, 0, whole))
    if rest:
        tail = packed.narrow(batch_rank, whole, 1)
        source = right.narrow(last, whole * width, rest).split(last, 1, rest).axes(order)
        yield Epilogue.copying(source, tail.narrow(last + 1, 0, rest))
        zero = np.zeros((), right.dtype)
        yield Epilogue.filling(zero, tail.narrow(last + 1, rest, -right.shape[last] % width))


@dataclass(frozen=True)
class Gemm(Kernel):
    """This kernel multiplies matrices in register tiles.

    `left` has batch, row and depth axes, and the epilogue the same batch and row axes, and columns.

    `packed` has the batch axes too, and then what `pack` gives it.
    """

    left: View
    packed: View
    epilogue: Epilogue
    batch_rank: int
    shape: TileShape
    dot: Dot | None = None
    # Whether the iteration before has just read the right operand, so that prefetching only costs.
    is_warm: bool = False
    # Whether the batch is the planes of Winograd's or Strassen's method.
    has_planes: bool = False

    def emit(self, code: Code) -> None:
        Loops(self, code).emit()

    def emit_line(self, code: Code, line: Position) -> None:
        """Emit one line of an image, which is the last axis of the rows. There is no batch."""
        loops = Loops(self, code, by_lines=True)
        for strip in code.loop(loops.strips.count):
            loops.across(0, line, strip)


class Loops:
    """These are a product's loops over tiles of rows and panels of columns."""

    def __init__(self, gemm: Gemm, code: Code, by_lines: bool = False) -> None:
        self.gemm, self.code, self.cpu = gemm, code, code.cpu
        left, out = gemm.left, gemm.epilogue.out
        self.batch_axes = range(gemm.batch_rank)
        row_axes = range(gemm.batch_rank, out.rank - 1)
        self.batch = math.prod(out.shape[: gemm.batch_rank])
        self.columns, self.panels = out.shape[-1], gemm.packed.shape[gemm.batch_rank]
        (summed,) = merge_axes([left.axes(range(out.rank - 1, left.rank))])
        self.depth, self.depth_size = list(zip(summed.shape, summed.strides)), summed.size
        self.panel_size = self.depth_size * gemm.shape.width

        # The rows are lines of equal length, and no tile crosses from one line to the next.
        self.spacing = merge_axes([view.axes(row_axes) for view in (left, *gemm.epilogue.views)])
        self.rows = self.spacing[0].size
        self.line, self.even = (out.shape[-2], True) if by_lines else self._lines()
        self.strips = strips_of(self.line, gemm.shape.height)
        self.tiles = self.rows // self.line * self.strips.count

    def _lines(self) -> tuple[int, bool]:
        """Return a line's length, and whether its rows are evenly spaced.

        Lines of a fixed length are best, since their strips can then be balanced.
        """
        shape, enough = self.spacing[0].shape or (1,), _TILES_IN_A_LINE * self.gemm.shape.height
        if (known := sizes.known_factor(shape[-1])) >= enough:
            if known != shape[-1]:
                self.spacing = [
                    x.split(x.rank - 1, shape[-1] // known, known) for x in self.spacing
                ]
            return known, True
        if len(shape) == 1 or typical(shape[-1]) >= 2 * enough:
            return shape[-1], True
        fixed = math.prod(itertools.takewhile(lambda size: not is_open(size), reversed(shape)))
        return fixed if fixed >= enough else self.rows, False

    def emit(self) -> None:
        packed = self.gemm.packed
        right_bytes = typical(self.panels * self.panel_size) * packed.dtype.itemsize
        # Only panels outside prefetch the weights, which matters where each plane has its own.
        right_bytes = packed.nbytes_spanned if self.gemm.has_planes else right_bytes
        # Going down a panel's columns is slow through a result that is too large for the cache.
        part = 2 if self.gemm.epilogue.out.nbytes_spanned > self.cpu.l2_bytes else 4
        if right_bytes <= self.cpu.l2_bytes // part and typical(self.tiles - self.panels) >= 0:
            self._rows_outside()
        else:
            self._panels_outside()

    def _place(self, tile: Position) -> tuple[Position, Position]:
        """Return a tile's line, and its strip in that line."""
        count = self.strips.count
        return (0, tile) if self.line == self.rows else (tile // count, tile % count)

    def _rows_outside(self) -> None:
        """Emit loops that keep all of the right operand in cache, and write row by row."""
        code, work = self.code, self.gemm.shape.height * self.columns * self.depth_size
        size = per_task(self.batch * self.tiles, work, _TASK_MACS)
        counts, pieces = (self.batch, ceil_div(self.tiles, size)), 1
        if size == 1 and not is_open(self.columns) and not self.columns % self.gemm.shape.width:
            # With few tiles, each is cut by its panels.
            most = min(
                ceil_div(2 * MANY_TASKS, max(typical(math.prod(counts)), 1)),
                FINER * typical(work) // _TASK_MACS,
            )
            pieces = next(n for n in range(max(most, 1), 0, -1) if not self.panels % n)
        batch, block, piece = code.parallel(*counts, pieces)
        for tile in code.loop(smaller(block * size + size, self.tiles), block * size):
            self.across(batch, *self._place(tile), piece, pieces)

    def across(
        self, batch: Position, line: Position, strip: Position, piece: Position = 0, pieces: int = 1
    ) -> None:
        """Emit a tile's rows for all columns, or for one of so many equal pieces of them."""
        code, width = self.code, self.gemm.shape.width
        for rows in self._tile(batch, line, strip):
            if is_open(self.columns):
                for panel in code.loop(self.panels):
                    self._product(batch, rows, panel, width)
                continue
            for column, columns in code.chunks(self.columns // pieces, width):
                self._product(
                    batch, rows, column // width + piece * (self.panels // pieces), columns
                )

    def block_bytes(self) -> int:
        """Return how large a block of rows may be, for the panels to go past."""
        return self.cpu.l2_bytes // 2

    def _panels_outside(self) -> None:
        """Emit loops that keep a block of rows in cache while the panels stream past it."""
        code, shape, item = self.code, self.gemm.shape, self.gemm.left.dtype.itemsize
        matrix = self.gemm.left.axes(range(self.gemm.batch_rank, self.gemm.left.rank))
        left_bytes = min(matrix.nbytes_spanned, typical(self.rows * self.depth_size) * item)
        budget = self.block_bytes()
        blocks = ceil_div(left_bytes, budget)
        if is_open(self.tiles):
            tile_bytes = max(left_bytes // max(typical(self.tiles), 1), 1)
            size = ceil_div(self.tiles, ceil_div(self.tiles, max(budget // tile_bytes, 8)))
        else:
            size = max(ceil_div(self.tiles, max(blocks, 1)), min(self.tiles, 8))
        # One thread takes a block's parts one after another, so they cost it nothing.
        counts = self.batch, ceil_div(self.tiles, size), self.panels
        work = shape.height * shape.width * self.depth_size
        parts = ceil_div(typical(size), per_task(math.prod(counts) * size, work, _TASK_MACS))
        parts = max(min(parts, ceil_div(2 * MANY_TASKS, max(typical(math.prod(counts)), 1))), 1)
        batch, block, panel, part = code.parallel(*counts, parts)
        end, start = (n + block * size for n in share(size, parts, part))
        whole = self.columns // shape.width
        is_mixed = not is_open(whole) and 0 < whole < self.panels
        for full in code.branches(panel < whole if is_mixed else bool(whole)):
            for tile in code.loop(smaller(end, self.tiles), start):
                for rows in self._tile(batch, *self._place(tile)):
                    columns = shape.width if full else self.columns % shape.width
                    self._product(batch, rows, panel, columns, (tile - block * size, size))

    def _tile(
        self, batch: Position, line: Position, index: Position
    ) -> Iterator[list[list[Position]]]:
        """Yield each tile row's address in the left operand and in the epilogue's views."""
        views = (self.gemm.left, *self.gemm.epilogue.views)
        origins = [address(view, batch, self.batch_axes) for view in views]
        for first, height in self.strips.strip(self.code, index):
            columns = []
            for origin, view in zip(origins, self.spacing):
                if self.even:
                    stride = view.strides[-1] if view.rank else 0
                    start = origin + distance(view, line, range(view.rank - 1)) + first * stride
                    columns.append([start + i * stride for i in range(height)])
                else:
                    start = line * self.line + first
                    columns.append([origin + distance(view, start + i) for i in range(height)])
            yield [list(row) for row in zip(*columns)]

    def _fetch_later_rows(self, first: Position, height: int, done: Position) -> None:
        """Prefetch later rows.

        Short rows that are read side by side look like no stream to the hardware.
        """
        left = self.gemm.left
        contiguous = self.depth == [(self.depth_size, 1)] and self.spacing[0].strides[-1:] == (
            self.depth_size,
        )
        if (
            contiguous
            and typical(self.panels) <= _FEW_PANELS
            and left.nbytes_spanned > self.cpu.l2_bytes
        ):
            ahead = first + 2 * height * self.depth_size
            self.code.fetch(left, ahead + done * height, self.gemm.shape.unroll * height)

    def _fetch_next_panel(
        self, panel: Position, tile: Position, count: int, done: Position
    ) -> None:
        """Prefetch the next panel.

        Weights come from main memory, so each of `count` tiles asks for a part of the next.
        """
        if self.gemm.is_warm:
            return
        pace = ceil_div(self.gemm.shape.width, count)
        packed, unroll = self.gemm.packed, self.gemm.shape.unroll
        if not is_open(pace):
            at = panel + self.panel_size + (tile * self.depth_size + done) * pace
            self.code.fetch(packed, at, pace * unroll)
            return
        line = CACHE_LINE_BYTES // packed.dtype.itemsize
        pace = sizes.smaller(pace, line)
        at = panel + self.panel_size + (tile * self.depth_size + done) * pace
        self.code.fetch(packed, at, line)
        # Asking for a line again while it is on its way is slow.
        for _ in self.code.when(pace * unroll > line):
            self.code.fetch(packed, at + line, line * (unroll - 1))

    def _product(
        self,
        batch: Position,
        rows: list[list[Position]],
        panel: Position,
        columns: int,
        turn: tuple[Position, int] | None = None,
    ) -> None:
        """Compute one tile.

        `turn` is its number among those that use the panel, and their count.
        """
        code, gemm, column = self.code, self.gemm, panel * self.gemm.shape.width
        start = address(gemm.packed, batch, self.batch_axes) + panel * self.panel_size
        starts, targets = (
            [row[0] for row in rows],
            [Row(code, gemm.epilogue, row[1:]) for row in rows],
        )
        for slot, view in enumerate(gemm.epilogue.views):
            if view.strides[-1] == 1 and view.nbytes_spanned > self.cpu.l2_bytes:
                for target in targets:  # these arrive while the tile is computed
                    code.fetch(view, target.starts[slot] + column, columns)
        fetch = (
            partial(self._fetch_next_panel, start, *turn)
            if turn
            else partial(self._fetch_later_rows, starts[0], len(rows))
        )
        tile = self.multiply(starts, start, column, columns, fetch)
        if is_open(self.columns):
            tiles.write_first(targets, column, smaller(self.columns - column, columns), tile)
        else:
            tiles.write_tile(targets, column, columns, tile)

    def multiply(
        self,
        rows: list[Position],
        panel: Position,
        column: Position,
        columns: int,
        fetch: Callable[[Position], None],
    ) -> Tile:
        """Return a tile's sums. The rows and the panel are addresses."""
        code, gemm = self.code, self.gemm
        operands = code.memory(gemm.left), rows, self.depth, code.memory(gemm.packed), panel
        return tiles.multiply(code, *operands, gemm.shape, columns, fetch, gemm.dot)

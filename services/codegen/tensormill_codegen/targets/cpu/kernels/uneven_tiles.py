"""This module checks Winograd's method in float at run time, and repairs the tiles that fail.

The method's error follows the largest input in a tile, and reaches all of the tile's outputs. That
is harmless while every window is about as large as the tile. Any other tile is computed again
directly: one with an outlier, an infinity or NaN, or a window of zeros beside numbers. The check is
cheap, since it uses values that are in registers already, and ordinary images have few such tiles.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

from tensormill.tensors import BOOL, F32, I32, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.targets.cpu.kernels import tiles
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address, distance, unravel
from tensormill_codegen.targets.cpu.kernels.cook_toom import Scheme
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

# A tile's pixels may be this many times the size of a window's, as roots of mean squares. The
# error is then typically under 1e-4 of the window's own results.
_MOST_SPREAD = 16
# Lines of a tile that are repaired at once, which gives enough sums for any processor's registers.
_LINES = 2


@dataclass(frozen=True)
class SpreadCheck:
    """This is the part of the input's transform that marks the uneven tiles."""

    # For each channel: what its square counts for, going by the weights that read it.
    gains: View
    # For each tile: whether it must be repaired.
    marks: View
    # The last line and the last column of the padded image that are not padding.
    last: tuple[int, int]

    def witnesses(self, image: View, scheme: Scheme, y: Position, x: Position) -> list[Position]:
        """Return the offsets in a tile of a few pixels, such that every window holds one."""

        cells = [scheme.window - 1]
        while cells[-1] < (last_start := scheme.step - scheme.stride):
            start = (cells[-1] // scheme.stride + 1) * scheme.stride
            cells.append(min(start + scheme.window - 1, last_start))

        def along(last: int, tile: Position, stride: int) -> list[Position]:
            return [smaller(cell, last - tile * scheme.step) * stride for cell in cells]

        rows, columns = map(along, self.last, (y, x), image.strides[1:3])
        return [row + column for row, column in product(rows, columns)]

    def add(
        self,
        code: Code,
        sums: list[Vector],
        channel: Position,
        pixels: list[Vector],
        witnesses: list[Vector],
    ) -> None:
        """Add some channels to the sums of squares: the whole tile's, and each witness's."""
        gain = code.memory(self.gains).load(channel + self.gains.offset, pixels[0].lanes)
        # Two chains, since one would wait for each sum.
        tile = _squared(pixels[::2]) + _squared(pixels[1::2])
        for index, square in enumerate([tile, *(x * x for x in witnesses)]):
            lanes = sums[index].lanes
            sums[index] = square.widen(lanes, 0).fma(gain.widen(lanes, 0), sums[index])

    def mark(self, code: Code, sums: list[Vector], scheme: Scheme, tile: Position) -> None:
        """Mark the tile unless it is even. NaN, overflow and underflow all fail the comparison."""
        whole, *witnesses = (total.fold(Vector.__add__) for total in sums)
        is_even = whole * (1 / (_MOST_SPREAD * scheme.side) ** 2) < reduce(
            Vector.at_most, witnesses
        )
        code.memory(self.marks).store(address(self.marks, tile), ~is_even)


def _squared(xs: list[Vector]) -> Vector:
    return reduce(lambda total, x: x.fma(x, total), xs[1:], xs[0] * xs[0])


@dataclass(frozen=True)
class RepairTiles(Kernel):
    """This kernel computes each marked tile directly, and overwrites Winograd's result.

    `taps` has panels, channels, the window's two axes, and one vector.
    """

    image: View
    taps: View
    marks: View
    epilogue: Epilogue
    scheme: Scheme

    def emit(self, code: Code) -> None:
        (batch, height, width, outputs), image, m = (
            self.epilogue.out.shape,
            self.image,
            self.scheme.m,
        )
        counts = batch, ceil_div(height, m), ceil_div(width, m)
        (line,) = code.parallel(batch * counts[1])
        for tile in code.loop(line * counts[2] + counts[2], line * counts[2]):
            for _ in code.when(code.memory(self.marks).load(address(self.marks, tile))):
                n, y, x = unravel(tile, counts)
                corner = address(image, n, range(1)) + self._offset(y * m, x * m)
                origin = Row.at(code, self.epilogue, 0).moved(0, n)
                for _ in code.when(self._holds_anything(code, corner)):
                    for column, columns in code.chunks(outputs, self.taps.shape[-1]):
                        for part in code.loop(m // _LINES):
                            first = corner + self._offset(part * _LINES, 0)
                            sums = self._sums(code, first, column, columns)
                            for (i, j), (total,) in zip(product(range(_LINES), range(m)), sums):
                                row, at = y * m + part * _LINES + i, x * m + j
                                for _ in code.when(_both(row < height, at < width)):
                                    origin.moved(1, row).moved(2, at).write(column, columns, total)

    def _offset(self, y: Position, x: Position) -> Position:
        """Return where the window of a position of the result starts."""
        return (y * self.image.strides[1] + x * self.image.strides[2]) * self.scheme.stride

    def _holds_anything(self, code: Code, corner: Position) -> Vector:
        """Tell whether any input is not zero. A tile of zeros is marked, but is right already."""
        image, side, width = self.image, self.scheme.side, code.lanes(F32)
        tile = image.restrided((side, side), image.strides[1:3])
        bits = [code.constant(0, I32, width)]
        for cell in code.loop(side * side, carry=bits):
            for channel, lanes in code.chunks(image.shape[-1], width, bits):
                at = corner + distance(tile, cell) + channel * image.strides[3]
                found = code.memory(image).load(at, lanes, image.strides[3])
                bits[0] |= abs(found).bits_as(I32).widen(width, 0)
        return bits[0].fold(Vector.__or__).to(BOOL)

    def _sums(
        self, code: Code, first: Position, column: Position, columns: int
    ) -> list[list[Vector]]:
        image, taps, lanes = self.image, self.taps, self.taps.shape[-1]
        m, window = self.scheme.m, self.scheme.window
        rows = [first + self._offset(i, j) for i, j in product(range(_LINES), range(m))]
        depth = [(image.shape[-1], image.strides[3]), *((window, n) for n in image.strides[1:3])]
        panel, shape = address(taps, column // lanes, range(1)), TileShape(len(rows), 1, lanes, 4)
        left, right = code.memory(image), code.memory(taps)
        return tiles.multiply(code, left, rows, depth, right, panel, shape, columns)


def _both(a: Vector | bool, b: Vector | bool) -> Vector | bool:
    if isinstance(a, bool):
        return a and b
    return (b and a) if isinstance(b, bool) else a & b

"""These kernels do Winograd's method: its three steps apart, and two ways to merge steps.

Fusing all three saves the planes' trips through memory. Transforming the taps in registers fetches
as little as a quarter of the weights.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from tensormill.ir.sizes import is_open
from tensormill.targets.cpus import Cpu
from tensormill.tensors import ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector, combination, smaller
from tensormill_codegen.targets.cpu.kernels import tiles
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address, plane_pitch, unravel
from tensormill_codegen.targets.cpu.kernels.cook_toom import (
    Scheme,
    divided_out,
    transform,
)
from tensormill_codegen.targets.cpu.kernels.dots import Dot
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.strips import Strips
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.uneven_tiles import SpreadCheck
from tensormill_codegen.views import View

# So many tiles pay for one reading of the weights from the level 2 cache.
TILES_IN_A_TASK = 12
# So many input channels' taps stay in the level 1 cache for all the lines of planes.
_CHANNELS_IN_A_BLOCK = 32
# For the taps, their combinations and the points.
_SPARE_REGISTERS = 8


@dataclass(frozen=True)
class _Planes:
    """These are square tiles whose cells lie one on each plane."""

    memory: Memory
    pitch: int

    def cell(self, start: Position, side: int, lanes: int, i: int, j: int) -> Vector:
        return self.memory.load(start + (i * side + j) * self.pitch, lanes)

    def store(self, start: Position, tile: Iterable[list[Vector]]) -> None:
        for plane, cell in enumerate(itertools.chain.from_iterable(tile)):
            self.memory.store(start + plane * self.pitch, cell.bits_as(self.memory.dtype))

    @classmethod
    def of(cls, code: Code, view: View) -> "_Planes":
        return cls(code.memory(view), view.strides[0])


def _to_planes(
    code: Code,
    image: View,
    scheme: Scheme,
    dot: Dot | None,
    check: SpreadCheck | None,
    tile: Position,
    out: _Planes,
    start: Position,
) -> None:
    """Transform one tile of a padded image of batch, height, width and channels.

    With `dot`, the result is in that product's words.
    """
    (batch, height, width, channels), (_, down, across, channel) = image.shape, image.strides
    dtype, count = (dot.left, dot.count) if dot else (image.dtype, 1)
    step = scheme.step
    n, y, x = unravel(tile, (batch, *((size - scheme.overlap) // step for size in (height, width))))
    corner = address(image, n, range(1)) + y * (step * down) + x * (step * across)
    witnesses = check.witnesses(image, scheme, y, x) if check else []
    sums = [code.constant(0, dtype, code.lanes(dtype))] * (1 + len(witnesses)) if check else []

    def pixel(seen: list[Vector], first: Position, lanes: int, i: int, j: int) -> Vector:
        seen.append(code.memory(image).load(first + (i * down + j * across), lanes, channel))
        return seen[-1].to(dtype)

    for word, words in code.chunks(channels // count, code.lanes(dtype), sums):
        first, seen = corner + word * (count * channel), list[Vector]()
        pixels = partial(pixel, seen, first, words * count)
        out.store(start + word, transform(scheme.matrices(dtype).input, pixels, scheme.stride))
        if check:
            inner = [code.memory(image).load(first + at, words, channel) for at in witnesses]
            check.add(code, sums, word, seen, inner)
    if check:
        check.mark(code, sums, scheme, tile)


def _from_planes(
    code: Code, planes: _Planes, start: Position, scheme: Scheme, tile: Position, epilogue: Epilogue
) -> None:
    """Transform one tile back, into an epilogue of batch, height, width and channels."""
    (batch, height, width, channels), dtype = epilogue.out.shape, planes.memory.dtype
    m = scheme.m
    n, y, x = unravel(tile, (batch, ceil_div(height, m), ceil_div(width, m)))
    corner = Row.at(code, epilogue, 0).moved(0, n).moved(1, y * m).moved(2, x * m)
    for c, lanes in code.chunks(channels, code.lanes(dtype)):
        cells, here = partial(planes.cell, start + c, scheme.side, lanes), corner.moved(-1, c)
        for i, line in enumerate(transform(scheme.matrices(dtype).output, cells)):
            # The last tile of each axis may hang over the image's edge.
            for _ in code.when(_is_inside(y, i, height, m)):
                for j, pixel in enumerate(line):
                    for _ in code.when(_is_inside(x, j, width, m)):
                        result = pixel if dtype.kind == "f" else divided_out(pixel, m)
                        here.moved(1, i).moved(2, j).write(0, lanes, result)


def _is_inside(tile: Position, cell: int, size: int, m: int) -> Vector | bool:
    if is_open(size):
        return not cell or tile * m + cell < size
    return cell <= (size - 1) % m or tile < ceil_div(size, m) - 1


@dataclass(frozen=True)
class TransformWeights(Kernel):
    """This kernel transforms the weights from a plane for each tap, element by element."""

    source: View
    out: View
    scheme: Scheme

    def emit(self, code: Code) -> None:
        source, out, lanes = self.source, self.out, code.lanes(self.out.dtype)
        scheme = self.scheme
        for index in code.shared_loop(out.shape[1] // lanes, lanes * out.shape[0]):
            at = index * lanes
            taps = partial(_Planes.of(code, source).cell, at + source.offset, scheme.window, lanes)
            tile = transform(scheme.matrices(out.dtype).weights, taps, scheme.stride)
            _Planes.of(code, out).store(at + out.offset, tile)


@dataclass(frozen=True)
class TransformInput(Kernel):
    """This kernel transforms an image to planes, tiles and channels."""

    image: View
    planes: View
    scheme: Scheme
    dot: Dot | None
    check: SpreadCheck | None

    def emit(self, code: Code) -> None:
        count, total, channels = self.planes.shape
        for tile in code.shared_loop(total, 4 * count * channels):
            planes, start = _Planes.of(code, self.planes), address(self.planes, tile, range(1, 2))
            _to_planes(code, self.image, self.scheme, self.dot, self.check, tile, planes, start)


@dataclass(frozen=True)
class TransformOutput(Kernel):
    """This kernel transforms planes, tiles and channels back to an image."""

    planes: View
    epilogue: Epilogue
    scheme: Scheme

    def emit(self, code: Code) -> None:
        count, total, channels = self.planes.shape
        for tile in code.shared_loop(total, 4 * count * channels):
            planes, start = _Planes.of(code, self.planes), address(self.planes, tile, range(1, 2))
            _from_planes(code, planes, start, self.scheme, tile, self.epilogue)


@dataclass(frozen=True)
class FusedWinograd(Kernel):
    """This kernel takes a few tiles through all three steps in one task's cache.

    That suits small weights.

    `weights` has planes, panels, depth and the tile's width.
    """

    image: View
    weights: View
    epilogue: Epilogue
    scheme: Scheme
    shape: TileShape
    dot: Dot | None
    check: SpreadCheck | None

    def emit(self, code: Code) -> None:
        weights, m, shape, dtype = self.weights, self.scheme.m, self.shape, self.weights.dtype
        (count, _, depth, _), (batch, height, width, outputs) = (
            weights.shape,
            self.epilogue.out.shape,
        )
        total = batch * ceil_div(height, m) * ceil_div(width, m)
        # An open count has whole strips. Rows past its end are multiplied, and then not used.
        whole = ceil_div(total, shape.height)
        strips = (
            Strips(whole, shape.height, whole) if is_open(total) else Strips.of(total, shape.height)
        )
        size = ceil_div(TILES_IN_A_TASK, strips.height)
        (task,) = code.parallel(ceil_div(strips.count, size))
        first, last = task * size, smaller(task * size + size, strips.count)
        low, high = strips.start(first), strips.start(last)
        high = smaller(high, total) if is_open(total) else high
        pitches = (plane_pitch(size * strips.height * length, dtype) for length in (depth, outputs))
        left, result = (_Planes(code.scratch(dtype, count * pitch), pitch) for pitch in pitches)

        for tile in code.loop(high, low):
            start = (tile - low) * depth
            _to_planes(code, self.image, self.scheme, self.dot, self.check, tile, left, start)
        for plane in code.loop(count):
            for column, columns in code.chunks(outputs, shape.width):
                panel = address(weights, plane, range(1)) + column * depth
                for index in code.loop(last, first):
                    for top, rows in strips.strip(code, index):
                        source = plane * left.pitch + (top - low) * depth
                        starts = [source + i * depth for i in range(rows)]
                        operands = left.memory, starts, [(depth, 1)], code.memory(weights), panel
                        sums = tiles.multiply(code, *operands, shape, columns, dot=self.dot)
                        target = plane * result.pitch + (top - low) * outputs + column
                        for (i, row), j in itertools.product(enumerate(sums), range(len(sums[0]))):
                            part = row[j].part(0, min(shape.lanes, columns - j * shape.lanes))
                            result.memory.store(target + (i * outputs + j * shape.lanes), part)
        for tile in code.loop(high, low):
            _from_planes(code, result, (tile - low) * outputs, self.scheme, tile, self.epilogue)


def can_use_taps(cpu: Cpu, scheme: Scheme, count: int) -> bool:
    """Tell whether `ProductOfTaps` has the registers for so many tiles."""
    return scheme.is_plain and scheme.side * count + _SPARE_REGISTERS <= cpu.vector_registers


@dataclass(frozen=True)
class ProductOfTaps(Kernel):
    """This kernel multiplies by weights that stay 3 x 3 in memory.

    They are transformed in registers, a line of planes at a time. That suits few tiles, whose time
    is that of fetching the weights.

    `taps` has panels, channels, the window's two axes, and one vector.
    """

    left: View
    taps: View
    result: View
    scheme: Scheme
    # So many tiles go at once. The planes have the capacity for a multiple of that.
    tiles: int

    def emit(self, code: Code) -> None:
        (panel,) = code.parallel(self.taps.shape[0])
        kept = code.scratch(
            self.result.dtype, self.left.shape[0] * self.tiles * self.taps.shape[-1]
        )
        for group in code.loop(ceil_div(self.left.shape[1], self.tiles)):
            self._group(code, kept, panel, group * self.tiles)

    def _group(self, code: Code, kept: Memory, panel: Position, tile: Position) -> None:
        (count, _, channels), total, lanes = self.left.shape, self.tiles, self.taps.shape[-1]
        result = self.result.narrow(1, 0, total)
        for index in code.loop(count * total):
            kept.store(index * lanes, code.constant(0, kept.dtype, lanes))
        # Each row's factor is left for the end, which saves a multiplication for every tap.
        rows = self.scheme.matrices(kept.dtype).weights.tolist()
        factors = [next(filter(None, row)) for row in rows]
        rows = [[x / factor for x in row] for row, factor in zip(rows, factors)]

        for first, length in code.chunks(channels, _CHANNELS_IN_A_BLOCK):
            for line in range(len(rows)):
                places = [(line * len(rows) * total + n) * lanes for n in range(len(rows) * total)]
                sums = [kept.load(at, lanes) for at in places]
                for channel in code.loop(first + length, first, sums):
                    self._step(
                        code,
                        rows,
                        line,
                        panel * channels + channel,
                        channel + tile * self.left.strides[1],
                        sums,
                    )
                for at, plane_sum in zip(places, sums):
                    kept.store(at, plane_sum)
        for plane, (down, across) in enumerate(itertools.product(factors, factors)):
            for row in code.loop(plane * total + total, plane * total):
                out = address(result, row, range(2)) + panel * lanes + tile * result.strides[1]
                code.memory(self.result).store(out, kept.load(row * lanes, lanes) * (down * across))

    def _step(
        self,
        code: Code,
        rows: list[list[float]],
        line: int,
        window: Position,
        channel: Position,
        sums: list[Vector],
    ) -> None:
        taps, lanes, total = self.taps, self.taps.shape[-1], self.tiles
        left, count = self.left.narrow(1, 0, total), self.scheme.window
        start, side = address(taps, window, range(2)), len(rows)
        # Each line asks for a share of this window's fellow in a later block.
        begin, end = (n * count**2 // side * lanes for n in (line, line + 1))
        code.fetch(taps, start + (2 * _CHANNELS_IN_A_BLOCK * taps.strides[1] + begin), end - begin)
        tap = partial(_Planes(code.memory(taps), lanes).cell, start, count, lanes)
        mixed = [
            combination(zip(rows[line], (tap(i, j) for i in range(count)))) for j in range(count)
        ]
        for j, (a, b, c) in enumerate(rows):
            # A pair of opposite points shares its first two terms.
            weight = combination(zip((a, c, b), (mixed[0], mixed[2], mixed[1])))
            for tile in range(total):
                at = channel + address(left, (line * side + j) * total + tile, range(2))
                value = code.memory(left).load(at, lanes, stride=0)
                sums[j * total + tile] = value.fma(weight, sums[j * total + tile])

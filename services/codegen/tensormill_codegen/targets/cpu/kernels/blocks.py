"""These kernels read weights that stay packed in blocks of 4 or 8 bits.

The rows of a matrix go side by side in panels. For each block, a panel has 32-bit words that hold
four neighbouring weights, or for 4 bits, those in their bytes' low halves and the next four in the
high halves. One layout serves one row, many rows and look-ups.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensormill.ir import top
from tensormill.ir.dtypes import BF16
from tensormill.ir.sizes import indicator
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, I8, I16, I32, U8, Ints, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.targets.cpu.kernels import tiles
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address, lanes_of
from tensormill_codegen.targets.cpu.kernels.dots import PAIRS, best_dot
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.strips import strips_of
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

_X86 = {128: "ssse3.{}.128", 256: "avx2.{}", 512: "avx512.{}.512"}
# How far ahead the weights are asked for where memory sets the pace, in words.
_AHEAD = 1024
_FEW_ROWS = 2


def tile_shape(cpu: Cpu) -> TileShape:
    """Return the tile, whose sums take two registers each: a block's and the total."""
    height = 3 if cpu.vector_registers < 32 else 6 if cpu.has_dot else 4
    return TileShape(height, 2, lanes_of(cpu, F32), 4)


def offset_of(cpu: Cpu, grid: Ints) -> int:
    """Return what is added to each value, since x86 multiplies unsigned bytes by signed ones."""
    if not cpu.x86_level:
        return 0
    return max(-min(grid), 1) if grid else 128 * cpu.has_dot


def _x86(name: str, like: Vector, *operands: Vector) -> Vector:
    bits = 8 * like.lanes * like.dtype.itemsize
    return like.kb.intrinsic("x86." + _X86[bits].format(name), like, *operands)


def _look_up(code: Code, table: list[int], positions: Vector) -> Vector:
    """Replace each byte with the table's at that position."""
    if code.cpu.x86_level or code.cpu.machine == "aarch64":
        entries = [code.constant(n, U8).scalar() for n in table] * (positions.lanes // 16)
        held = code.from_scalars(entries, U8)
        if code.cpu.x86_level:
            return _x86("pshuf.b", positions, held, positions)
        return code.intrinsic("aarch64.neon.tbl1.v16i8", positions, held, positions)
    choices = [positions.like(n) for n in table]
    for bit in 1, 2, 4, 8:
        is_clear = (positions & bit).equals(0)
        choices = [*map(is_clear.select, choices[::2], choices[1::2])]
    return choices[0]


def _in_order(x: Vector) -> Vector:
    """Keep LLVM from reordering a sum's terms, which takes more registers than AVX2 has."""
    if x.lanes * x.dtype.itemsize > 32:
        return x
    return replace(x, value=x.kb.assembly("", "=x,0", x.value, is_fixed=True))


@dataclass
class _Sum:
    """This adds to each lane the products of its four weights with four signed bytes."""

    cpu: Cpu
    packed: "Packed"
    total: Vector
    # On x86 with no dot product: 16-bit sums of pairs, and how many of those they hold.
    pairs: Vector | None = None
    count: int = 0

    def add(self, weights: Vector, x: Vector) -> None:
        cpu, packed = self.cpu, self.packed
        if cpu.has_dot:
            self.total = best_dot(cpu)(cpu, weights, x, self.total)
            return
        if not cpu.x86_level:
            for shift in 0, 8, 16, 24:
                self.total = self.total + ((weights << shift) >> 24) * ((x << shift) >> 24)
            return
        weights, x = weights.bits_as(I8), x.bits_as(I8)
        if not packed.offset:  # the signs move to `x`, so that no sum of two products saturates
            has_sign = x.lanes <= 32
            x = _x86("psign.b", x, x, weights) if has_sign else (weights < 0).select(-x, x)
            weights = abs(weights)
        name = "pmaddubs.w" if x.lanes > 32 else "pmadd.ub.sw"
        pairs = _x86(name, self.total.bits_as(I16), weights, x)
        self.pairs = pairs if self.pairs is None else _in_order(self.pairs + pairs)
        self.count += 1
        largest = max(packed.grid) + packed.offset if packed.grid else 128
        if (self.count + 1) * 2 * 127 * largest >= 1 << 15:
            self.widened()

    def widened(self) -> Vector:
        if (pairs := self.pairs) is not None:
            words = pairs.bits_as(I32), pairs.like(1).bits_as(I32)
            self.total = _in_order(PAIRS(self.cpu, *words, self.total))
        self.pairs, self.count = None, 0
        return self.total


@dataclass(frozen=True)
class Packed:
    """This is a matrix in panels. Each view has panels and blocks, and ends in a panel's rows."""

    words: View
    scales: View
    zeros: View | None
    grid: Ints
    offset: int

    @property
    def width(self) -> int:
        return self.scales.shape[-1]

    def start(self, panel: Position, block: Position) -> Position:
        """Return the position of a block's scales."""
        return (panel * self.scales.shape[1] + block) * self.width

    def values(self, code: Code, words: Vector) -> list[Vector]:
        """Return the words of byte-sized values that stored words stand for."""
        if not self.grid:
            return [words]
        table = [(n + self.offset) % 256 for n in self.grid]
        halves = (x & 0x0F0F0F0F for x in (words, words >> 4))
        if table == [*range(16)]:
            return [*halves]
        return [_look_up(code, table, x.bits_as(U8)).bits_as(I32) for x in halves]

    def steps(self, code: Code, start: Position, lanes: int) -> Iterator[list[Vector]]:
        """Yield each four of a block's values, as the vectors of a panel."""
        count, memory = self.words.shape[2], code.memory(self.words)
        for step in range(count):
            first = start * count + step * self.width
            loaded = (memory.load(first + at, lanes) for at in range(0, self.width, lanes))
            yield from map(list, zip(*(self.values(code, x) for x in loaded)))

    def scale(self, code: Code, at: Position, lanes: int) -> Vector:
        stored = code.memory(self.scales).load(at, lanes)
        return (stored.to(I32) << 16).bits_as(F32) if self.scales.dtype == BF16 else stored

    def zero(self, code: Code, at: Position, lanes: int) -> Vector:
        """Return the zero points, as they are beside values that have the offset."""
        if self.zeros is None:
            return code.constant(self.offset, I32, lanes)
        return code.memory(self.zeros).load(at, lanes).to(I32) + self.offset


@dataclass(frozen=True)
class BlockSums(Kernel):
    """This kernel sums each block of int8 values, times a factor."""

    x: View
    out: View
    factor: int

    def emit(self, code: Code) -> None:
        for index in code.shared_loop(self.out.size, 8):
            values = code.memory(self.x).load(address(self.x, index, range(2)), top.BLOCK)
            total = values.to(I16).fold(Vector.__add__).to(I32) * self.factor
            code.memory(self.out).store(address(self.out, index), total.to(self.out.dtype))


def _panel_columns(code: Code, panel: Position, columns: int, width: int) -> Iterator[int]:
    whole, rest = divmod(columns, width)
    for is_whole in code.branches(panel < whole if whole and rest else bool(whole)):
        yield width if is_whole else rest


def _write(
    code: Code,
    epilogue: Epilogue,
    first: Position,
    column: Position,
    columns: int,
    tile: list[list[Vector]],
) -> None:
    rows = [Row.at(code, epilogue, first + i) for i in range(len(tile))]
    count = ceil_div(columns, tile[0][0].lanes)
    tiles.write_tile(rows, column, columns, [row[:count] for row in tile])


@dataclass(frozen=True)
class IntBlockGemm(Kernel):
    """This kernel multiplies rows of int8 blocks by packed weights.

    `x` has rows, blocks and words. The views after it have rows and blocks: the blocks' scales,
    what takes the weights' offset out of their sums, and for zero points, their plain sums.
    """

    x: View
    steps: View
    starts: View | None
    sums: View | None
    packed: Packed
    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        shape, (rows, blocks, _) = tile_shape(code.cpu), self.x.shape
        strips, columns = strips_of(rows, shape.height), self.epilogue.out.shape[-1]
        # So many strips stay in the level 2 cache while the panels stream past.
        size = max(code.cpu.l2_bytes // 2 // (shape.height * blocks * top.BLOCK), 4)
        group, panel = code.parallel(ceil_div(strips.count, size), self.packed.words.shape[0])
        for index in code.loop(smaller(group * size + size, strips.count), group * size):
            for first, height in strips.strip(code, index):
                totals = [code.constant(0, F32, shape.lanes)] * (height * shape.vectors)
                for block in code.loop(blocks, carry=totals):
                    self._block(code, panel, block, first, height, totals)
                tile = [totals[n : n + shape.vectors] for n in range(0, len(totals), shape.vectors)]
                for count in _panel_columns(code, panel, columns, shape.width):
                    _write(code, self.epilogue, first, panel * shape.width, count, tile)

    def _block(
        self,
        code: Code,
        panel: Position,
        block: Position,
        first: Position,
        height: int,
        totals: list[Vector],
    ) -> None:
        packed, lanes, vectors = self.packed, totals[0].lanes, len(totals) // height
        start, count = packed.start(panel, block), packed.words.shape[2]
        if height <= _FEW_ROWS:
            code.fetch(packed.words, start * count + _AHEAD, count * packed.width)
            code.fetch(packed.scales, start + _AHEAD // count, packed.width)

        def each(view: View, row: int, word: int = 0) -> Vector:
            at = view.offset + (first + row) * view.strides[0] + block * view.strides[1] + word
            return code.memory(view).load(at, lanes, stride=0)

        zero = code.constant(0, I32, lanes)
        starts = (each(self.starts, i) if self.starts else zero for i in range(height))
        sums = [[_Sum(code.cpu, packed, x) for _ in range(vectors)] for x in starts]
        for word, weights in enumerate(packed.steps(code, start, lanes)):
            for i, row in enumerate(sums):
                x = each(self.x, i, word)
                for vector, own in zip(weights, row):
                    own.add(vector, x)
        for j in range(vectors):
            scale = packed.scale(code, start + j * lanes, lanes)
            for i, row in enumerate(sums):
                exact = row[j].widened().to(F32)
                if self.sums:
                    zeros = packed.zero(code, start + j * lanes, lanes) - packed.offset
                    exact = zeros.to(F32).fma(each(self.sums, i), exact)
                totals[i * vectors + j] = exact.fma(
                    scale * each(self.steps, i), totals[i * vectors + j]
                )


def _byte(words: Vector, number: int, is_unsigned: bool) -> Vector:
    return (words >> 8 * number) & 255 if is_unsigned else (words << 24 - 8 * number) >> 24


@dataclass(frozen=True)
class BlockGemm(Kernel):
    """This kernel multiplies float rows by packed weights, which it unpacks panel by panel."""

    x: View
    packed: Packed
    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        (panel,) = code.parallel(self.packed.words.shape[0])
        is_many = indicator(math.prod(self.x.shape[:-1]) > 1)
        for _ in code.loop(1 - is_many):
            self._one_row(code, panel)
        for _ in code.loop(is_many):
            self._many_rows(code, panel)

    def _one_row(self, code: Code, panel: Position) -> None:
        """Use each weight as it is unpacked, and scale a block's sum once."""
        x, lanes = self.x, code.lanes(F32)
        packed = replace(self.packed, offset=0) if self.packed.grid else self.packed
        places, zero = range(0, packed.width, lanes), code.constant(0, F32, lanes)
        totals = [zero] * len(places)
        for block in code.loop(x.shape[-1] // top.BLOCK, carry=totals):
            start, count = packed.start(panel, block), packed.words.shape[2]
            code.fetch(packed.words, start * count + _AHEAD, count * packed.width)
            zeros = [packed.zero(code, start + at, lanes) for at in places]
            sums = [[zero, zero] for _ in places]
            for word, vectors in enumerate(packed.steps(code, start, lanes)):
                for number in range(4):
                    at = x.offset + (block * top.BLOCK + 4 * word + number) * x.strides[-1]
                    factor = code.memory(x).load(at, lanes, stride=0)
                    for words, own, less in zip(vectors, sums, zeros):
                        value = _byte(words, number, bool(packed.offset)) - less
                        own[number % 2] = value.to(F32).fma(factor, own[number % 2])
            totals[:] = (
                (even + odd).fma(packed.scale(code, start + at, lanes), total)
                for (even, odd), at, total in zip(sums, places, totals)
            )
        for count in _panel_columns(code, panel, self.epilogue.out.shape[-1], packed.width):
            _write(code, self.epilogue, 0, panel * packed.width, count, [totals])

    def _many_rows(self, code: Code, panel: Position) -> None:
        packed, x, own = self.packed, self.x, tile_shape(code.cpu)
        rows, depth, lanes = math.prod(x.shape[:-1]), x.shape[-1], own.lanes
        height = min((code.cpu.vector_registers - 4) // own.vectors, 8)
        shape = TileShape(height, own.vectors, lanes, own.unroll)
        weights, places = code.scratch(F32, depth * shape.width), range(0, shape.width, lanes)
        for block in code.loop(depth // top.BLOCK):
            start, count = packed.start(panel, block), packed.words.shape[2]
            code.fetch(packed.words, start * count + _AHEAD, count * packed.width)
            scales = [packed.scale(code, start + at, lanes) for at in places]
            zeros = [packed.zero(code, start + at, lanes) for at in places]
            for word, vectors in enumerate(packed.steps(code, start, lanes)):
                for number in range(4):
                    line = (block * top.BLOCK + 4 * word + number) * shape.width
                    for at, words, scale, zero in zip(places, vectors, scales, zeros):
                        value = _byte(words, number, bool(packed.offset)) - zero
                        weights.store(line + at, value.to(F32) * scale)
        strips, summed = strips_of(rows, shape.height), [(depth, x.strides[-1])]
        for index in code.loop(strips.count):
            for first, height in strips.strip(code, index):
                starts = [address(x, first + i, range(x.rank - 1)) for i in range(height)]
                tile = tiles.multiply(
                    code, code.memory(x), starts, summed, weights, 0, shape, shape.width
                )
                for count in _panel_columns(code, panel, self.epilogue.out.shape[-1], shape.width):
                    _write(code, self.epilogue, first, panel * shape.width, count, tile)


@dataclass(frozen=True)
class BlockLookup(Kernel):
    """This kernel unpacks the rows at some indices, which are known to be in range."""

    indices: View
    packed: Packed
    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        packed, depth = self.packed, self.epilogue.out.shape[-1]
        count, kind = packed.words.shape[2], U8 if packed.offset else I8
        for number in code.shared_loop(self.indices.size, 4 * depth):
            index = code.memory(self.indices).load(address(self.indices, number)).to_index()
            row, column = Row.at(code, self.epilogue, number), index % packed.width
            for block in code.loop(depth // top.BLOCK):
                start = packed.start(index // packed.width, block)
                scale, zero = (
                    packed.scale(code, start + column, 1),
                    packed.zero(code, start + column, 1),
                )
                for step in range(0, count, 4):
                    first = start * count + step * packed.width + column
                    parts = packed.values(
                        code, code.memory(packed.words).load(first, 4, packed.width)
                    )
                    if packed.grid:
                        parts = [
                            parts[0].shuffle(parts[1], (n, n + 4, n + 1, n + 5)) for n in (0, 2)
                        ]
                    for n, words in enumerate(parts):
                        values = (words.bits_as(kind).to(I32) - zero).to(F32) * scale
                        row.write(block * top.BLOCK + 4 * step + 16 * n, 16, values)

"""Attention runs a few query rows at a time, so that the scores never leave the cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensormill.ir import sizes
from tensormill.ir.sizes import is_open
from tensormill.tensors import ceil_div
from tensormill_codegen.formula import Epilogue, Formula
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.targets.cpu.kernels import rows, tiles
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import ENOUGH_TASKS, Code, Kernel, address, share
from tensormill_codegen.targets.cpu.kernels.epilogues import Row, compute
from tensormill_codegen.targets.cpu.kernels.strips import strips_of
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.views import View

# Each task packs its head's keys and values, which this many strips of queries pay for.
_STRIPS_IN_A_TASK = 48


@dataclass(frozen=True)
class Attention(Kernel):
    """This kernel computes attention.

    All views have the same batch axes. `masking` turns a product into the softmax's operand.
    """

    query: View
    key: View
    value: View
    masking: Formula
    epilogue: Epilogue
    guarded: bool

    def emit(self, code: Code) -> None:
        *batch_shape, queries, _ = self.query.shape
        dtype, (keys, features) = self.query.dtype, self.value.shape[-2:]
        columns = math.gcd(features, 64 if is_open(keys) else 64 * ceil_div(keys, 64))
        shape = TileShape.ranked(code.cpu, dtype, queries, columns)[0]
        strips = strips_of(queries, shape.height)
        heads = math.prod(batch_shape)
        for_threads = sizes.smaller(ceil_div(ENOUGH_TASKS, sizes.larger(heads, 1)), strips.count)
        blocks = sizes.larger(ceil_div(strips.count, _STRIPS_IN_A_TASK), for_threads)
        batch, block = code.parallel(heads, blocks)
        packed = [_pack(code, view, batch, shape) for view in (self.key, self.value)]
        # A spare vector keeps rows of a power-of-two length out of each other's cache sets.
        pitch = ceil_div(keys, shape.width) * shape.width + shape.lanes
        scores = code.scratch(dtype, shape.height * pitch)
        inverses = code.scratch(dtype, shape.height)

        for index in code.loop(*share(strips.count, blocks, block)):
            for first, height in strips.strip(code, index):
                self._score(code, batch, first, height, packed[0], shape, scores, pitch)
                for row in code.loop(height):
                    inverses.store(row, self._weigh(code, scores, row * pitch))
                targets = [
                    Row.at(code, self.epilogue, batch * queries).moved(-2, first + i)
                    for i in range(height)
                ]
                starts = [i * pitch for i in range(height)]
                for column, columns in code.chunks(features, shape.width):
                    tile = tiles.multiply(
                        code, scores, starts, [(keys, 1)], packed[1], column * keys, shape, columns
                    )
                    tile = [[x * inverses.load(i) for x in row] for i, row in enumerate(tile)]
                    tiles.write_tile(targets, column, columns, tile)

    def _score(
        self,
        code: Code,
        batch: Position,
        first: Position,
        height: int,
        packed: Memory,
        shape: TileShape,
        scores: Memory,
        pitch: int,
    ) -> None:
        query, (depth, keys) = self.query, self.key.shape[-2:]
        origins = [
            _matrix(view, batch) + first * view.strides[-2] for view in (query, *self.masking.views)
        ]
        starts = [origins[0] + i * query.strides[-2] for i in range(height)]
        summed = [(depth, query.strides[-1])]
        for column, columns, count in _columns(code, keys, shape):
            panel = _in_panels(column, depth, shape) if count else column * depth
            tile = tiles.multiply(
                code, code.memory(query), starts, summed, packed, panel, shape, columns
            )
            for i, row in enumerate(tile):
                for j, product in enumerate(row):
                    at, lanes = (
                        column + j * shape.lanes,
                        min(shape.lanes, columns - j * shape.lanes),
                    )
                    where = [
                        origin + i * view.strides[-2] + at * view.strides[-1]
                        for origin, view in zip(origins[1:], self.masking.views)
                    ]
                    score = compute(self.masking, code, where, lanes, product.part(0, lanes), count)
                    if count:
                        score = code.first_lanes(count, lanes).select(score, -math.inf)
                    scores.store(at + i * pitch, score.widen(shape.lanes, -math.inf))

    def _weigh(self, code: Code, scores: Memory, start: Position) -> Vector:
        """Turn a row of scores into the softmax's numerators, and give the factor they lack."""
        lanes = code.lanes(scores.dtype)
        length = ceil_div(self.key.shape[-1], lanes) * lanes
        total = rows.exponentiate(
            code, lambda at, n: scores.load(start + at, n), length, scores, start
        )
        if is_open(length):  # with no keys, the result is 0
            total = total.at_least(1)
        if not self.guarded:
            return total.like(1) / total
        for _ in code.when(total.is_nan()):
            for column in code.loop(length // lanes):
                scores.store(start + column * lanes, code.constant(0, scores.dtype, lanes))
        return total.is_nan().select(total.like(1), total.like(1) / total)


def _columns(
    code: Code, length: int, shape: TileShape
) -> Iterator[tuple[Position, int, Position | None]]:
    """Yield the panels' starts and widths. An open rest goes in vectors, with how many are left."""
    whole = length - length % shape.width if is_open(length) else length
    for column, columns in code.chunks(whole, shape.width):
        yield column, columns, None
    for vector in code.loop(ceil_div(length - whole, shape.lanes)):
        column = vector * shape.lanes + whole
        yield column, shape.lanes, length - column


def _in_panels(column: Position, depth: int, shape: TileShape) -> Position:
    return column // shape.width * (shape.width * depth) + column % shape.width


def _matrix(view: View, batch: Position) -> Position:
    return address(view, batch, range(view.rank - 2))


def _pack(code: Code, view: View, batch: Position, shape: TileShape) -> Memory:
    """Pack one matrix of the view as panels, in scratch memory."""
    (depth, length), (down, across) = view.shape[-2:], view.strides[-2:]
    packed = code.scratch(view.dtype, ceil_div(length, shape.width) * shape.width * depth)
    origin = _matrix(view, batch)
    for column, columns, count in _columns(code, length, shape):
        panel = _in_panels(column, depth, shape) if count else column * depth
        for k in code.loop(depth):
            for j in range(0, columns, shape.lanes):
                at, lanes = origin + k * down + (column + j) * across, min(shape.lanes, columns - j)
                memory = code.memory(view)
                part = (
                    memory.load_first(at, lanes, across, count)
                    if count
                    else memory.load(at, lanes, across)
                )
                packed.store(panel + k * shape.width + j, part.widen(shape.lanes, 0))
    return packed

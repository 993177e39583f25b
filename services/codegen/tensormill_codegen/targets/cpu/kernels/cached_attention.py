"""Attention of a query or two reads a cache in place, since packing it would cost more."""

import math
from dataclasses import dataclass

from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, ceil_div
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.attention import Attention
from tensormill_codegen.targets.cpu.kernels.base import Code, address, lanes_of
from tensormill_codegen.targets.cpu.kernels.epilogues import Row, compute
from tensormill_codegen.views import View

MOST_QUERIES = 2
_LARGEST_GROUP = 8
# How many keys ahead their rows are asked for.
_AHEAD = 16
# A longer sum is made of blocks of this length, since one running total would drift.
_BLOCK = 4096


def _lane_sums(vectors: list[Vector]) -> Vector:
    """Return a vector of each vector's sum. There are as many of them as lanes."""
    lanes = len(vectors)
    while len(vectors) > 1:
        vectors = [
            x.shuffle(y, range(0, 2 * lanes, 2)) + x.shuffle(y, range(1, 2 * lanes, 2))
            for x, y in zip(vectors[::2], vectors[1::2])
        ]
    return vectors[0]


@dataclass(frozen=True)
class CachedAttention(Attention):
    """This kernel takes one query at a time, with all the heads that share its keys and values."""

    def suits(self, cpu: Cpu) -> bool:
        lanes, (query, key, value) = lanes_of(cpu, F32), (self.query, self.key, self.value)
        is_in_rows = query.strides[-1] == key.strides[-2] == value.strides[-1] == 1
        return (
            query.dtype == F32
            and is_in_rows
            and not key.shape[-2] % lanes
            and not value.shape[-1] % lanes
        )

    @property
    def _group(self) -> int:
        if self.query.rank < 3 or self.key.strides[-3] or self.value.strides[-3]:
            return 1
        return next((n for n in range(2, _LARGEST_GROUP + 1) if n == self.query.shape[-3]), 1)

    def emit(self, code: Code) -> None:
        *batch_shape, queries, _ = self.query.shape
        lanes, group, keys = code.lanes(F32), self._group, self.key.shape[-1]
        batch, query = code.parallel(math.prod(batch_shape) // group, queries)
        pitch = ceil_div(keys, lanes) * lanes
        scores, inverses = code.scratch(F32, group * pitch), code.scratch(F32, group)

        def origin(view: View, head: Position = 0) -> Position:
            start = address(view, batch * group, range(view.rank - 2))
            return start + head * view.strides[-3] if group > 1 else start

        for vector in code.loop(pitch // lanes):
            column = vector * lanes
            rows = [
                origin(self.key) + smaller(column + j, keys - 1) * self.key.strides[-1]
                for j in range(lanes)
            ]
            for row in rows:
                code.fetch(self.key, row + _AHEAD * self.key.strides[-1], self.key.shape[-2])
            for head in code.loop(group):
                start, *where = (
                    origin(view, head) + query * view.strides[-2]
                    for view in (self.query, *self.masking.views)
                )
                where = [at + column * x.strides[-1] for at, x in zip(where, self.masking.views)]
                products = _lane_sums([self._products(code, start, row) for row in rows])
                score = compute(self.masking, code, where, lanes, products, keys - column)
                score = code.first_lanes(keys - column, lanes).select(score, -math.inf)
                scores.store(head * pitch + column, score)
        for head in code.loop(group):
            inverses.store(head, self._weigh(code, scores, head * pitch))
        width = max((code.cpu.vector_registers - 8) // group, 1) * lanes
        for column, count in code.chunks(self.value.shape[-1], width):
            sums = iter(self._mixed(code, scores, pitch, origin(self.value) + column, count))
            for head in range(group):
                out = Row.at(code, self.epilogue, (batch * group + head) * queries + query)
                for at in range(0, count, lanes):
                    out.write(column + at, lanes, next(sums) * inverses.load(head))

    def _products(self, code: Code, query: Position, key: Position) -> Vector:
        lanes = code.lanes(F32)
        total = code.constant(0, F32, lanes)
        for at in range(0, self.key.shape[-2], lanes):
            x, y = (
                code.memory(v).load(n + at, lanes)
                for v, n in ((self.query, query), (self.key, key))
            )
            total = x.fma(y, total)
        return total

    def _mixed(
        self, code: Code, scores: Memory, pitch: int, start: Position, count: int
    ) -> list[Vector]:
        """Return so many columns of the weighted sum of the values, head by head."""
        lanes, keys, stride = code.lanes(F32), self.key.shape[-1], self.value.strides[-2]
        zeros = [code.constant(0, F32, lanes)] * (self._group * count // lanes)
        totals = list(zeros)
        for block in code.loop(ceil_div(keys, _BLOCK), carry=totals):
            sums = list(zeros)
            for key in code.loop(smaller(block * _BLOCK + _BLOCK, keys), block * _BLOCK, sums):
                row = start + key * stride
                code.fetch(self.value, row + _AHEAD * stride, count)
                values = [
                    code.memory(self.value).load(row + n, lanes) for n in range(0, count, lanes)
                ]
                weights = [scores.load(key + head * pitch, lanes, 0) for head in range(self._group)]
                pairs = ((weight, value) for weight in weights for value in values)
                sums[:] = [x.fma(y, total) for (x, y), total in zip(pairs, sums)]
            totals[:] = map(Vector.__add__, totals, sums)
        return totals

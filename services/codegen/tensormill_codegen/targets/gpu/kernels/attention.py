"""Attention that never stores its scores: it takes the keys a tile at a time, and rescales."""

import math
from dataclasses import dataclass

from tensormill import tile
from tensormill.tensors import DType
from tensormill.tile.values import Tile
from tensormill_codegen.formula import Epilogue, Formula
from tensormill_codegen.traced.base import Arrays, Kernel, unravel
from tensormill_codegen.views import View

# A head that is wider than this goes in parts.
WIDEST = 64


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

    def body(self, arrays: Arrays) -> None:
        *batches, height, width = self.epilogue.out.shape
        (depth, length), size = self.key.shape[-2:], self.blocking
        wide, deep = min(width, WIDEST), min(depth, WIDEST)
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
            return tile.shared(arrays(view)[*batch, outer, inner].to(self.factors))

        turned = self.key.axes((*range(len(batches)), -1, -2))
        query = part(self.query, rows, tile.arange(deep))
        peak = tile.shared((size.queries, 1), self.total, -math.inf)
        mass = tile.shared((size.queries, 1), self.total)
        total = tile.fragment((size.queries, wide), self.total)
        for step in tile.loop(tile.ceil_div(length, size.keys), stages=size.stages):
            keys = step * size.keys + tile.arange(size.keys)
            values = part(self.value, keys[:, None], columns)
            product = tile.fragment((size.queries, size.keys), self.total)
            tile.gemm(query, part(turned, keys[:, None], tile.arange(deep)).T, product)
            for more in tile.loop(tile.ceil_div(depth, deep) - 1) if depth > deep else ():
                k = (more + 1) * deep + tile.arange(deep)
                tile.gemm(part(self.query, rows, k), part(turned, keys[:, None], k).T, product)
            masked = arrays.compute(self.masking, [*batch, rows, keys], product)
            scores = tile.shared(tile.where(keys < length, masked, -math.inf))
            highest = tile.shared(tile.maximum(peak, tile.max(scores, keepdims=True)))
            # While a row has seen only masked keys, there is nothing to subtract.
            shift = tile.where(highest == -math.inf, 0, highest)
            scale = tile.shared(tile.exp(peak - shift))
            scores[...] = tile.exp(scores - shift)
            mass[...] = mass * scale + tile.sum(scores, keepdims=True)
            peak[...] = highest
            total *= scale
            tile.gemm(scores.to(self.factors), values, total)
        result = tile.where(mass > 0, total / mass, 0) if self.guarded else total / mass
        arrays.write(self.epilogue, [*batch, rows, columns], result)

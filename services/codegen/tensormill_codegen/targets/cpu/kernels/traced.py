"""This module emits a user's tile program.

A block is a task, and a statement's last axis runs along the vectors.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tensormill.ir import top
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import I32, ceil_div
from tensormill.tile import indices
from tensormill.tile.program import (
    SHARED,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counts,
)
from tensormill_codegen.expressions import Counters, Expressions
from tensormill_codegen.initializing import initialized
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.targets.cpu.kernels import tiles
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, unravel
from tensormill_codegen.views import View

# Each thread has this much for a block's buffers.
_MAX_LOCAL_BYTES = 4 << 20


@dataclass(frozen=True)
class Traced(Kernel):
    program: Program
    views: tuple[View, ...]

    @classmethod
    def of(cls, program: Program, views: tuple[View, ...]) -> "Traced":
        total = 0
        for buffer in program.locals:
            if (total := total + buffer.size * buffer.dtype.itemsize) > _MAX_LOCAL_BYTES:
                raise KernelError(
                    f"{buffer.where}: with this buffer a block needs {total} bytes, and a CPU"
                    f" gives it {_MAX_LOCAL_BYTES}",
                    "use smaller tiles",
                )
        return cls(program, views)

    def emit(self, code: Code) -> None:
        program, block = initialized(self.program), _Block(code)
        for buffer, view in zip((*program.inputs, *program.outputs), self.views):
            block.places[buffer] = code.memory(view), view
        numbers = code.parallel(*counts(program.grid))
        block.run(program.body, dict(zip(program.grid, map(block.number, numbers))))


class _Block:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.places: dict[Buffer, tuple[Memory, View]] = {}
        # Of the statement at hand.
        self._expressions = Expressions(code, self._load)
        self._along = Counter(1)

    def number(self, position: Position) -> Vector:
        return self.code.to_vector(position).to(I32)

    def run(self, body: Iterable[Statement], counters: Counters) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                count = statement.counter.count
                for position in range(count) if statement.unrolled else self.code.loop(count):
                    self.run(statement.body, {**counters, statement.counter: self.number(position)})
            elif isinstance(statement, Gemm):
                self._gemm(statement, counters)
            else:
                self._store(statement, counters)

    def _place(self, buffer: Buffer) -> tuple[Memory, View]:
        if buffer not in self.places:
            memory = self.code.scratch(self.code.held(buffer.dtype), buffer.size)
            self.places[buffer] = memory, View.dense(buffer.dtype, buffer.shape)
        return self.places[buffer]

    def _points(self, domain: tuple[Counter, ...], lanes: int) -> Iterator[dict[Counter, Vector]]:
        code, (*outer, last) = self.code, domain or (Counter(1),)
        self._along = last
        for row in code.loop(math.prod(counts(outer))):
            known = dict(zip(outer, map(self.number, unravel(row, counts(outer)))))
            for start, width in code.chunks(last.count, lanes):
                self._expressions = Expressions(code, self._load)
                steps = code.from_scalars(
                    [code.constant(n, I32).scalar() for n in range(width)], I32
                )
                yield known | {last: steps + self.number(start)}

    def _store(self, store: Store, counters: Counters) -> None:
        lanes = min(self.code.lanes(x.dtype) for x in post_order([store.target, store.value]))
        for point in self._points(store.domain, lanes):
            known = {**counters, **point}
            memory, at, mask, is_dense = self._locate(store.target, known)
            value = self._expressions(store.value, known)
            width = max(at.lanes, value.lanes, mask.lanes if mask else 1)
            at, value = at.broadcast(width), value.broadcast(width)
            if is_dense and mask:
                memory.store_where(at.to_index(), value, mask.broadcast(width))
            elif is_dense:
                memory.store(at.to_index(), value)
            for lane in range(0 if is_dense else width):
                for _ in self.code.when(mask.broadcast(width).part(lane, 1) if mask else True):
                    memory.store(at.to_index(lane), value.part(lane, 1))

    def _load(self, load: Load, counters: Counters) -> Vector:
        memory, at, mask, is_dense = self._locate(load, counters)
        if is_dense and mask:
            return memory.load_where(at.to_index(), mask.broadcast(at.lanes))
        if is_dense:
            return memory.load(at.to_index(), at.lanes)
        if mask:
            mask = mask.broadcast(max(mask.lanes, at.lanes))
            at = mask.select(at.broadcast(mask.lanes), self._place(load.buffer)[1].offset)
        found = memory.collect([at.to_index(lane) for lane in range(at.lanes)])
        return mask.select(found, 0) if mask else found

    def _locate(self, load: Load, counters: Counters) -> tuple[Memory, Vector, Vector | None, bool]:
        """Locate a load's lanes.

        Return their memory and addresses, a mask unless all are inside, and whether they are
        neighbours.
        """
        memory, view = self._place(load.buffer)
        address, inside = (
            indices.dot(load.indices, view.strides, view.offset),
            indices.is_inside(load),
        )
        mask = None if indices.only_value(inside) else self._expressions(inside, counters)
        at = self._expressions(address, counters)
        return memory, at, mask, at.lanes > 1 and indices.slope(address, self._along) == 1

    def _gemm(self, gemm: Gemm, counters: Counters) -> None:
        """Emit a product on the usual register tiles.

        The factors are packed in the accumulator's type.
        """
        code, dtype, (row, column), depth = self.code, gemm.target.dtype, gemm.domain, gemm.depth
        rows, columns = counts(gemm.domain)
        shape = tiles.TileShape.ranked(code.cpu, dtype, rows, columns)[0]
        panel, lane = Counter(ceil_div(columns, shape.width)), Counter(shape.width)
        place = indices.simplified(indices.dot([panel, lane], [shape.width, 1]))
        place = place if indices.is_within(place, columns) else top.minimum(place, columns - 1)

        def packed(domain: tuple[Counter, ...], value: Value) -> Memory:
            target = Load(Buffer(SHARED, dtype, counts(domain)), domain)
            self._store(Store(domain, target, top.cast(value, dtype)), counters)
            return self._place(target.buffer)[0]

        left = packed((row, depth), gemm.left)
        right = packed((panel, depth, lane), indices.substituted(gemm.right, {column: place}))
        total = self._place(gemm.target.buffer)[0]
        for start, width in code.chunks(columns, shape.width):
            for first, height in code.chunks(rows, shape.height):
                starts = [(first + i) * depth.count for i in range(height)]
                sums = tiles.multiply(
                    code, left, starts, [(depth.count, 1)], right, start * depth.count, shape, width
                )
                for i, vectors in enumerate(sums):
                    for offset, vector in zip(range(0, width, shape.lanes), vectors):
                        at, lanes = (
                            (first + i) * columns + start + offset,
                            min(shape.lanes, width - offset),
                        )
                        total.store(at, total.load(at, lanes) + vector.part(0, lanes))

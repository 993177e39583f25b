"""This module holds kernels in which each element depends on those before it."""

from dataclasses import dataclass

from tensormill.ir import top
from tensormill.ir.sizes import bounds
from tensormill.tensors import F32, I64
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.numerics import arithmetic
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.rows import Reader, reader, shared_rows
from tensormill_codegen.views import View


@dataclass(frozen=True)
class Scan(Kernel):
    x: View
    epilogue: Epilogue
    combine: str

    def emit(self, code: Code) -> None:
        x, length = self.x, self.x.shape[-1]
        for index, read in shared_rows(code, x, work=8):
            row = Row.at(code, self.epilogue, index)
            total = [code.constant(top.identity(self.combine, x.dtype), x.dtype)]
            for column in code.loop(length, carry=total):
                total[0] = arithmetic.OPS[self.combine](total[0], read(column, 1))
                row.write(column, 1, total[0])


@dataclass(frozen=True)
class TopK(Kernel):
    """This kernel keeps the positions of the best so far in a heap, with the worst on top."""

    x: View
    epilogue: Epilogue
    largest: bool

    def emit(self, code: Code) -> None:
        x, length, k = self.x, self.x.shape[-1], self.epilogue.out.shape[-1]
        places = code.scratch(I64, k)
        for index, read in shared_rows(code, x, work=8):
            heap, row = (
                _Heap(code, places, read, self.largest, bounds(k)[1]),
                Row.at(code, self.epilogue, index),
            )
            for place in code.loop(k):
                places.store(place, code.to_vector(place))
            for step in code.loop(k // 2):
                heap.sift_down(places.load(k // 2 - 1 - step), k // 2 - 1 - step, k)
            for column in code.loop(length, k):
                for _ in code.when(heap.beats(read(column, 1), heap.value(places.load(0)))):
                    heap.sift_down(code.to_vector(column), 0, k)
            for step in code.loop(k - 1):
                row.write(k - 1 - step, 1, places.load(0))
                heap.sift_down(places.load(k - 1 - step), 0, k - 1 - step)
            row.write(0, 1, places.load(0))


@dataclass(frozen=True)
class _Heap:
    code: Code
    places: Memory
    read: Reader
    largest: bool
    capacity: int

    def value(self, place: Vector) -> Vector:
        return self.read(place.to_index(), 1)

    def beats(self, a: Vector, b: Vector) -> Vector:
        low, high = (b, a) if self.largest else (a, b)
        return (low < high) | (high.is_nan() & ~low.is_nan())

    def _is_worse(self, place: Vector, other: Vector) -> Vector:
        a, b = self.value(place), self.value(other)
        return self.beats(b, a) | (~self.beats(a, b) & (other < place))

    def sift_down(self, place: Vector, start: Position, size: Position) -> None:
        """Put `place` at slot `start`, and let it sink below every worse one."""
        code, places = self.code, self.places
        slot, last = [code.to_vector(start)], code.to_vector(size) - 1
        for _ in code.loop(self.capacity.bit_length() - 1, carry=slot):
            children = [(slot[0] * 2 + side).at_most(last) for side in (1, 2)]
            left, right = (places.load(child.to_index()) for child in children)
            rightwards = self._is_worse(right, left)
            worst = rightwards.select(right, left)
            moves = (slot[0] * 2 < last) & self._is_worse(worst, place)
            places.store(slot[0].to_index(), moves.select(worst, place))
            slot[0] = moves.select(rightwards.select(children[1], children[0]), slot[0])
        places.store(slot[0].to_index(), place)


@dataclass(frozen=True)
class Scatter(Kernel):
    """This kernel updates `out` in place, as one task, so that repeated indices apply in order."""

    indices: View
    updates: View
    out: View
    combine: str

    def emit(self, code: Code) -> None:
        out, (count, length) = self.out, self.updates.shape
        for index in code.loop(count):
            given = code.memory(self.indices).load(address(self.indices, index))
            start = address(out, arithmetic.wrap_index(given, out.shape[0]).to_index(), range(1))
            update = reader(code, self.updates, address(self.updates, index, range(1)))
            for column, lanes in code.chunks(length, code.lanes(out.dtype)):
                value = update(column, lanes)
                if self.combine != "replace":
                    value = arithmetic.OPS[self.combine](
                        reader(code, out, start)(column, lanes), value
                    )
                code.memory(out).store(start + column * out.strides[1], value, out.strides[1])


@dataclass(frozen=True)
class Suppress(Kernel):
    """This kernel does non-maximum suppression.

    Each iteration drops some of the boxes that are left, and finds the best of the rest.
    """

    boxes: View
    scores: View
    overlap: View
    out: View

    def emit(self, code: Code) -> None:
        (_, classes, count), out = self.scores.shape, self.out
        left, limit = code.scratch(I64, count), code.memory(self.overlap).load(self.overlap.offset)
        for row, score_of in shared_rows(code, self.scores, work=8):
            corners = address(self.boxes, row // classes, range(1))

            def box(index: Vector, start: Position = corners) -> list[Vector]:
                read = reader(code, self.boxes, start + index.to_index() * self.boxes.strides[1])
                return [read(side, 1) for side in range(4)]

            def offer(
                state: list[Vector], index: Vector, stays: Vector, read: Reader = score_of
            ) -> None:
                """Keep a box if it stays, and track the best.

                `state` is how many are left, the best of them, and its score.
                """
                (kept, best, peak), score = state, read(index.to_index(), 1)
                left.store(kept.to_index(), index)
                wins = stays & (kept.equals(0) | (score > peak))
                state[:] = kept + stays.to(I64), wins.select(index, best), wins.select(score, peak)

            none = [code.constant(0, I64), code.constant(-1, I64), code.constant(0, F32)]
            state = list(none)
            for index in code.loop(count, carry=state):
                offer(state, code.to_vector(index), ~score_of(index, 1).is_nan())
            for place in code.loop(out.shape[-1], carry=state):
                (kept, best, _), following = state, list(none)
                code.memory(out).store(address(out, row, range(2)) + place * out.strides[2], best)
                chosen = box(best.at_least(0))
                for slot in code.loop(kept.to_index(), carry=following):
                    other = left.load(slot)
                    offer(
                        following,
                        other,
                        ~other.equals(best) & ~_overlaps(box(other), chosen, limit),
                    )
                state[:] = following


def _overlaps(a: list[Vector], b: list[Vector], limit: Vector) -> Vector:
    height, width = (
        arithmetic.minimum(a[axis + 2], b[axis + 2]) - arithmetic.maximum(a[axis], b[axis])
        for axis in range(2)
    )
    first, second = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (first + second - shared) > limit)

"""These kernels go along the last axis: reductions, softmax and layer normalization."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensormill.ir import sizes, top
from tensormill.ir.sizes import is_open
from tensormill.tensors import F32, F64, DType, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector, smaller
from tensormill_codegen.numerics import arithmetic, functions
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address, distance
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.views import View

# Gives some lanes of a row, from a column on.
Reader = Callable[[Position, int], Vector]
# Up to this length a float32 sum in several lanes loses under 1e-6. Longer ones use float64.
_SHORT_SUM = 4096
_PARTIALS = 4


def reader(code: Code, view: View, start: Position) -> Reader:
    stride = view.strides[-1]
    return lambda column, lanes: code.memory(view).load(start + column * stride, lanes, stride)


def shared_rows(code: Code, x: View, work: int) -> Iterator[tuple[Position, Reader]]:
    """Yield each row's number and reader, dealt out as tasks. `work` is the cost of one element."""
    length = x.shape[-1]
    for index in code.shared_loop(math.prod(x.shape[:-1]), work * length):
        yield index, reader(code, x, address(x, index, range(x.rank - 1)))


def fold_row(code: Code, read: Reader, length: int, dtype: DType, combine: str) -> Vector:
    """Combine a row into a scalar. `peak` is a quicker `max` that passes over NaN."""
    op = Vector.at_least if combine == "peak" else arithmetic.OPS[combine]
    start = top.identity("max" if combine == "peak" else combine, dtype)
    most, wide = sizes.bounds(length)[1], top.accumulator(combine, dtype)
    lanes = min(code.lanes(dtype), most)
    unit = lanes if length % lanes == 0 else 1

    def fold(begin: Position, count: Position, held: DType) -> Vector:
        partials = [code.constant(start, held, lanes)] * min(_PARTIALS, ceil_div(most, lanes))
        for column, size in code.chunks(count, lanes * len(partials), partials, unit):
            # As one wide vector, the steps of a function such as `exp` are interleaved.
            terms = read(begin + column, size)
            for index, first in enumerate(range(0, size, lanes)):
                part = terms.part(first, min(lanes, size - first)).widen(lanes, start)
                partials[index] = op(partials[index], part.to(held))
        while len(partials) > 1:
            partials.append(op(partials.pop(0), partials.pop(0)))
        return partials[0].fold(op)

    if most <= _SHORT_SUM or wide == dtype or not is_open(length):
        return fold(0, length, wide if most > _SHORT_SUM else dtype).to(dtype)
    total = [code.constant(start, wide)]
    for block in code.loop(ceil_div(length, _SHORT_SUM), carry=total):
        begin = block * _SHORT_SUM
        total[0] = op(total[0], fold(begin, smaller(length - begin, _SHORT_SUM), dtype).to(wide))
    return total[0].to(dtype)


def exponentiate(code: Code, read: Reader, length: int, out: Memory, start: Position) -> Vector:
    """Store the numerators of a row's softmax, and give their sum."""
    peak = fold_row(code, read, length, out.dtype, "peak")

    def numerator(column: Position, lanes: int) -> Vector:
        shifted = read(column, lanes) - peak
        quick = out.dtype == F32
        result = functions.exp_of_negative(shifted) if quick else arithmetic.call("exp", shifted)
        out.store(start + column, result)
        return result

    return fold_row(code, numerator, length, out.dtype, "add")


@dataclass(frozen=True)
class Softmax(Kernel):
    x: View
    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        x, length = self.x, self.x.shape[-1]
        numerators = code.scratch(x.dtype, length)
        for index, read in shared_rows(code, x, work=8):
            total = exponentiate(code, read, length, numerators, 0)
            row, inverse = Row.at(code, self.epilogue, index), total.like(1) / total
            for column, lanes in code.chunks(length, code.lanes(x.dtype)):
                row.write(column, lanes, numerators.load(column, lanes) * inverse)


@dataclass(frozen=True)
class LayerNorm(Kernel):
    x: View
    epilogue: Epilogue
    epsilon: float

    def emit(self, code: Code) -> None:
        for index, read in shared_rows(code, self.x, work=4):
            self._row(code, read, index)

    def _row(self, code: Code, read: Reader, index: Position) -> None:
        dtype, length = self.x.dtype, self.x.shape[-1]

        def average(term: Reader) -> Vector:
            return fold_row(code, term, length, dtype, "add") / length

        # Summing distances from the first element keeps a large mean from costing precision.
        first = read(0, 1)
        mean = average(lambda column, lanes: read(column, lanes) - first) + first
        variance = average(lambda column, lanes: (d := read(column, lanes) - mean) * d)
        spread = (variance.to(F64) + self.epsilon).apply("math.sqrt")
        row, inverse = Row.at(code, self.epilogue, index), (spread.like(1) / spread).to(dtype)
        for column, lanes in code.chunks(length, code.lanes(dtype)):
            row.write(column, lanes, (read(column, lanes) - mean) * inverse)


@dataclass(frozen=True)
class Reduce(Kernel):
    """This kernel reduces. `x` has the epilogue's axes, and then those to combine."""

    x: View
    epilogue: Epilogue
    combine: str

    def emit(self, code: Code) -> None:
        x, kept = self.x, self.epilogue.out.rank
        if 0 < x.pace(kept - 1) < x.pace(-1):
            self._results_in_lanes(code)
        else:
            self._terms_in_lanes(code)

    def _start(self, code: Code, lanes: int) -> Vector:
        dtype = self.x.dtype
        wide = top.accumulator(self.combine, dtype)
        return code.constant(top.identity(self.combine, dtype), wide, lanes)

    def _terms_in_lanes(self, code: Code) -> None:
        x, out = self.x, self.epilogue.out
        lines = range(out.rank, x.rank - 1)
        for index in code.shared_loop(out.size, math.prod(x.shape[out.rank :])):
            total = [self._start(code, 1)]
            for line in code.loop(math.prod(x.shape[out.rank : -1]), carry=total):
                read = reader(
                    code, x, address(x, index, range(out.rank)) + distance(x, line, lines)
                )
                part = fold_row(code, read, x.shape[-1], x.dtype, self.combine)
                total[0] = arithmetic.OPS[self.combine](total[0], part.to(total[0].dtype))
            row = Row.at(code, self.epilogue, index // out.shape[-1])
            row.write(index % out.shape[-1], 1, total[0].to(x.dtype))

    def _results_in_lanes(self, code: Code) -> None:
        x, out = self.x, self.epilogue.out
        length, terms, stride = (
            out.shape[-1],
            math.prod(x.shape[out.rank :]),
            x.strides[out.rank - 1],
        )
        size = min(2 * code.lanes(x.dtype), sizes.bounds(length)[1])
        pieces = ceil_div(length, size)
        for unit in code.shared_loop(math.prod(out.shape[:-1]) * pieces, terms * size):
            index, piece = unit // pieces, unit % pieces
            for first, lanes in code.piece(length, size, piece, size):
                column = piece * size + first
                start = address(x, index, range(out.rank - 1)) + column * stride
                total = [self._start(code, lanes)]
                for term in code.loop(terms, carry=total):
                    at = start + distance(x, term, range(out.rank, x.rank))
                    value = code.memory(x).load(at, lanes, stride).to(total[0].dtype)
                    total[0] = arithmetic.OPS[self.combine](total[0], value)
                Row.at(code, self.epilogue, index).write(column, lanes, total[0].to(x.dtype))

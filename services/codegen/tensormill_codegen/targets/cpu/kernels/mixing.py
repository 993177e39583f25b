"""This module adds and subtracts equal blocks, as Strassen's method needs around its products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensormill.tensors import F32, I32, Ints
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address
from tensormill_codegen.targets.cpu.kernels.cook_toom import combination
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.rows import reader
from tensormill_codegen.views import View

_EXPONENT, _SMALLEST_NORMAL = 0x7F800000, 2.0**-126


@dataclass(frozen=True)
class Mix(Kernel):
    """This kernel gives each epilogue the sources, times its own row of factors.

    All have one shape.

    In float, two rows are brought to one size before they are mixed, so that neither drowns the
    other. The sources are then each row's two halves, and `measured` gets what each line was
    divided by: a power of two, or NaN if it is not finite. Such a line counts as zeros. `restored`
    has those numbers again, to multiply each pair of epilogues by.
    """

    sources: tuple[View, ...]
    epilogues: tuple[Epilogue, ...]
    factors: tuple[Ints, ...]
    measured: tuple[View, ...] = ()
    restored: tuple[View, ...] = ()

    def emit(self, code: Code) -> None:
        *outer, length = (first := self.sources[0]).shape
        work = length * (len(self.sources) + len(self.epilogues))
        axes, width = range(len(outer)), code.cpu.vector_bits // 8 // first.dtype.itemsize
        for line in code.shared_loop(math.prod(outer), work):
            readers = [reader(code, x, address(x, line, axes)) for x in self.sources]
            rows = [Row.at(code, epilogue, line) for epilogue in self.epilogues]
            sizes = _sizes(code, readers, length) if self.measured else []
            for view, size in zip(self.measured, sizes[::2]):
                code.memory(view).store(address(view, line, axes), size)
            inverses = [size.like(1) / size.at_least(_SMALLEST_NORMAL) for size in sizes]
            gains = [code.memory(view).load(address(view, line, axes)) for view in self.restored]
            for column, lanes in code.chunks(length, width):
                blocks = [read(column, lanes) for read in readers]
                for index, (size, inverse) in enumerate(zip(sizes, inverses)):
                    blocks[index] = (size > 0).broadcast(lanes).select(blocks[index] * inverse, 0)
                for index, (row, factors) in enumerate(zip(rows, self.factors)):
                    total = combination(zip(factors, blocks))
                    row.write(column, lanes, total * gains[index // 2] if gains else total)


def _sizes(
    code: Code, readers: Sequence[Callable[[Position, int], Vector]], length: int
) -> list[Vector]:
    """Return for each source its row's sum of magnitudes, rounded down to a power of two."""
    width = code.lanes(F32)
    sums = [code.constant(0, F32, width)] * len(readers)
    for column, lanes in code.chunks(length, width, sums):
        sums[:] = [x + abs(read(column, lanes)).widen(width, 0) for x, read in zip(sums, readers)]
    sizes = []
    for left, right in zip(sums[::2], sums[1::2]):
        total = (left + right).fold(Vector.__add__)
        power = (total.bits_as(I32) & _EXPONENT).bits_as(F32)
        sizes += [(total < math.inf).select(power, math.nan)] * 2
    return sizes

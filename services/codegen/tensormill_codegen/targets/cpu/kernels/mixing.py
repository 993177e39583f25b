"""Sums and differences of equal blocks, as Strassen's method needs around its products."""

import math
from dataclasses import dataclass

from tensormill.kernel.values import Vector
from tensormill.tensors import Ints
from tensormill_codegen.formula import Sink
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address
from tensormill_codegen.targets.cpu.kernels.cook_toom import combination
from tensormill_codegen.targets.cpu.kernels.rows import reader
from tensormill_codegen.targets.cpu.kernels.sinks import Row
from tensormill_codegen.views import View


@dataclass(frozen=True)
class Mix(Kernel):
    """Each sink gets the sources, times its own row of factors. All have one shape.

    With `nans`, what is not finite counts as zero. Each of those views then gets, for each line,
    NaN if its two sources held such a thing, and otherwise zero.
    """

    sources: tuple[View, ...]
    sinks: tuple[Sink, ...]
    factors: tuple[Ints, ...]
    nans: tuple[View, ...] = ()

    def emit(self, code: Code) -> None:
        *outer, length = (first := self.sources[0]).shape
        work = length * (len(self.sources) + len(self.sinks))
        axes, width = range(len(outer)), code.cpu.vector_bits // 8 // first.dtype.itemsize
        for line in code.shared_loop(math.prod(outer), work):
            readers = [reader(code, x, address(x, line, axes)) for x in self.sources]
            rows = [Row.at(code, sink, line) for sink in self.sinks]
            seen = [code.constant(0, view.dtype, width) for view in self.nans]
            for column, lanes in code.chunks(length, width, seen):
                blocks = [read(column, lanes) for read in readers]
                for index in range(len(seen)):
                    pair = blocks[2 * index : 2 * index + 2]
                    nan = (pair[0] + pair[1]) * 0
                    seen[index] += nan.widen(width, 0)
                    blocks[2 * index : 2 * index + 2] = (nan.equals(0).select(x, 0) for x in pair)
                for row, factors in zip(rows, self.factors):
                    row.write(column, lanes, combination(zip(factors, blocks)))
            for view, nan in zip(self.nans, seen):
                code.memory(view).store(address(view, line, axes), nan.fold(Vector.__add__))

"""Sums and differences of equal blocks, as Strassen's method needs around its products."""

import math
from dataclasses import dataclass

from tensormill.tensors import Ints
from tensormill_codegen.formula import Sink
from tensormill_codegen.targets.cpu.kernels.base import Code, Kernel, address
from tensormill_codegen.targets.cpu.kernels.cook_toom import combination
from tensormill_codegen.targets.cpu.kernels.sinks import Row
from tensormill_codegen.views import View


@dataclass(frozen=True)
class Mix(Kernel):
    """Each sink gets the sources, times its own row of factors. All have one shape."""

    sources: tuple[View, ...]
    sinks: tuple[Sink, ...]
    factors: tuple[Ints, ...]

    def emit(self, code: Code) -> None:
        *outer, length = (first := self.sources[0]).shape
        work = length * (len(self.sources) + len(self.sinks))
        for line in code.shared_loop(math.prod(outer), work):
            starts = [address(x, line, range(len(outer))) for x in self.sources]
            rows = [Row.at(code, sink, line) for sink in self.sinks]
            for column, lanes in code.chunks(
                length, code.cpu.vector_bits // 8 // first.dtype.itemsize
            ):
                blocks = [
                    code.memory(x).load(start + column * x.strides[-1], lanes, x.strides[-1])
                    for x, start in zip(self.sources, starts)
                ]
                for row, factors in zip(rows, self.factors):
                    row.write(column, lanes, combination(zip(factors, blocks)))

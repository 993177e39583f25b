"""This module holds the general kernel: a formula over any strided views.

It also does copies, fills and gathers.
"""

import math
from dataclasses import dataclass
from functools import partial

from tensormill.ir import sizes
from tensormill.ir.sizes import typical
from tensormill.tensors import ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import smaller
from tensormill_codegen.targets.cpu.kernels.base import TASK_WORK, Code, Kernel, address, unravel
from tensormill_codegen.targets.cpu.kernels.epilogues import Row, compute
from tensormill_codegen.views import View

_BAND = 16
_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Map(Kernel):
    epilogue: Epilogue
    # A view runs along the second-last axis, so bands of rows go together and share its lines.
    transposing: bool = False

    @classmethod
    def of(cls, epilogue: Epilogue) -> Kernel:
        """Visit the elements in the order that they have in the result's memory."""
        epilogue = epilogue.merged()
        last = epilogue.out.rank - 1
        for view in epilogue.views:
            if view.pace(last) > 1 and 1 in view.strides:
                across = view.strides.index(1)
                order = (*(axis for axis in range(last) if axis != across), across, last)
                epilogue = epilogue.map(partial(View.axes, chosen=order))
                return (
                    Interleave(epilogue) if Interleave.suits(epilogue.out) else cls(epilogue, True)
                )
        return cls(epilogue)

    def emit(self, code: Code) -> None:
        epilogue, steps = self.epilogue, self.epilogue.formula.expression.steps
        length, lanes = epilogue.out.shape[-1], min(code.lanes(x.dtype) for x in steps)
        height = epilogue.out.shape[-2] if self.transposing else 1
        band = min(sizes.bounds(height)[1], _BAND)
        piece = min(sizes.bounds(length)[1], TASK_WORK // band)
        counts = (
            math.prod(epilogue.out.shape[: -1 - self.transposing]),
            ceil_div(height, band),
            ceil_div(length, piece),
        )
        work = band * min(piece, typical(length)) * len(steps)
        for unit in code.shared_loop(math.prod(counts), work):
            outer, line, index = unravel(unit, counts)
            first = Row.at(code, epilogue, outer * height + line * band).moved(-1, index * piece)
            rows = smaller(band, height - line * band)
            for column, width in code.piece(length, piece, index, lanes):
                for row in code.loop(rows):
                    (first.moved(-2, row) if self.transposing else first).write(column, width)


@dataclass(frozen=True)
class Interleave(Kernel):
    """This kernel turns a few planes into pixels. It computes along each plane, in full vectors."""

    epilogue: Epilogue

    @staticmethod
    def suits(out: View) -> bool:
        is_few = not sizes.is_open(channels := out.shape[-1]) and channels <= _FEW_CHANNELS
        return is_few and out.strides[-2:] == (channels, 1)

    def emit(self, code: Code) -> None:
        *outer, pixels, channels = (out := self.epilogue.out).shape
        order = (*range(len(outer)), out.rank - 1, out.rank - 2)
        planar = self.epilogue.map(partial(View.axes, chosen=order))
        steps = planar.formula.expression.steps
        piece, lanes = (
            min(sizes.bounds(pixels)[1], TASK_WORK // _BAND),
            min(code.lanes(x.dtype) for x in steps),
        )
        counts = math.prod(outer), ceil_div(pixels, piece)
        for unit in code.shared_loop(
            math.prod(counts), channels * min(piece, typical(pixels)) * len(steps)
        ):
            line, index = unravel(unit, counts)
            first = Row.at(code, planar, line * channels).moved(-1, index * piece)
            for pixel, width in code.piece(pixels, piece, index, lanes):
                here = first.moved(-1, pixel)
                planes = [
                    compute(planar.formula, code, here.moved(-2, n).starts, width)
                    for n in range(channels)
                ]
                # A shuffle takes two vectors of one length.
                padded = (planes * _FEW_CHANNELS)[:_FEW_CHANNELS]
                low, high = (a.shuffle(b, range(2 * width)) for a, b in (padded[:2], padded[2:]))
                picks = [n * width + lane for lane in range(width) for n in range(channels)]
                code.memory(out).store(here.starts[-1], low.shuffle(high, picks))


@dataclass(frozen=True)
class Arange(Kernel):
    start: int
    out: View

    def emit(self, code: Code) -> None:
        for index in code.loop(self.out.size):
            code.memory(self.out).store(
                address(self.out, index), code.to_vector(index + self.start)
            )

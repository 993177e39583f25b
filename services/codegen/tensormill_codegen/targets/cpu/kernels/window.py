"""Depthwise convolution and pooling slide a window on each channel, with channels in the lanes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tensormill.ir import top
from tensormill.ir.sizes import is_open, typical
from tensormill.tensors import DType, ceil_div
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.kernel.values import Position, Vector
from tensormill_codegen.numerics import arithmetic
from tensormill_codegen.targets.cpu.kernels.base import (
    MANY_TASKS,
    Code,
    Kernel,
    address,
    distance,
    per_task,
)
from tensormill_codegen.targets.cpu.kernels.epilogues import Row
from tensormill_codegen.targets.cpu.kernels.strips import strips_of
from tensormill_codegen.views import View

_MAX_UNROLLED_TAPS = 9
Lines = Callable[[Position], Position]


@dataclass(frozen=True)
class Window(Kernel):
    """This kernel slides a window over each channel.

    The epilogue has position axes and then channels. `x` has those, and then the window's axes.

    `weights`, if any, has the window's axes and then channels. Sums are in its type, whatever
    type `x` has, and the epilogue gets them as `total`.
    """

    x: View
    weights: View | None
    epilogue: Epilogue
    combine: str
    total: DType

    def emit(self, code: Code) -> None:
        *outer, _, channels = self.epilogue.out.shape
        lines, lanes = math.prod(outer), code.lanes(self.x.dtype)
        work = math.prod(self.x.shape[len(outer) :]) // 2
        # A small image has too few lines for many threads, so each is cut by its channels.
        vectors = ceil_div(typical(channels), lanes)
        size = per_task(lines * vectors, typical(work) // max(vectors, 1)) * lanes
        if is_open(channels) or size >= channels or typical(lines) >= MANY_TASKS:
            for line in code.shared_loop(lines, work):
                self.emit_line(code, line)
            return
        size = max(size, channels * typical(lines) // (2 * MANY_TASKS) // lanes * lanes)
        line, piece = code.parallel(lines, ceil_div(channels, size))
        self.emit_line(code, line, piece=(size, piece))

    def emit_line(
        self,
        code: Code,
        line: Position,
        window_line: Lines | None = None,
        piece: tuple[int, Position] | None = None,
    ) -> None:
        """Emit one line of the result.

        `window_line` gives the offsets of the window's lines, if `x` does not. `piece` is a count
        of channels, and which piece of that many to take.
        """
        x, epilogue = self.x, self.epilogue
        *outer, length, channels = epilogue.out.shape
        window_line = window_line or partial(distance, x, axes=range(len(outer) + 2, x.rank - 1))
        size, number = piece or (channels, 0)
        strips = strips_of(length, code.cpu.vector_registers // 2)
        first_row = Row.at(code, epilogue, line * length)
        origin = address(x, line, range(len(outer)))
        for index in code.loop(strips.count):
            for first, count in strips.strip(code, index):
                row, start = first_row.moved(-2, first), origin + first * x.strides[len(outer)]
                for at, lanes in code.piece(channels, size, number, code.lanes(x.dtype)):
                    channel = at + number * size
                    here = row.moved(-1, channel)
                    self._fetch_next_strip(code, start, row, count, channel, lanes)
                    results = self._strip(code, start, window_line, count, channel, lanes)
                    for pixel, result in enumerate(results):
                        here.moved(-2, pixel).write(0, lanes, result.to(self.total))

    def _fetch_next_strip(
        self, code: Code, start: Position, row: Row, count: int, channel: Position, lanes: int
    ) -> None:
        """Prefetch the next strip.

        A strip is visited channel by channel, an order that hardware does not fetch ahead.
        """
        x, out, rank = self.x, self.epilogue.out, self.epilogue.out.rank
        last_line = start + distance(x, math.prod(x.shape[rank:-1]) - 1, range(rank, x.rank - 1))
        streams = [(x, last_line), (out, row.starts[-1])]
        if (
            x.rank > rank + 1 and typical(x.strides[rank - 3]) > typical(x.strides[-2]) > 0
        ):  # it skips lines
            streams.append((x, last_line - x.strides[-2]))
        for view, first in streams:
            span = count * view.strides[rank - 2]
            pace = span // out.shape[-1]
            if (
                not is_open(pace)
                and view.nbytes_spanned > code.cpu.l2_bytes
                and 0 < pace <= 2 * count
            ):
                code.fetch(view, first + span + channel * pace, lanes * pace)

    def _strip(
        self,
        code: Code,
        start: Position,
        window_line: Lines,
        count: int,
        channel: Position,
        lanes: int,
    ) -> list[Vector]:
        """Compute the results for `count` neighbouring positions.

        They share loads where they overlap.
        """
        x, rank = self.x, self.epilogue.out.rank
        pixel_stride, channel_stride = x.strides[rank - 2 : rank]
        dtype = (self.weights or x).dtype
        results = [code.constant(top.identity(self.combine, dtype), dtype, lanes)] * count
        taps, tap_stride = x.shape[-1], x.strides[-1]
        lines = math.prod(x.shape[rank:-1])
        unrolled = lines * taps <= _MAX_UNROLLED_TAPS
        for line in range(lines) if unrolled else code.loop(lines, carry=results):
            corner = start + channel * channel_stride + window_line(line)
            for tap, size in code.chunks(taps, min(taps, _MAX_UNROLLED_TAPS), results):
                factors = [
                    self._weight(code, line * taps + tap + t, channel, lanes) for t in range(size)
                ]
                readers: dict[int, list[tuple[int, int]]] = {}
                for pixel in range(count):
                    for t in range(size):
                        readers.setdefault(pixel * pixel_stride + t * tap_stride, []).append(
                            (pixel, t)
                        )
                first = corner + tap * tap_stride
                for offset in sorted(readers, key=typical):
                    value = code.memory(x).load(first + offset, lanes, channel_stride).to(dtype)
                    for pixel, t in readers[offset]:
                        if (factor := factors[t]) is not None:
                            results[pixel] = value.fma(factor, results[pixel])
                        else:
                            results[pixel] = arithmetic.OPS[self.combine](results[pixel], value)
        return results

    def _weight(self, code: Code, tap: Position, channel: Position, lanes: int) -> Vector | None:
        if (weights := self.weights) is None:
            return None
        at = address(weights, tap, range(weights.rank - 1)) + channel * weights.strides[-1]
        return code.memory(weights).load(at, lanes, weights.strides[-1])

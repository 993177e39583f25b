"""A window and the convolutions around it run line by line, so wide tensors stay in cache.

Each line is computed as the separate kernels would, so the result has the same bits.
"""

from dataclasses import dataclass, replace

from tensormill.ir import sizes
from tensormill.tensors import ceil_div
from tensormill_codegen.kernel.values import Position, smaller
from tensormill_codegen.targets.cpu.kernels.arrays import Memory
from tensormill_codegen.targets.cpu.kernels.base import THREADS, Code, Kernel, plane_pitch, share
from tensormill_codegen.targets.cpu.kernels.gemm import Gemm
from tensormill_codegen.targets.cpu.kernels.window import Lines, Window


@dataclass(frozen=True)
class Feed:
    """This is the convolution that makes a window's input, and how the window goes over that."""

    product: Gemm
    # From line to line of the result, and of the window.
    stride: int
    dilation: int
    # The padding above and to the left, what it holds, and a line's length with all of it.
    before: tuple[int, int]
    fill: float
    width: int


@dataclass(frozen=True)
class Chain(Kernel):
    """This kernel runs a window on an image, with a convolution before it, after it or both.

    The views between them describe one line, and have no memory of their own.
    """

    feed: Feed | None
    window: Window
    after: Gemm | None

    def emit(self, code: Code) -> None:
        batch, height, width, channels = (out := self.window.epilogue.out).shape
        if self.after:
            code.redirect(out, kept := code.scratch(code.memory(out).dtype, width * channels))
            code.redirect(self.after.left, replace(kept, dtype=code.memory(self.after.left).dtype))
        if not self.feed:
            (line,) = code.parallel(batch * height)
            self._finish(code, line, None)
            return
        # Each task computes its first window whole, so there are no more of them than threads.
        (task,) = code.parallel(tasks := sizes.smaller(THREADS.size, batch * height))
        ring, (end, first) = _Ring(code, self.feed, self.window), share(batch * height, tasks, task)
        for line in code.loop(end, first):
            y = line % height
            ring.advance(line // height, y, smaller(line - first, y))
            self._finish(code, line, ring.lines(y))

    def _finish(self, code: Code, line: Position, window_line: Lines | None) -> None:
        self.window.emit_line(code, line, window_line)
        if self.after:
            self.after.emit_line(code, line)


class _Ring:
    """This holds as many lines of a padded image as a window spans."""

    def __init__(self, code: Code, feed: Feed, window: Window) -> None:
        self._code, self._feed, x = code, feed, window.x
        self._count = (x.shape[-2] - 1) * feed.dilation + 1
        self._lanes, self._channels = code.lanes(x.dtype), x.shape[3]
        vectors = ceil_div(feed.width * self._channels, self._lanes)
        self._pitch = plane_pitch(vectors * self._lanes, x.dtype)
        self._memory: Memory = code.scratch(x.dtype, self._count * self._pitch)
        code.redirect(x, self._memory)
        self._fill(0, self._count)

    def _fill(self, start: Position, lines: int) -> None:
        code, lanes = self._code, self._lanes
        fill = code.constant(self._feed.fill, self._memory.dtype, lanes)
        for vector in code.loop(lines * (self._pitch // lanes)):
            self._memory.store(start + vector * lanes, fill)

    def _start(self, y: Position, line: Position) -> Position:
        return (y * self._feed.stride + line) % self._count * self._pitch

    def lines(self, y: Position) -> Lines:
        """Return where the lines are that the window reads for a line of its result."""
        return lambda line: self._start(y, line * self._feed.dilation)

    def advance(self, image: Position, y: Position, done: Position) -> None:
        """Compute the lines that the window lacks, after `done` lines of this image's result."""
        code, feed = self._code, self._feed
        out, (top, left) = feed.product.epilogue.out, feed.before
        height, kept = out.shape[2], max(self._count - feed.stride, 0)
        for line in code.loop(self._count, smaller(done, 1) * kept):
            start, row = self._start(y, line), y * feed.stride + line - top
            number = code.to_vector(row)
            for is_inside in code.branches((number >= 0) & (number < code.to_vector(height))):
                if is_inside:
                    code.redirect(out, replace(self._memory, start=start + left * self._channels))
                    feed.product.emit_line(code, image * height + row)
                else:
                    self._fill(start, 1)

"""This module cuts rows into the strips that a register tile takes at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tensormill.ir import sizes
from tensormill.tensors import ceil_div
from tensormill_codegen.kernel.values import Position, smaller
from tensormill_codegen.targets.cpu.kernels.base import Code

_MOST_TWICE = 0.005


@dataclass(frozen=True)
class Strips:
    """This cuts rows into strips that differ in height by at most one, so that none is a sliver."""

    count: int
    height: int
    # How many have the full height. They come first.
    tall: int

    @classmethod
    def of(cls, rows: int, limit: int) -> "Strips":
        count = ceil_div(rows, limit)
        height = ceil_div(rows, count)
        return cls(count, height, rows - count * (height - 1))

    @property
    def kinds(self) -> list[tuple[int, int]]:
        return [(self.height, self.tall), (self.height - 1, self.count - self.tall)]

    def start(self, index: Position) -> Position:
        if self.tall == self.count:
            return index * self.height
        return index * (self.height - 1) + smaller(index, self.tall)

    def strip(self, code: Code, index: Position) -> Iterator[tuple[Position, int]]:
        """Yield a strip's first row and height. The body is traced once for each height."""
        first = self.start(index)
        for tall in code.branches(self.tall == self.count or index < self.tall):
            yield first, self.height if tall else self.height - 1


@dataclass(frozen=True)
class OpenStrips:
    """This cuts an open number of rows into strips of the full height, or of a power of two.

    The last strip is the lowest that covers the rest, and reaches back over the one before it.
    """

    rows: int
    height: int

    @property
    def _heights(self) -> list[int]:
        return [*(1 << bit for bit in range((self.height - 1).bit_length())), self.height]

    @cached_property
    def _usual(self) -> int:
        """Return the greatest height that there are rows for."""
        steps = zip(self._heights, self._heights[1:])
        gains = ((high - low) * sizes.indicator(self.rows >= high) for low, high in steps)
        return sizes.as_atom(1 + sum(gains))

    @cached_property
    def count(self) -> int:
        return ceil_div(self.rows, self._usual)

    def strip(self, code: Code, index: Position) -> Iterator[tuple[Position, int]]:
        first = index * self._usual
        left = smaller(self.rows - first, self._usual)

        def choose(heights: list[int]) -> Iterator[tuple[Position, int]]:
            *lower, height = heights
            for is_lower in code.branches(bool(lower) and left < lower[-1] + 1):
                yield from (
                    choose(lower) if is_lower else [(smaller(first, self.rows - height), height)]
                )

        return choose(self._heights)


@dataclass(frozen=True)
class EvenStrips:
    """This cuts rows into strips of one height. The last reaches back over the one before it."""

    rows: int
    height: int

    @property
    def count(self) -> int:
        return ceil_div(self.rows, self.height)

    def strip(self, code: Code, index: Position) -> Iterator[tuple[Position, int]]:
        yield smaller(index * self.height, self.rows - self.height), self.height


def strips_of(rows: int, limit: int) -> Strips | OpenStrips | EvenStrips:
    if sizes.is_open(rows):
        return OpenStrips(sizes.as_atom(rows), limit)
    # One height is half the code to compile, which is worth a few rows that are computed twice.
    if 0 < -rows % limit <= rows * _MOST_TWICE:
        return EvenStrips(rows, limit)
    return Strips.of(rows, limit)

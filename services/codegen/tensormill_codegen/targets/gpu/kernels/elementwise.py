"""This module holds the kernel for a formula over any strided views.

It also does copies, fills and gathers.
"""

from dataclasses import dataclass

from tensormill import tile
from tensormill.ir.sizes import typical
from tensormill.tensors import Ints
from tensormill.tile.program import OUTPUT
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.targets.gpu.contiguity import WIDEST_BYTES
from tensormill_codegen.traced.base import Arrays, Kernel, spread, unravel
from tensormill_codegen.views import View

# From this size there are blocks enough, and a thread takes several elements.
_LARGE = 1 << 16


@dataclass(frozen=True)
class Map(Kernel):
    epilogue: Epilogue

    def body(self, arrays: Arrays) -> None:
        out = self.epilogue.out
        arrays.write(
            self.epilogue,
            unravel(spread(out.size, 4 if typical(out.size) > _LARGE else 1), out.shape),
        )


@dataclass(frozen=True)
class Arange(Kernel):
    start: int
    out: View

    def body(self, arrays: Arrays) -> None:
        at = spread(self.out.size)
        arrays(self.out, OUTPUT)[at] = (at + self.start).to(self.out.dtype)


@dataclass(frozen=True)
class Extend(Kernel):
    """This kernel copies into a larger view, after a gap on each axis, and fills the rest."""

    x: View
    out: View
    before: Ints
    fill: float

    def body(self, arrays: Arrays) -> None:
        at = unravel(spread(self.out.size, WIDEST_BYTES // self.out.dtype.itemsize), self.out.shape)
        places = [n - gap for n, gap in zip(at, self.before)]
        value = arrays(self.x)[*places].to(self.out.dtype)
        for n, size in zip(places, self.x.shape) if self.fill else ():
            value = tile.where((n >= 0) & (n < size), value, self.fill)
        arrays(self.out, OUTPUT)[*at] = value

"""This module holds the kernel for a formula over any strided views.

It also does copies, fills and gathers.
"""

from dataclasses import dataclass

from tensormill.ir.sizes import typical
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
    """This kernel copies into a larger view, and fills the rest of that with zeros."""

    x: View
    out: View

    def body(self, arrays: Arrays) -> None:
        at = unravel(spread(self.out.size, WIDEST_BYTES // self.out.dtype.itemsize), self.out.shape)
        arrays(self.out, OUTPUT)[*at] = arrays(self.x)[*at].to(self.out.dtype)

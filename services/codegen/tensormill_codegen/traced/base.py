"""This module holds what traced kernels share: views as tiles, and a formula before the store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill.tile import language, tracing
from tensormill.tile.program import INPUT, OUTPUT, Buffer, Counter, Program
from tensormill.tile.values import Tile, apply
from tensormill_codegen import program
from tensormill_codegen.formula import Anchor, Element, Epilogue, Formula, Gathered
from tensormill_codegen.views import View

THREADS = 128


class Arrays:
    """This holds the views that a kernel uses."""

    def __init__(self) -> None:
        self.bound: dict[Buffer, View] = {}
        # For a target whose code people read.
        self.names: dict[Buffer | Counter, str] = {}

    def __call__(self, view: View, space: str = INPUT, name: str = "") -> Tile:
        self.bound[buffer := Buffer(space, view.dtype, view.shape)] = view
        self.names[buffer] = name or space
        return language.view_of(buffer)

    def compute(self, formula: Formula, at: Sequence[Tile], anchor: Tile | None = None) -> Tile:
        tiles: dict[Value, Tile] = {}
        for x in formula.expression.steps:
            match x:
                case Gathered():
                    rows = formula.views[x.view]
                    table = rows.restrided((*rows.shape, x.extent), (*rows.strides, x.stride))
                    tiles[x] = self(table, name="table")[*at, wrap_index(tiles[x.index], x.extent)]
                case Element():
                    tiles[x] = self(formula.views[x.view], name="operand")[*at]
                case Anchor():
                    assert anchor is not None
                    tiles[x] = anchor
                case top.Constant():
                    tiles[x] = language.scalar(x)
                case _:
                    operands = map(tiles.__getitem__, x.operands)
                    tiles[x] = apply(lambda *xs, op=x: op.with_operands(xs), *operands)
        return tiles[x]

    def write(self, epilogue: Epilogue, at: Sequence[Tile], anchor: Tile | None = None) -> None:
        self(epilogue.out, OUTPUT)[*at] = self.compute(epilogue.formula, at, anchor)


@dataclass(frozen=True)
class Kernel(program.Kernel):
    def body(self, arrays: Arrays) -> None:
        raise NotImplementedError

    def trace(self, arrays: Arrays) -> tuple[Program, dict[Buffer, View]]:
        """Trace the kernel.

        Unlike a user's, it may read what it writes, if the same thread does both.
        """
        with tracing.tracing(is_checked=False) as trace:
            self.body(arrays)
        body = tuple(trace.scopes[0].body)
        return Program("", (), (), trace.grid or (), trace.threads, body), arrays.bound


@dataclass(frozen=True)
class Traced(Kernel):
    """This kernel is a user's tile program."""

    program: Program
    views: tuple[View, ...]

    def trace(self, arrays: Arrays) -> tuple[Program, dict[Buffer, View]]:
        return self.program, dict(zip((*self.program.inputs, *self.program.outputs), self.views))


def wrap_index(index: Tile, extent: int) -> Tile:
    return apply(lambda x: top.WrapIndex(x, extent), index).to("int32")


def unravel(flat: Tile, shape: Ints) -> list[Tile]:
    """Return the coordinates of a row-major position.

    Any excess goes to the first axis that has a size, so that it is outside too.
    """
    first = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    inner = (flat // sizes.larger(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape)))
    return [
        x if axis == first else x % sizes.larger(size, 1)
        for axis, (x, size) in enumerate(zip(inner, shape))
    ]


def spread(count: int, per_thread: int = 1) -> Tile:
    """Declare a grid over so many positions, and return this block's."""
    block = language.grid(language.ceil_div(count, THREADS * per_thread), threads=THREADS)
    positions: Tile = block * (THREADS * per_thread) + language.arange(THREADS * per_thread)
    return positions

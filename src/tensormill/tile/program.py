"""This module represents a traced kernel.

Its expressions are `top` scalars, with counters and loads as their leaves. So their types, their
meaning and their code are those of models, and a fused group is an epilogue as it stands. Copies,
reductions and schedules are traced to the few statements here, so a target has little to lower and
the server little to check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple, Self

from tensormill.errors import InputError
from tensormill.ir.graph import post_order
from tensormill.ir.sizes import is_open
from tensormill.ir.value import TensorType, Value, require
from tensormill.tensors import I32, DType, Ints

INPUT, OUTPUT, SHARED, FRAGMENT = "input", "output", "shared", "fragment"

# The memories of a chip with a cube unit.
SCOPES = ("L1", "L0A", "L0B", "L0C", "UB")
CYCLIC, BLOCK = "cyclic", "block"


class KernelError(InputError):
    """A kernel is not valid, or does not fit its target. The message starts with the line."""


class Banks(NamedTuple):
    """Banks say how an axis is split among an FPGA's memories."""

    kind: str
    factor: int


@dataclass(eq=False)
class Buffer:
    space: str
    dtype: DType
    shape: Ints
    # The line that made it, as in every field of this name.
    where: str = ""
    # These two never change a result, and most targets have no use for them.
    scope: str = ""
    banks: dict[int, Banks] = field(default_factory=dict)

    @property
    def is_global(self) -> bool:
        return self.space in (INPUT, OUTPUT)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)


class Counter(Value, abstract=True):
    """A counter is a number below `count`: a block, an iteration, or a position in a tile."""

    count: int
    op = "counter"

    def infer(self) -> TensorType:
        require(is_open(self.count) or 0 < self.count < 2**31, f"cannot count to {self.count}")
        return TensorType(I32, ())


class OpenSize(Value, abstract=True):
    """This is a size that each run gives. Only a model's own kernels have such, and not a user's.

    The runtime holds it to its `LARGEST_SIZE`.
    """

    of: int
    op = "open_size"

    def infer(self) -> TensorType:
        return TensorType(I32, ())


class Load(Value, abstract=True):
    """A load reads an element. Outside an input it gives zero."""

    buffer: Buffer
    indices: tuple[Value, ...]
    op = "load"

    def __post_init__(self) -> None:
        self.operands, self.is_constant, self.source = self.indices, False, None
        self.checks, self.symbols, self.region = (), (), ()
        require(len(self.indices) == len(self.buffer.shape), "each axis needs an index")
        require(all(x.dtype == I32 for x in self.indices), "an index is not int32")
        self.type = TensorType(self.buffer.dtype, ())

    def with_operands(self, operands: Sequence[Value], resize: object = None) -> Self:
        return type(self)(self.buffer, tuple(operands))


@dataclass(frozen=True, eq=False)
class Store:
    """A store writes for all values of the counters at once.

    Outside an output, nothing is stored.
    """

    domain: tuple[Counter, ...]
    target: Load
    value: Value
    where: str = ""

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.target.indices, self.value)

    def map(self, change: Callable[[Value], Value]) -> Store:
        target = change(self.target)
        assert isinstance(target, Load)
        return replace(self, target=target, value=change(self.value))


@dataclass(frozen=True, eq=False)
class Gemm:
    """A gemm adds the sum of `left * right` over `depth` to a matrix, in the matrix's type."""

    domain: tuple[Counter, ...]
    target: Load
    depth: Counter
    left: Value
    right: Value
    where: str = ""

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.target, self.left, self.right

    def map(self, change: Callable[[Value], Value]) -> Gemm:
        target = change(self.target)
        assert isinstance(target, Load)
        return replace(self, target=target, left=change(self.left), right=change(self.right))


@dataclass(frozen=True, eq=False)
class Loop:
    counter: Counter
    body: tuple[Statement, ...]
    # How many iterations' copies from inputs may be held at once. It never changes a result.
    stages: int = 1
    unrolled: bool = False
    where: str = ""
    # On an FPGA: the cycles from one iteration's start to the next one's. Zero leaves that open.
    ii: int = 0

    def map(self, change: Callable[[Value], Value]) -> Loop:
        return replace(self, body=tuple(statement.map(change) for statement in self.body))


Statement = Store | Gemm | Loop


@dataclass(frozen=True, eq=False)
class Program:
    """A program runs its body in each block of the grid. A block's own buffers start as zeros."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    grid: tuple[Counter, ...]
    threads: int
    body: tuple[Statement, ...]
    # The arguments that it was traced with, as text, and which of them may be tuned.
    settings: Mapping[str, str] = field(default_factory=dict)
    tuned: tuple[str, ...] = ()
    where: str = ""

    @property
    def blocks(self) -> int:
        return math.prod(counts(self.grid))

    @property
    def choice(self) -> str:
        return " ".join(f"{name}={self.settings[name]}" for name in self.tuned)

    @property
    def locals(self) -> list[Buffer]:
        used = (
            x.buffer
            for statement in leaves(self.body)
            for x in (*reads(statement), statement.target)
        )
        return [buffer for buffer in dict.fromkeys(used) if not buffer.is_global]


def counts(counters: Iterable[Counter]) -> Ints:
    return tuple(counter.count for counter in counters)


@cache
def _position(from_the_end: int, size: int) -> Counter:
    return Counter(size)


def positions(shape: Ints) -> tuple[Counter, ...]:
    """Return a tile's counters. Shapes that broadcast together share them."""
    return tuple(_position(len(shape) - axis, size) for axis, size in enumerate(shape))


def leaves(body: Iterable[Statement]) -> Iterator[Store | Gemm]:
    for statement in body:
        yield from leaves(statement.body) if isinstance(statement, Loop) else [statement]


def with_loops(
    body: Iterable[Statement], around: tuple[Loop, ...] = ()
) -> Iterator[tuple[Store | Gemm, tuple[Loop, ...]]]:
    """Yield each of the leaves, with the loops around it."""
    for x in body:
        yield from with_loops(x.body, (*around, x)) if isinstance(x, Loop) else [(x, around)]


def runs_in(body: Iterable[Statement]) -> int:
    """Count how often the leaves run, all together."""
    return sum(x.counter.count * runs_in(x.body) if isinstance(x, Loop) else 1 for x in body)


def loads_in(*roots: Value) -> list[Load]:
    return [x for x in post_order(roots) if isinstance(x, Load)]


def counters_in(*roots: Value) -> set[Counter]:
    return {x for x in post_order(roots) if isinstance(x, Counter)}


def reads(statement: Store | Gemm) -> list[Load]:
    return loads_in(*statement.operands)

"""This module starts a loop's copies from global to shared memory some iterations ahead.

Each buffer becomes a ring. Where the GPU can, a copy is asynchronous and uses no registers. Else an
iteration first reads a later iteration's part into registers, then computes, and only then stores
that part, so the computing hides the wait for memory.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from tensormill.ir import sizes, top
from tensormill.ir.value import Value
from tensormill.tile import indices
from tensormill.tile.program import (
    FRAGMENT,
    INPUT,
    SHARED,
    Buffer,
    Counter,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    leaves,
    reads,
)
from tensormill_codegen.initializing import overwrites


@dataclass(frozen=True, eq=False)
class Refill(Store):
    """This store writes a slot of a ring that the current iteration does not read."""


@dataclass(frozen=True, eq=False)
class AsyncCopy(Store):
    """This copy fills the slot of a ring for its loop's iteration, in runs of `width` elements."""

    width: int = 1


@dataclass(frozen=True, eq=False)
class Pipeline(Loop):
    """This is a loop whose asynchronous copies start so many iterations `ahead` of the rest."""

    ahead: int = 1

    @property
    def copies(self) -> list[AsyncCopy]:
        return [x for x in self.body if isinstance(x, AsyncCopy)]

    @property
    def rest(self) -> list[Statement]:
        return [x for x in self.body if not isinstance(x, AsyncCopy)]


def copied(value: Value) -> tuple[Load, Value] | None:
    """If the value is an element or else zero, return that element and where it is taken."""
    conditions = []
    while isinstance(value, top.Select):
        condition, value, otherwise = value.operands
        if not isinstance(otherwise, top.Constant) or any(otherwise.array.tobytes()):
            return None
        conditions.append(condition)
    if not isinstance(value, Load):
        return None
    return value, indices.all_of([*conditions, indices.is_inside(value)])


def pipelined(program: Program, async_width: Callable[[Store], int]) -> Program:
    """Pipeline the loops that have stages. A copy that cannot be asynchronous has width 0."""

    def is_read_only_in(loop: Loop, copy: Store) -> bool:
        buffer, later = copy.target.buffer, set(leaves(loop.body[loop.body.index(copy) + 1 :]))
        return all(
            statement.target.buffer is not buffer
            and (statement in later or all(x.buffer is not buffer for x in reads(statement)))
            for statement in leaves(program.body)
            if statement is not copy
        )

    def convert(body: Iterable[Statement]) -> Iterator[Statement]:
        for statement in body:
            if not isinstance(statement, Loop):
                yield statement
                continue
            widths = {
                x: async_width(x)
                for x in (statement.body if statement.stages > 1 else ())
                if isinstance(x, Store) and _is_copy(x) and is_read_only_in(statement, x)
            }
            loop = replace(statement, body=tuple(convert(statement.body)))
            yield from _staged(loop, widths) if widths else [loop]

    return replace(program, body=tuple(convert(program.body)))


def _is_copy(store: Store) -> bool:
    sources = {load.buffer.space for load in reads(store)}
    return store.target.buffer.space == SHARED and overwrites(store) and sources == {INPUT}


def _staged(loop: Loop, widths: dict[Store, int]) -> Iterator[Statement]:
    counter, is_open = loop.counter, sizes.is_open(loop.counter.count)
    stages = loop.stages if is_open else min(loop.stages, counter.count)
    # A ring with a slot for every iteration is filled before the loop.
    ahead = stages - (is_open or stages < counter.count)
    rings = {
        x.target.buffer: replace(x.target.buffer, shape=(stages, *x.target.buffer.shape))
        for x in widths
    }

    def in_ring(load: Load, number: Value) -> Load:
        slot = indices.simplified(top.Rem(number, number.lift(stages)))
        return Load(rings[load.buffer], (slot, *load.indices))

    later = counter + ahead
    fetches: list[Statement] = []
    refills: list[Statement] = []
    for copy, width in widths.items():
        if width:
            target = in_ring(copy.target, counter)
            fetches.append(AsyncCopy(copy.domain, target, copy.value, copy.where, width))
            continue
        for number in map(indices.index, range(ahead)):
            value = indices.substituted(copy.value, {counter: number})
            yield replace(copy, target=in_ring(copy.target, number), value=value)
        if ahead == counter.count:
            continue
        # With an axis more, it does not take the layout of a product's sums of the same shape.
        buffer, only = copy.target.buffer, Counter(1)
        registers = Buffer(FRAGMENT, buffer.dtype, (1, *buffer.shape), buffer.where)
        held, domain = Load(registers, (only, *copy.target.indices)), (only, *copy.domain)
        # Past the end, the last iteration is fetched again, for nobody.
        last = indices.index(counter.count - 1)
        value = indices.substituted(copy.value, {counter: top.minimum(later, last)})
        fetches.append(replace(copy, domain=domain, target=held, value=value))
        refills.append(Refill(domain, in_ring(copy.target, later), held, copy.where))
    redirect = indices.rewriter(
        lambda x: in_ring(x, counter) if isinstance(x, Load) and x.buffer in rings else None
    )
    rest = (statement.map(redirect) for statement in loop.body if statement not in widths)
    staged = replace(loop, body=(*fetches, *rest, *refills))
    yield Pipeline(**vars(staged), ahead=ahead) if any(widths.values()) else staged

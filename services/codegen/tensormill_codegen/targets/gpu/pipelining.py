"""Starts a loop's copies from global to shared memory some rounds before they are needed.

Each buffer becomes a ring. A round first reads a later round's part into registers, then computes,
and only then stores that part, so the computing hides the wait for memory.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tile import indices
from tensormill.tile.program import (
    FRAGMENT,
    INPUT,
    SHARED,
    Buffer,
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
    """It writes a slot of a ring that this round does not read."""


def pipelined(program: Program) -> Program:
    def is_read_only_in(loop: Loop, copy: Store) -> bool:
        buffer, later = copy.target.buffer, set(leaves(loop.body[loop.body.index(copy) + 1 :]))
        return all(
            each.target.buffer is not buffer
            and (each in later or all(x.buffer is not buffer for x in reads(each)))
            for each in leaves(program.body)
            if each is not copy
        )

    def convert(body: Iterable[Statement]) -> Iterator[Statement]:
        for each in body:
            if not isinstance(each, Loop):
                yield each
                continue
            is_staged = min(each.stages, each.counter.count) > 1
            copies = [
                x
                for x in each.body
                if is_staged and isinstance(x, Store) and _is_copy(x) and is_read_only_in(each, x)
            ]
            loop = replace(each, body=tuple(convert(each.body)))
            yield from _staged(loop, copies) if copies else [loop]

    return replace(program, body=tuple(convert(program.body)))


def _is_copy(store: Store) -> bool:
    sources = {load.buffer.space for load in reads(store)}
    return store.target.buffer.space == SHARED and overwrites(store) and sources == {INPUT}


def _staged(loop: Loop, copies: list[Store]) -> Iterator[Statement]:
    counter, stages = loop.counter, min(loop.stages, loop.counter.count)
    rings = {
        x.target.buffer: replace(x.target.buffer, shape=(stages, *x.target.buffer.shape))
        for x in copies
    }

    def in_ring(load: Load, number: Value) -> Load:
        slot = indices.simplified(top.Rem(number, number.lift(stages)))
        return Load(rings[load.buffer], (slot, *load.indices))

    later = counter + (stages - 1)
    fetches, refills = [], []
    for copy in copies:
        for number in map(indices.index, range(stages - 1)):
            value = indices.substituted(copy.value, {counter: number})
            yield replace(copy, target=in_ring(copy.target, number), value=value)
        buffer = copy.target.buffer
        held = Load(Buffer(FRAGMENT, buffer.dtype, buffer.shape, buffer.where), copy.target.indices)
        # Past the end, the last round is fetched again, for nobody.
        value = indices.substituted(copy.value, {counter: top.minimum(later, counter.count - 1)})
        fetches.append(replace(copy, target=held, value=value))
        refills.append(Refill(copy.domain, in_ring(copy.target, later), held, copy.where))
    redirect = indices.rewriter(
        lambda x: in_ring(x, counter) if isinstance(x, Load) and x.buffer in rings else None
    )
    rest = (each.map(redirect) for each in loop.body if each not in copies)
    yield replace(loop, body=(*fetches, *rest, *refills))

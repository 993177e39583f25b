"""This module rewrites a tile program as loops around scalar stores.

The rest of this target reads only those.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tensormill.ir import top
from tensormill.tile import indices
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
    Loop,
    Program,
    Statement,
    Store,
    reads,
    with_loops,
)

Nest = Sequence[Loop | Store]
# The loops around a statement, outermost first.
Path = tuple[Loop, ...]


def divisors(number: int) -> list[int]:
    low = [n for n in range(1, int(number**0.5) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})


def scalar_loops(program: Program, lanes: int) -> Nest:
    """Rewrite a program as scalar loops. A product computes up to so many columns at once."""
    return list(_expanded(_around(program.grid, program.body), lanes, False))


def _around(
    counters: Sequence[Counter], body: Iterable[Statement], where: str = ""
) -> list[Statement]:
    inside = list(body)
    for counter in reversed(counters):
        inside = [Loop(counter, tuple(inside), where=where)]
    return inside


def _expanded(body: Iterable[Statement], lanes: int, unrolls: bool) -> Iterator[Loop | Store]:
    """Yield the statements as loops and stores, and unroll all that is in a pipelined loop."""
    for statement in body:
        if isinstance(statement, Gemm):
            yield from _expanded(_product(statement, 1 if unrolls else lanes), lanes, unrolls)
        elif isinstance(statement, Store) and statement.domain:
            loops = _around(statement.domain, [replace(statement, domain=())], statement.where)
            yield from _expanded(loops, lanes, unrolls)
        elif isinstance(statement, Store):
            yield statement
        elif statement.counter.count == 1:
            first = partial(indices.substituted, replacements={statement.counter: indices.index(0)})
            yield from _expanded(statement.map(first).body, lanes, unrolls)
        elif inside := tuple(_expanded(statement.body, lanes, unrolls or bool(statement.ii))):
            ii = 0 if unrolls else statement.ii
            yield replace(statement, body=inside, unrolled=statement.unrolled or unrolls, ii=ii)


def _product(gemm: Gemm, lanes: int) -> list[Statement]:
    """Return a product's loops.

    The depth is outermost, so that a sum is ready before it is needed again.
    """
    (row, column), total = gemm.domain, gemm.target
    lane = Counter(max(n for n in divisors(column.count) if n <= lanes))
    group = Counter(column.count // lane.count)
    term = top.cast(gemm.left, total.dtype) * top.cast(gemm.right, total.dtype)
    place = indices.dot([group, lane], [lane.count, 1])
    update = Store((), total, total + term, gemm.where)
    update = update.map(partial(indices.substituted, replacements={column: place}))
    return _around([gemm.depth, row, group], [Loop(lane, (update,), unrolled=True)], gemm.where)


def stores(body: Iterable[Statement]) -> Iterator[tuple[Store, Path]]:
    for statement, path in with_loops(body):
        assert isinstance(statement, Store)
        yield statement, path


def homes(nest: Nest) -> dict[Buffer, Path]:
    """Return for each buffer on the chip the loops that are around all of its uses."""
    found: dict[Buffer, Path] = {}
    for store, path in stores(nest):
        for buffer in (x.buffer for x in (*reads(store), store.target) if not x.buffer.is_global):
            found[buffer] = tuple(a for a, b in zip(path, found.get(buffer, path)) if a is b)
    return found


def innermost(body: Iterable[Statement], outer: Path = ()) -> Iterator[Path]:
    """Yield the loops to pipeline, each after those outer ones that hold nothing else."""
    for loop in (x for x in body if isinstance(x, Loop)):
        rolled = (x for _, path in stores(loop.body) for x in path if not x.unrolled)
        if not loop.unrolled and not any(rolled):
            yield (*outer, loop)
        else:
            is_perfect = len(loop.body) == 1 and not loop.unrolled
            yield from innermost(loop.body, (*outer, loop) if is_perfect else ())

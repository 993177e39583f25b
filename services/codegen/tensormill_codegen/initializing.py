"""This module gives each buffer of a tile program just the first write that it needs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.tile import indices
from tensormill.tile.program import (
    Gemm,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    leaves,
    positions,
    reads,
)


def overwrites(statement: Store | Gemm) -> bool:
    """Tell whether it sets all of its buffer, with no regard to what that held."""
    target, domain = statement.target, statement.domain
    is_fresh = all(load.buffer is not target.buffer for load in reads(statement))
    return is_fresh and indices.is_whole(target, domain)


def initialized(program: Program) -> Program:
    """Zero each buffer that is read first, and drop each first value that nothing reads."""
    zeroing, dead = [], set[Statement]()
    used = {x: {x.target.buffer, *(y.buffer for y in reads(x))} for x in leaves(program.body)}
    for buffer in program.locals:
        first, *later = (statement for statement, buffers in used.items() if buffer in buffers)
        if not (first.target.buffer is buffer and overwrites(first)):
            domain, zero = positions(buffer.shape), top.Constant(np.zeros((), buffer.dtype))
            zeroing.append(Store(domain, Load(buffer, domain), zero, buffer.where))
        elif later and later[0].target.buffer is buffer and overwrites(later[0]):
            dead.add(first)

    def without(body: Iterable[Statement]) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Loop):
                yield replace(statement, body=tuple(without(statement.body)))
            elif statement not in dead:
                yield statement

    return replace(program, body=(*zeroing, *without(program.body)))

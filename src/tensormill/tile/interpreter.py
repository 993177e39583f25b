"""This module runs a kernel with NumPy, many blocks at once. This defines what a kernel means."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import I32, Array
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
    Load,
    Loop,
    Program,
    Statement,
    counts,
    leaves,
)

_ELEMENTS_AT_ONCE = 1 << 21


def interpret(program: Program, inputs: Sequence[Array]) -> list[Array]:
    arrays = dict(zip(program.inputs, inputs))
    arrays |= {x: np.zeros(x.shape, x.dtype) for x in program.outputs}
    sizes = [math.prod(counts(statement.domain)) for statement in leaves(program.body)]
    step = max(_ELEMENTS_AT_ONCE // max(1, *sizes, sum(x.size for x in program.locals)), 1)
    for first in range(0, program.blocks, step):
        blocks = np.arange(first, min(first + step, program.blocks))
        arrays |= {x: np.zeros((len(blocks), *x.shape), x.dtype) for x in program.locals}
        numbers = np.unravel_index(blocks, counts(program.grid)) if program.grid else ()
        with np.errstate(all="ignore"):
            _Blocks(arrays, len(blocks)).run(program.body, dict(zip(program.grid, numbers)))
    return [arrays[x] for x in program.outputs]


class _Blocks:
    """This class runs many blocks at once.

    Every value has the blocks as its first axis, and then those of the statement's domain.
    """

    def __init__(self, arrays: dict[Buffer, Array], count: int) -> None:
        self._arrays, self._count = arrays, count

    def run(self, body: Iterable[Statement], counters: dict[Counter, Array]) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                for number in range(statement.counter.count):
                    self.run(statement.body, counters | {statement.counter: np.array([number])})
            elif isinstance(statement, Gemm):
                (rows, columns), total = statement.domain, self._arrays[statement.target.buffer]
                (left,) = self._evaluate([statement.left], (rows, statement.depth), counters)
                (right,) = self._evaluate([statement.right], (statement.depth, columns), counters)
                total += left.astype(total.dtype) @ right.astype(total.dtype)
            else:
                *indices, value = self._evaluate(statement.operands, statement.domain, counters)
                key, inside = self._locate(statement.target.buffer, indices, value.ndim)
                kept = np.broadcast_to(inside, value.shape)
                key = tuple(np.broadcast_to(index, value.shape)[kept] for index in key)
                self._arrays[statement.target.buffer][key] = value[kept] if key else value.flat[-1]

    def _locate(
        self, buffer: Buffer, indices: Sequence[Array], rank: int
    ) -> tuple[tuple[Array, ...], Array]:
        inside = np.array(True)
        for index, extent in zip(indices, buffer.shape):
            inside = inside & (index >= 0) & (index < extent)
        key = [np.clip(index, 0, extent - 1) for index, extent in zip(indices, buffer.shape)]
        blocks = np.arange(self._count).reshape(-1, *[1] * (rank - 1))
        return (*([] if buffer.is_global else [blocks]), *key), inside

    def _evaluate(
        self, roots: Sequence[Value], domain: Sequence[Counter], counters: dict[Counter, Array]
    ) -> list[Array]:
        shape = (self._count, *counts(domain))
        known: dict[Value, Array] = {
            counter: numbers.astype(I32).reshape(-1, *[1] * len(domain))
            for counter, numbers in counters.items()
        }
        known |= zip(domain, np.indices(shape, I32, sparse=True)[1:])
        for x in post_order(roots, skip=known.__contains__):
            operands = [known[operand] for operand in x.operands]
            if isinstance(x, Load):
                key, inside = self._locate(x.buffer, operands, len(shape))
                known[x] = np.where(inside, self._arrays[x.buffer][key], np.zeros((), x.dtype))
            else:
                known[x] = np.asarray(x.evaluate(*operands))
        return [np.broadcast_to(known[root], shape) for root in roots]

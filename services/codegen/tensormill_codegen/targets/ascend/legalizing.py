"""This module rewrites a kernel until each statement is one thing that the chip does.

That is a copy along one of its paths, a fill with what the counters decide, a vector op in UB, or a
product of whole buffers in L0A and L0B.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensormill.ir import top
from tensormill.ir.decompose import decomposed
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill.tensors import F32
from tensormill.tile import indices
from tensormill.tile.program import (
    SHARED,
    Buffer,
    Counter,
    Gemm,
    KernelError,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    counters_in,
    counts,
    leaves,
    loads_in,
)
from tensormill.v1.npu_pb2 import Chip
from tensormill_codegen.targets.ascend import scopes
from tensormill_codegen.targets.ascend.scopes import GM, L0A, L0B, L0C, L1, UB
from tensormill_codegen.targets.tpu import tables
from tensormill_codegen.targets.tpu.support import obstacle

# By memory: those that it can be written from. Any other goes through the first.
_SOURCES = {GM: (UB, L0C), L1: (GM,), L0A: (L1,), L0B: (L1,), UB: (GM, UB)}
Domain = tuple[Counter, ...]


class Legalized:
    """This holds a rewritten kernel. Making it raises `KernelError` for what the chip cannot do."""

    def __init__(self, program: Program, chip: Chip) -> None:
        self._chip, self.scopes = chip, scopes.infer(program)
        for buffer in (x for x in self.scopes if x.dtype not in isa.DTYPES):
            raise KernelError(
                f"{buffer.where}: the chip has no {buffer.dtype}", "use a 32-bit type"
            )
        self.program = replace(program, body=self._body(program.body))
        # By function: space for its `lookup` table.
        self.tables: dict[str, Buffer] = {}
        for statement in leaves(self.program.body):
            if (op := statement.operands[-1]).op in tables.FUNCTIONS and op.op not in self.tables:
                self.tables[op.op] = Buffer(
                    SHARED, F32, tables.table(op.op)[0].shape, statement.where
                )
                self.scopes[self.tables[op.op]] = UB

    def _refuse(self, cause: str) -> KernelError:
        return KernelError(f"{self._where}: {cause}", "write it in another way, or use --on-cpu")

    def _body(self, body: Iterable[Statement]) -> tuple[Statement, ...]:
        found: list[Statement] = []
        for statement in body:
            if isinstance(statement, Loop):
                found.append(replace(statement, body=self._body(statement.body)))
                continue
            self._out, self._where = found, statement.where
            if any(loads_in(*x.indices) for x in loads_in(statement.target, *statement.operands)):
                raise self._refuse("the chip has no index that depends on data")
            if isinstance(statement, Gemm):
                self._gemm(statement)
            else:
                self._store(statement.domain, statement.target, statement.value)
        return tuple(found)

    def _new(self, scope: str, value: Value, domain: Domain, whole: bool = False) -> Load:
        """Make a buffer for the value, with only the axes along which it varies, or with all."""
        used = counters_in(value)
        own = tuple(x for x in domain if whole or x in used)
        self.scopes[buffer := Buffer(SHARED, value.dtype, counts(own), self._where)] = scope
        return Load(buffer, own)

    def _staged(self, scope: str, value: Value, domain: Domain, whole: bool = False) -> Load:
        place = self._new(scope, value, domain, whole)
        self._store(place.indices, place, value)  # type: ignore[arg-type]
        return place

    def _store(self, domain: Domain, target: Load, value: Value) -> None:
        scope = self.scopes[target.buffer]
        if isinstance(value, Load):
            if self.scopes[value.buffer] not in _SOURCES[scope]:
                is_sum = self.scopes[value.buffer] == L0C
                value = self._staged(GM if is_sum else _SOURCES[scope][0], value, domain)
                return self._store(domain, target, value)
        elif loads_in(value):
            value = self._vector(domain, value)
            if scope != UB or not _is_affine(target, domain):
                return self._store(domain, target, self._staged(UB, value, domain))
        elif counters_in(value) & set(domain) and not (
            scope == UB and indices.is_whole(target, domain)
        ):
            return self._store(domain, target, self._staged(UB, value, domain))
        self._out.append(Store(domain, target, value, self._where))
        return None

    def _vector(self, domain: Domain, root: Value) -> Value:
        """Return the expression's last op, on operands that are ready."""
        lacks = partial(obstacle, self._chip)

        def simpler(x: Value) -> Value | None:
            if isinstance(x, Load) or not loads_in(x) or not (cause := lacks(x)):
                return None
            if found := decomposed(x, lambda part: not lacks(part)):
                return found
            raise self._refuse(cause.replace("no tpu has", "the vector unit has no"))

        root, number, ready = (
            indices.rewriter(simpler)(root),
            indices.Numbering(),
            dict[int, Value](),
        )

        def is_leaf(x: Value) -> bool:
            return isinstance(x, Load) or not loads_in(x)

        def operand(x: Value) -> Value:
            if number(x) not in ready:
                is_there = (
                    isinstance(x, Load) and self.scopes[x.buffer] == UB and _is_affine(x, domain)
                )
                is_number = not (loads_in(x) or counters_in(x) & set(domain))
                ready[number(x)] = x if is_there or is_number else self._staged(UB, x, domain)
            return ready[number(x)]

        *inner, last = post_order([root], skip=is_leaf)
        for x in (x for x in inner if number(x) not in ready):
            op = x.with_operands(list(map(operand, x.operands)))
            place = ready[number(x)] = self._new(UB, op, domain)
            self._out.append(Store(place.indices, place, op, self._where))  # type: ignore[arg-type]
        return last.with_operands(list(map(operand, last.operands)))

    def _gemm(self, gemm: Gemm) -> None:
        if isa.MATRIX_TYPES.get(gemm.left.dtype.name) not in self._chip.matrix.cycles:
            raise self._refuse(f"the cube unit does not multiply {gemm.left.dtype}")
        (row, column), total = gemm.domain, gemm.target
        left = self._factor(L0A, gemm.left, (row, gemm.depth))
        right = self._factor(L0B, gemm.right, (gemm.depth, column))
        if self.scopes[total.buffer] == L0C:
            self._out.append(replace(gemm, left=left, right=right))
            return
        sums = self._new(L0C, total, gemm.domain, whole=True)
        self._store(gemm.domain, sums, top.Constant(np.zeros((), total.dtype)))
        self._out.append(replace(gemm, target=sums, left=left, right=right))
        self._store(gemm.domain, total, total + sums)

    def _factor(self, scope: str, value: Value, domain: Domain) -> Load:
        if isinstance(value, Load) and (given := self.scopes[value.buffer]) in (L0A, L0B):
            if given != scope or not indices.is_whole(value, domain):
                raise self._refuse(
                    f"{given} is not read as a whole {'left' if given == L0A else 'right'} factor"
                )
            return value
        return self._staged(scope, value, domain, whole=True)


def _is_affine(load: Load, domain: Sequence[Counter]) -> bool:
    return all(indices.slope(x, counter) is not None for x in load.indices for counter in domain)

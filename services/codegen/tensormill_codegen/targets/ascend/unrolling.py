"""This module unrolls a legal kernel's loops, and gives each core the steps of its blocks."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import cycle
from typing import Any, TypeVar

import numpy as np

from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill.tensors import Array, Ints
from tensormill.tile import indices
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
    Load,
    Loop,
    Statement,
    Store,
    counters_in,
    counts,
    leaves,
    loads_in,
)
from tensormill_codegen.initializing import overwrites
from tensormill_codegen.targets.ascend.legalizing import Legalized
from tensormill_codegen.targets.ascend.pieces import OUTSIDE, Piece, Side, offsets_of, pieces
from tensormill_codegen.targets.ascend.planning import Place
from tensormill_codegen.targets.ascend.scopes import GM, L0A, L0B, L0C, UB
from tensormill_codegen.targets.tpu import tables
from tensormill_codegen.targets.tpu.steps import Block, Step, block_of, immediate, new_view
from tensormill_codegen.views import View

T = TypeVar("T")
# By the memory that is written. They stand for MTE1, and MTE3 or the fixpipe. MTE2 has the rest.
_ENGINES = {L0A: isa.FETCH, L0B: isa.FETCH, GM: isa.STORE, L0C: isa.STORE}
_UNIT = 16


def constant(array: Array) -> View:
    view = new_view(isa.CONSTANTS, array.dtype, array.shape, "")
    block_of(view).content = lambda: np.ascontiguousarray(array)
    return view


class Unroller:
    def __init__(
        self,
        kernel: Legalized,
        places: Mapping[Buffer, Place],
        arrays: Mapping[Buffer, View],
        layer: int,
    ) -> None:
        self._scopes, self._program, self._places = kernel.scopes, kernel.program, places
        self._tables = kernel.tables
        self._views, self._layer, self._cache = dict(arrays), layer, dict[Hashable, Any]()
        every = list(leaves(self._program.body))
        self._fresh = {x for x in every if overwrites(x) and not x.target.buffer.is_global}
        stores = (x for x in every if isinstance(x, Store) and not isinstance(x.value, Load))
        self._vector_ops = {x for x in stores if loads_in(x.value)}
        self._outer = {x: [*counters_in(x.target, *x.operands) - {*x.domain}] for x in every}

    def core(self, blocks: Iterable[int], workspace: int) -> list[Step]:
        """Return one core's steps.

        `workspace` is the address of the DRAM that this core has to itself.
        """
        self._steps, self._workspace, grid = list[Step](), workspace, self._program.grid
        self._slots = {x: cycle(place.addresses) for x, place in self._places.items()}
        for block in blocks:
            self._at = dict(
                zip(grid, map(int, np.unravel_index(block, counts(grid)) if grid else ()))
            )
            self._run(self._program.body)
        return self._steps

    def _add(self, engine: int, opcode: str, *views: View, settings: Ints = ()) -> None:
        self._steps.append(Step(engine, opcode, views, settings, self._layer))

    def _once(self, statement: Store, part: object, make: Callable[[], T]) -> T:
        if (
            key := (statement, part, *(self._at[x] for x in self._outer[statement]))
        ) not in self._cache:
            self._cache[key] = make()
        return self._cache[key]  # type: ignore[no-any-return]

    def _run(self, body: Iterable[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                for self._at[statement.counter] in range(statement.counter.count):  # noqa: B020
                    self._run(statement.body)
                continue
            if statement in self._fresh:
                self._renew(statement.target.buffer)
            if isinstance(statement, Gemm):
                self._gemm(statement)
            elif statement not in self._vector_ops:
                self._copy(statement)
            else:
                self._vector(statement)

    def _renew(self, buffer: Buffer) -> None:
        place, scope = self._places[buffer], self._scopes[buffer]
        address = next(self._slots[buffer]) + self._workspace * (scope == GM)
        block = Block(
            place.addresses.step, place.memory, buffer.where, scope != GM, None, address, True
        )
        view = self._views[buffer] = View.dense(buffer.dtype, place.shape, buffer=block)
        if scope in (L0A, L0B) and place.shape != buffer.shape:
            self._add(_ENGINES[scope], "dma", view, _zero(view))

    def _evaluated(self, roots: list[Value], domain: tuple[Counter, ...]) -> list[Array]:
        known = dict(zip(domain, np.indices(counts(domain), sparse=True)))
        return indices.evaluated(roots, {**self._at, **known})  # type: ignore[dict-item]

    def _offsets(self, load: Load, domain: tuple[Counter, ...]) -> Array:
        flat = indices.dot(load.indices, self._views[load.buffer].strides)
        offsets, inside = self._evaluated([flat, indices.is_inside(load)], domain)
        return np.broadcast_to(np.where(inside, offsets, OUTSIDE), counts(domain))

    def _number(self, value: Value, domain: tuple[Counter, ...]) -> View:
        """Return the value of an expression with no loads."""
        (array,) = self._evaluated([value], domain)
        view = immediate(array.reshape(())) if array.size == 1 else constant(array)
        return view.broadcast(counts(domain))

    def _copy(self, store: Store) -> None:
        value, domain, scope = store.value, store.domain, self._scopes[store.target.buffer]
        if isinstance(value, Load):
            source, is_local = self._views[value.buffer], self._scopes[value.buffer] == scope == UB
        else:
            source = self._once(store, value, lambda: self._number(value, domain))
            is_local = scope == UB and block_of(source).memory == isa.IMMEDIATE

        def cut() -> list[Piece]:
            if isinstance(value, Load):
                origins = self._offsets(value, domain)
            else:
                origins = offsets_of(source.shape, source.strides)
            return list(pieces(self._offsets(store.target, domain), origins))

        how = (isa.VECTOR, "move") if is_local else (_ENGINES.get(scope, isa.LOAD), "dma")
        for piece in self._once(store, "pieces", cut):
            out = _part(self._views[store.target.buffer], piece.shape, piece.target)
            self._add(
                *how, out, _part(source, piece.shape, piece.source) if piece.source else _zero(out)
            )

    def _operand(self, store: Store, x: Value) -> View:
        if not isinstance(x, Load):
            return self._once(store, x, lambda: self._number(x, store.domain))
        (piece,) = self._once(store, x, lambda: list(pieces(*[self._offsets(x, store.domain)] * 2)))
        return _part(self._views[x.buffer], piece.shape, piece.target)

    def _vector(self, store: Store) -> None:
        op, views = (
            store.value,
            [self._operand(store, x) for x in (store.target, *store.value.operands)],
        )
        if op.op not in tables.FUNCTIONS:
            self._add(isa.VECTOR, op.op, *views)
            return
        cubics, scale = tables.table(op.op)
        self._renew(self._tables[op.op])
        table = self._views[self._tables[op.op]]
        self._add(isa.LOAD, "dma", table, self._cache.setdefault(op.op, constant(cubics)))
        self._add(isa.VECTOR, "lookup", *views, table, immediate(np.asarray(scale)))

    def _gemm(self, gemm: Gemm) -> None:
        """Add a product's steps.

        The matrix instruction takes matrices as images of one row, and weights in panels.
        """
        sums, left, right = (self._views[x.buffer] for x in gemm.operands)  # type: ignore[attr-defined]
        sums, left = (
            x.restrided((1, x.shape[1], 1, x.shape[0]), (0, 1, 0, x.shape[1])) for x in (sums, left)
        )
        panels = right.split(1, right.shape[1] // _UNIT, _UNIT).axes((1, 0, 2))
        self._add(isa.MATRIX, "matrix", sums, left, panels, settings=(*isa.Window(), 1))


def _part(view: View, shape: Ints, side: Side) -> View:
    return View(view.buffer, view.dtype, shape, side.strides, side.offset)


def _zero(like: View) -> View:
    return immediate(np.zeros((), like.dtype)).broadcast(like.shape)

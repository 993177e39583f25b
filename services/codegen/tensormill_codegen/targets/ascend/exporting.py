"""This module writes a kernel as AscendNPU IR: HIVM ops on tensors, for the vendor's pipeline.

That pipeline places the buffers and the flags itself.
"""

import re
from collections.abc import Iterable

import numpy as np

from tensormill.ir import top
from tensormill.ir.decompose import decomposed
from tensormill.ir.dtypes import BF16
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, F16, F32, I8, I32, DType, Ints
from tensormill.tile import indices
from tensormill.tile.program import (
    Buffer,
    Counter,
    Gemm,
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
from tensormill_codegen.targets.ascend.accesses import Accesses
from tensormill_codegen.targets.ascend.hivm import (
    Domain,
    Ssa,
    box,
    dynamic,
    listed,
    shaped,
    typed,
)
from tensormill_codegen.targets.ascend.scopes import is_zeroing

_WITH_A_SCALAR = {name: f"v{name}" for name in ("add", "mul", "max", "min")}
_VECTOR = _WITH_A_SCALAR | {name: f"v{name}" for name in ("sub", "div", "abs", "sqrt", "exp")}
_VECTOR |= {"log": "vln", "select": "vsel", "cast": "vcast", "tanh": "vtanh", "erf": "verf"}
_LOGICAL = {name: f"v{name}" for name in ("and", "or", "not")}
_VECTOR |= _LOGICAL
_CASTS = {(I8, F16), (I32, F32), (F16, F32), (BF16, F32), (F32, F16), (F32, BF16)}
_COMPARISONS = {"equal": "eq", "less": "lt", "less_equal": "le"}
_ARGUMENTS = (
    ("ffts_base_address", "i64"),
    ("sync_block_lock", "memref<?xi8>"),
    ("workspace", "memref<?xi8>"),
)


def to_text(program: Program, number: int, cores: int) -> str:
    return "".join(f"{line}\n" for line in _Exporter(program).function(number, cores))


class _Exporter(Accesses):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program
        # Sums that are zero so far, with the number of loops around their zeroing.
        self._zeroed: dict[Buffer, int] = {}

    def function(self, number: int, cores: int) -> list[str]:
        program = self._program
        arguments = [
            f"%{x}: {kind} {{hacc.arg_type = #hacc.arg_type<{x}>}}" for x, kind in _ARGUMENTS
        ]
        for side, arrays in ("input", program.inputs), ("output", program.outputs):
            for n, x in enumerate(arrays):
                self._values[x] = Ssa(f"%{side}{n}", shaped("memref", [x.size], x.dtype))
                arguments.append(typed(self._values[x]).replace(" :", ":"))
        core = self._op("hivm.hir.get_block_idx -> i64", "i64")
        core = self._op(f"arith.index_cast {core.name} : i64 to index", "index")
        block, ends = (
            Counter(program.blocks),
            [self._index(indices.index(n)) for n in (program.blocks, cores)],
        )
        self._values[block] = self._fresh("index")
        span = f"{core.name} to {ends[0].name} step {ends[1].name}"
        self._say(f"scf.for {self._values[block].name} = {span} {{")
        self._scalars.append({})
        for counter, place in zip(program.grid, indices.unravel(block, counts(program.grid))):
            self._values[counter] = self._index(place)
        self._body(program.body)
        name = "_".join([*re.findall("[A-Za-z0-9]+", program.name), *[str(number)] * bool(number)])
        kinds = "attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>}"
        head = f"func.func @kernel_{name}(\n    " + ",\n    ".join(arguments) + f")\n    {kinds} {{"
        return [head, *self._lines, "  }", "  return", "}"]

    def _body(self, body: Iterable[Statement]) -> None:
        for statement in body:
            self._where = statement.where
            if isinstance(statement, Loop):
                self._loop(statement)
            elif isinstance(statement, Gemm):
                self._gemm(statement)
            elif is_zeroing(statement) and self._is_next_summed(statement):
                self._zeroed[statement.target.buffer] = len(self._loops)
                self._values[statement.target.buffer] = self._empty(
                    statement.target.buffer.shape, statement.value.dtype
                )
            else:
                self._store(statement)

    def _is_next_summed(self, zeroing: Store) -> bool:
        """Tell whether the zeroed buffer's next use is as a product's sum.

        If so, the product starts the sum itself, which lets the vendor keep it in L0C.
        """
        every, buffer = list(leaves(self._program.body)), zeroing.target.buffer
        later = every[every.index(zeroing) + 1 :]
        users = [
            x for x in later if any(y.buffer is buffer for y in loads_in(x.target, *x.operands))
        ]
        if not (users and isinstance(users[0], Gemm) and users[0].target.buffer is buffer):
            return False
        return all(users[0] in leaves(loop.body) for loop in self._loops)

    def _loop(self, loop: Loop) -> None:
        inside, every = list(leaves(loop.body)), list(leaves(self._program.body))
        outside = (x for x in every if x not in inside)
        shared = {y.buffer for x in outside for y in loads_in(x.target, *x.operands)}
        written = dict.fromkeys(x.target.buffer for x in inside if not x.target.buffer.is_global)
        carried = [x for x in written if x in shared]
        first = [self._values.get(x) or self._empty(x.shape or (1,), x.dtype) for x in carried]
        zero, count, one = (self._index(indices.index(n)).name for n in (0, loop.counter.count, 1))
        self._values |= {
            x: self._fresh(start.type, start.shape) for x, start in zip(carried, first)
        }
        self._values[loop.counter] = counter = self._fresh("index")
        results = [self._fresh(x.type, x.shape) for x in first]
        head = f"scf.for {counter.name} = {zero} to {count} step {one}"
        if carried:
            starts = ", ".join(f"{self._values[x].name} = {y.name}" for x, y in zip(carried, first))
            names, kinds = typed(*results).split(" : ")
            head = f"{names} = {head} iter_args({starts}) -> ({kinds})"
        self._say(f"{head} {{")
        self._scalars, self._loops = [*self._scalars, {}], [*self._loops, loop]
        self._body(loop.body)
        if carried:
            self._say(f"scf.yield {typed(*(self._values[x] for x in carried))}")
        self._scalars, self._loops = self._scalars[:-1], self._loops[:-1]
        self._say("}")
        self._values |= dict(zip(carried, results))

    def _gemm(self, gemm: Gemm) -> None:
        (row, column), buffer = gemm.domain, gemm.target.buffer
        left, right = (
            self._whole(gemm.left, (row, gemm.depth)),
            self._whole(gemm.right, (gemm.depth, column)),
        )
        starts = self._number(np.array(buffer in self._zeroed))
        if loops := self._loops[self._zeroed.pop(buffer, len(self._loops)) :]:
            iterations = self._index(indices.dot([x.counter for x in loops], [1] * len(loops)))
            zero = self._index(indices.index(0))
            starts = self._op(f"arith.cmpi eq, {iterations.name}, {zero.name} : index", "i1")
        sizes = (self._index(indices.index(x.count)) for x in (row, gemm.depth, column))
        self._values[buffer] = self._hivm(
            "mmadL1", [left, right, starts, *sizes], self._values[buffer]
        )

    def _store(self, store: Store) -> None:
        target, domain = store.target, store.domain or (Counter(1),)
        value = self._whole(store.value, domain)
        if not target.buffer.is_global:
            if not indices.is_whole(target, store.domain):
                raise self._refuse("writing a part of a buffer")
            self._values[target.buffer] = value
            return
        window, sizes = self._window(target, domain, counts(domain))
        if sizes != list(value.shape):
            kind = shaped("tensor", dynamic(sizes), target.dtype)
            value = self._op(
                f"tensor.extract_slice {value.name}{box(sizes)} : {value.type} to {kind}", kind
            )
        self._say(f"hivm.hir.store ins({typed(value)}) outs({typed(window)})")

    def _whole(self, value: Value, domain: Domain) -> Ssa:
        return self._broadcast(self._tensor(value, domain), counts(domain), value.dtype)

    def _broadcast(self, x: Ssa, shape: Ints, dtype: DType) -> Ssa:
        if x.shape == shape:
            return x
        axes = [n for n, (given, size) in enumerate(zip(x.shape, shape)) if given != size]
        return self._hivm(
            "vbrc", [x], self._empty(shape, dtype), f" broadcast_dims = {listed(axes)}" * bool(axes)
        )

    def _tensor(self, root: Value, domain: Domain) -> Ssa:
        """Emit a scalar, or a tensor with the domain's axes, of size 1 where it does not vary."""

        def is_known(x: Value) -> bool:
            return x.op in _VECTOR or x.op in _COMPARISONS

        def simpler(x: Value) -> Value | None:
            if isinstance(x, top.Cast) and (x.x.dtype, x.to) == (I8, F32):
                return top.Cast(top.Cast(x.x, F16), F32)
            return decomposed(x, is_known) if loads_in(x) and not is_known(x) else None

        def is_leaf(x: Value) -> bool:
            return isinstance(x, Load) or not (loads_in(x) or counters_in(x) & set(domain))

        found: dict[Value, Ssa] = {}

        def operand(x: Value) -> Ssa:
            if x not in found:
                found[x] = self._load(x, domain) if isinstance(x, Load) else self._scalar(x)
            return found[x]

        for x in post_order([root := indices.rewriter(simpler)(root)], skip=is_leaf):
            used = counters_in(x)
            shape = tuple(n.count if n in used else 1 for n in domain)
            if isinstance(x, Counter):
                found[x] = self._positions(shape)
                continue
            if not is_known(x):
                raise self._refuse(x.op)
            kind = x.operands[-1].dtype
            if not isinstance(x, top.Cast) and kind not in (
                (BOOL,) if x.op in _LOGICAL else (F32, I32)
            ):
                raise self._refuse(f"{x.op} of {kind}")
            operands = list(map(operand, x.operands))
            is_scalar = x.op in _WITH_A_SCALAR and not operands[1].shape
            for n in range(len(operands) - is_scalar):
                operands[n] = self._broadcast(operands[n], shape, x.operands[n].dtype)
            mode = f" compare_mode = <{_COMPARISONS[x.op]}>" if x.op in _COMPARISONS else ""
            if isinstance(x, top.Cast):
                if (kind, x.to) not in _CASTS:
                    raise self._refuse(f"converting {x.x.dtype} to {x.to}")
                mode = " round_mode = <rint>"
            found[x] = self._hivm(
                _VECTOR.get(x.op, "vcmp"), operands, self._empty(shape, x.dtype), mode
            )
        return operand(root)

    def _positions(self, shape: Ints) -> Ssa:
        zero, one = (self._index(indices.index(n)).name for n in (0, 1))
        out, steps = self._empty(shape, I32), ", ".join([one] * len(shape))
        text = f"hivm.hir.varange offset[{zero}] strides[{steps}] outs({typed(out)})"
        return self._op(f"{text} -> {out.type}", out.type, shape)

    def _scalar(self, x: Value) -> Ssa:
        if not counters_in(x):
            return self._number(indices.evaluated([x], {})[0])
        if x.dtype != I32:
            raise self._refuse(f"a counter as {x.dtype}")
        return self._op(f"arith.index_cast {self._index(x).name} : index to i32", "i32")

"""This module builds one kernel as an MLIR function, in the order that the Python code runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import func, scf

from tensormill.ir import sizes
from tensormill.ir.dialect import element_type
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.tensors import BOOL, I32, I64, DType
from tensormill_codegen.kernel.values import Index, Position, Vector, smaller

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Memory:
    """This is a flat array of one type. Booleans are stored as bytes."""

    kb: "KernelBuilder"
    memref: Any
    dtype: DType
    # Where position 0 is.
    start: Position = 0

    @property
    def _stored(self) -> DType:
        return _BYTE if self.dtype == BOOL else self.dtype

    def load(self, at: Position, lanes: int = 1, stride: int = 1) -> Vector:
        if stride != 1 or lanes == 1:
            count = lanes if stride else 1
            return self.collect([at + lane * stride for lane in range(count)]).broadcast(lanes)
        kb, stored = self.kb, self._stored
        loaded = kb.emit("vector.load", kb.vector_type(stored, lanes), self._at(at))
        return Vector(kb, loaded, stored, lanes).to(self.dtype)

    def collect(self, positions: Sequence[Position]) -> Vector:
        """Load a lane from each position."""
        element = self.memref.type.element_type
        scalars = [self.kb.emit("memref.load", element, self._at(at)) for at in positions]
        return self.kb.from_scalars(scalars, self._stored).to(self.dtype)

    def store(self, at: Position, vector: Vector, stride: int = 1) -> None:
        assert vector.dtype == self.dtype, f"storing {vector.dtype} as {self.dtype}"
        stored = vector.to(self._stored)
        if stride == 1 and vector.lanes > 1:
            ir.Operation.create("vector.store", [], [stored.value, *self._at(at)])
            return
        for lane in range(vector.lanes):
            operands = [stored.scalar(lane), *self._at(at + lane * stride)]
            ir.Operation.create("memref.store", [], operands)

    def load_where(self, at: Position, mask: Vector) -> Vector:
        """Load neighbours, with zeros where the mask is not set. Those need not exist."""
        zeros = self.kb.constant(0, self._stored, mask.lanes)
        operands = [*self._at(at), mask.value, zeros.value]
        loaded = self.kb.emit("vector.maskedload", zeros.value.type, operands)
        return Vector(self.kb, loaded, self._stored, mask.lanes).to(self.dtype)

    def load_first(self, at: Position, lanes: int, stride: int, count: Position) -> Vector:
        """Load as `load` does, where only `count` lanes exist. The others hold anything."""
        if stride == 1:
            return self.load_where(at, self.kb.first_lanes(count, lanes))
        if not stride:
            return self.load(at, lanes, stride)
        return self.collect([at + smaller(count - 1, lane) * stride for lane in range(lanes)])

    def store_where(self, at: Position, vector: Vector, mask: Vector) -> None:
        operands = [*self._at(at), mask.value, vector.to(self._stored).value]
        ir.Operation.create("vector.maskedstore", [], operands)

    def prefetch(self, at: Position) -> None:
        """Ask for the cache line in level 2. The position need not be inside the array."""
        attributes = {
            "isWrite": ir.BoolAttr.get(False),
            "localityHint": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 2),
            "isDataCache": ir.BoolAttr.get(True),
        }
        ir.Operation.create("memref.prefetch", [], self._at(at), attributes)

    def address(self, at: Position) -> Position:
        """Return an element's address in bytes, for a function of the runtime."""
        base = self.kb.emit(
            "memref.extract_aligned_pointer_as_index", ir.IndexType.get(), [self.memref]
        )
        return Index(self.kb, base) + (at + self.start) * self.dtype.itemsize

    def _at(self, at: Position) -> list[Any]:
        return [self.memref, self.kb.index_value(at + self.start)]


class KernelBuilder:
    """A builder emits one kernel, inside `with kb.body():`.

    Arguments are added as they are asked for.
    """

    has_c_library, has_f16 = True, False
    # Whether a later compiler treats floats as if they were real numbers.
    may_reorder_sums = False
    # Whether a value of one lane is a scalar to MLIR too.
    has_scalars = False
    _RETURN = "func.return"

    def __init__(self, module: Any, name: str, has_fma: bool) -> None:
        self.has_fma = has_fma
        self._module = module
        self._function = self._declare(name)
        self._entry = self._function.regions[0].blocks.append()
        self._constants: dict[object, Any] = {}
        self._types: dict[tuple[DType, int], Any] = {}

    def _declare(self, name: str) -> Any:
        return func.FuncOp(name, ([], []), ip=ir.InsertionPoint(self._module.body))

    def held(self, dtype: DType) -> DType:
        """Return the type of a vector of such values.

        Half-precision floats are held as their bits, which any chip can hold.
        """
        return np.dtype(np.uint16) if dtype in HALF_TYPES else dtype

    def quick(self, name: str, *operands: Vector) -> Vector | None:
        """Use the target's one instruction for an op on floats, if it has one.

        `max` and `min` keep NaN. `div` and `exp2` are within two units of the last place. A divisor
        must be below 2^126, and `exp2` gives 0 for a denormal result.
        """
        return None

    def fail_if(self, condition: Vector, status: int) -> None:
        """Make the run end with this status. The kernel goes on, so it must still be safe."""
        raise NotImplementedError

    @contextmanager
    def body(self) -> Iterator[None]:
        with ir.InsertionPoint(self._entry):
            yield
            ir.Operation.create(self._RETURN)
        arguments = [argument.type for argument in self._entry.arguments]
        signature = ir.TypeAttr.get(ir.FunctionType.get(arguments, []))
        self._function.attributes["function_type"] = signature

    def memory_argument(self, dtype: DType, length: int) -> Memory:
        element = element_type(_BYTE if dtype == BOOL else dtype, signless=True)
        memref = ir.MemRefType.get([length], element)
        return Memory(self, self._entry.add_argument(memref, ir.Location.unknown()), dtype)

    def index_argument(self) -> Index:
        return Index(self, self._entry.add_argument(ir.IndexType.get(), ir.Location.unknown()))

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any:
        return ir.Operation.create(op, [result], operands, attributes).result

    def vector_type(self, dtype: DType, lanes: int) -> Any:
        if (dtype, lanes) not in self._types:
            element = element_type(dtype, signless=True)
            is_scalar = lanes == 1 and self.has_scalars
            self._types[dtype, lanes] = (
                element if is_scalar else ir.VectorType.get([lanes], element)
            )
        return self._types[dtype, lanes]

    def _constant(self, key: object, attribute: Callable[[], Any]) -> Any:
        if key not in self._constants:
            value = attribute()
            with ir.InsertionPoint.at_block_begin(self._entry):
                self._constants[key] = self.emit("arith.constant", value.type, [], value=value)
        return self._constants[key]

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Vector:
        if sizes.is_open(number):
            return self.to_vector(number).to(dtype).broadcast(lanes)
        with np.errstate(over="ignore"):
            exact = np.array(number).astype(dtype)

        def splat() -> Any:
            element = element_type(dtype, signless=True)
            if dtype.kind == "f":
                scalar = ir.FloatAttr.get(element, float(exact))
            else:
                scalar = ir.IntegerAttr.get(element, int(exact.view(f"i{dtype.itemsize}")))
            if lanes == 1 and self.has_scalars:
                return scalar
            return ir.DenseElementsAttr.get_splat(self.vector_type(dtype, lanes), scalar)

        return Vector(self, self._constant((exact.tobytes(), dtype, lanes), splat), dtype, lanes)

    def first_lanes(self, count: Position, lanes: int) -> Vector:
        """Return a mask of the first `count` lanes."""
        numbers = self.from_scalars([self.constant(n, I32).scalar() for n in range(lanes)], I32)
        return numbers < self.to_vector(smaller(count, lanes)).to(I32)

    def size_value(self, size: int) -> Any:
        """Return the MLIR value of an open size."""
        raise NotImplementedError("this target takes only specialized graphs")

    def index_value(self, position: Position) -> Any:
        if isinstance(position, sizes.Size):
            return self.size_value(position)
        if isinstance(position, int):
            return self._constant(
                position, lambda: ir.IntegerAttr.get(ir.IndexType.get(), position)
            )
        if not position.offset:
            return position.base
        operands = [position.base, self.index_value(position.offset)]
        return self.emit("arith.addi", position.base.type, operands)

    def to_vector(self, position: Position) -> Vector:
        cast = self.emit("arith.index_cast", element_type(I64), [self.index_value(position)])
        return self.from_scalars([cast], I64)

    def from_scalars(self, scalars: Sequence[Any], dtype: DType) -> Vector:
        lanes = len(scalars)
        if lanes == 1 and self.has_scalars:
            return Vector(self, scalars[0], dtype, 1)
        op = "vector.from_elements" if lanes > 1 else "vector.broadcast"
        return Vector(self, self.emit(op, self.vector_type(dtype, lanes), scalars), dtype, lanes)

    def _callee(self, name: str, operands: Sequence[Any], *results: Any) -> Any:
        if name not in ir.SymbolTable(self._module.operation):
            at_start = ir.InsertionPoint.at_block_begin(self._module.body)
            func.FuncOp(name, (operands, [*results]), visibility="private", ip=at_start)
        return ir.FlatSymbolRefAttr.get(name)

    def call(self, name: str, *operands: Vector) -> Vector:
        """Call an outside function of scalars on each lane. All types are the same."""
        element = operands[0].value.type.element_type
        callee = self._callee(name, [element] * len(operands), element)
        results = [
            self.emit("func.call", element, [x.scalar(lane) for x in operands], callee=callee)
            for lane in range(operands[0].lanes)
        ]
        return self.from_scalars(results, operands[0].dtype)

    def call_runtime(self, name: str, *arguments: Position) -> None:
        """Call a function of 64-bit integers and addresses, which returns nothing."""
        values = [*map(self.index_value, arguments)]
        callee = self._callee(name, [value.type for value in values])
        ir.Operation.create("func.call", [], values, {"callee": callee})

    def intrinsic(self, name: str, like: Vector, *operands: Vector) -> Vector:
        """Call one of LLVM's intrinsics, whose result has the type of `like`."""
        values, result = [x.value for x in operands], like.value.type
        callee = self._callee(f"llvm.{name}", [value.type for value in values], result)
        called = self.emit("func.call", result, values, callee=callee)
        return Vector(self, called, like.dtype, like.lanes)

    def loop(
        self, stop: Position, start: Position = 0, carry: list[Vector] | None = None
    ) -> Iterator[Position]:
        """Emit a loop, as in `for i in kb.loop(n)`. The body is traced once.

        What the body leaves in `carry` goes to the next iteration, and is there after the last.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
            yield from range(start, stop)
            return
        state = [] if carry is None else carry

        def rebind(values: Sequence[Any]) -> None:
            state[:] = [Vector(self, v, old.dtype, old.lanes) for v, old in zip(values, state)]

        bounds = map(self.index_value, (start, stop, 1))
        op = scf.ForOp(*bounds, [vector.value for vector in state])
        with ir.InsertionPoint(op.body):
            rebind(op.inner_iter_args)
            yield Index(self, op.induction_variable)
            scf.YieldOp([vector.value for vector in state])
        rebind(op.results)

    def chunks(
        self, length: Position, size: int, carry: list[Vector] | None = None, unit: int = 1
    ) -> Iterator[tuple[Position, int]]:
        """Yield starts and sizes that cover `length`: a loop over whole chunks, then the rest.

        A rest that only the run knows takes loops over ever narrower chunks, down to `unit`, which
        the length is a multiple of.
        """
        for chunk in self.loop(length // size, carry=carry):
            yield chunk * size, size
        done, rest = length - length % size, length % size
        if isinstance(rest, int):
            yield from [(done, rest)] * bool(rest)
        elif size > unit:
            narrower = max(size // 4 // unit, 1) * unit
            for start, width in self.chunks(rest, narrower, carry, unit):
                yield done + start, width

    def branches(self, condition: Vector | bool) -> Iterator[bool]:
        """Emit a branch, as in `for taken in kb.branches(c)`. The body is traced for each way."""
        if isinstance(condition, bool):
            yield condition
            return
        if isinstance(condition, sizes.Condition):
            condition = self.to_vector(condition.slack) >= 0
        op = scf.IfOp(condition.scalar(), has_else=True)
        for taken, block in (True, op.then_block), (False, op.else_block):
            with ir.InsertionPoint(block):
                yield taken
                scf.YieldOp([])

    def when(self, condition: Vector | bool) -> Iterator[None]:
        """Emit a body that runs only if `c` holds, as in `for _ in kb.when(c)`."""
        return (None for taken in self.branches(condition) if taken)

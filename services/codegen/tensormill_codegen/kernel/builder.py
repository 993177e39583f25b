"""This module builds one kernel as an MLIR function, in the order that the Python code runs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import func, scf

from tensormill.ir import sizes
from tensormill.ir.dialect import element_type
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.tensors import I32, I64, DType
from tensormill_codegen.kernel.values import Index, Position, Vector, smaller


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
        self._emitted: dict[Hashable, Any] = {}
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

    def index_argument(self) -> Index:
        return Index(self, self._entry.add_argument(ir.IndexType.get(), ir.Location.unknown()))

    def emit(self, op: str, result: Any, operands: Sequence[Any], **attributes: Any) -> Any:
        return ir.Operation.create(op, [result], operands, attributes).result

    def assembly(self, text: str, constraints: str, *operands: Any, is_fixed: bool = False) -> Any:
        """Emit inline assembly that gives a value like its last operand. If fixed, it stays put."""
        flags = {"has_side_effects": ir.UnitAttr.get()} if is_fixed else {}
        texts = {
            "asm_string": ir.StringAttr.get(text),
            "constraints": ir.StringAttr.get(constraints),
        }
        return self.emit("llvm.inline_asm", operands[-1].type, operands, **texts, **flags)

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

        value = self._constant((exact.tobytes(), dtype, lanes), splat)
        return Vector(self, value, dtype, lanes, exact)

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
        return self.on_indices("arith.addi", position.base, self.index_value(position.offset))

    def on_indices(self, op: str, x: Any, y: Any) -> Any:
        return self.once((op, x, y), lambda: self.emit(op, x.type, [x, y]))

    def once(self, key: Hashable, emit: Callable[[], Any]) -> Any:
        """Emit a value that has no effects, unless the block at hand has it already."""
        key = ir.InsertionPoint.current.block, key
        if (value := self._emitted.get(key)) is None:
            value = self._emitted[key] = emit()
        return value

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

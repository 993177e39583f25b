"""The `tpu` dialect shows the instructions as MLIR, on strided memrefs of the chip's memories.

It is built from the decoded binary, so it shows what really runs.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from mlir import ir
from mlir.dialects import func, irdl

from tensormill.ir import dialect
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import Binary, immediate
from tensormill.runtime.tpu.isa import Instruction, Operand

# By op: its operands, the first of which it writes. Every one has the same attributes.
_OPS = {
    "dma": ("to", "from"),
    "matrix": ("sums", "inputs", "weights"),
    "lookup": ("out", "x", "table", "scale"),
    "requantize": ("out", "x", "bias", "multiplier", "shift"),
    "vector1": ("out", "x"),
    "vector2": ("out", "x", "y"),
    "vector3": ("out", "x", "y", "z"),
    "sync": (),
}


def _declare(name: str, operands: Sequence[str], results: Sequence[str], **attributes: str) -> None:
    def memrefs(names: Sequence[str]) -> tuple[Any, ...]:
        singles = ir.Attribute.parse(
            f"#irdl<variadicity_array[{', '.join(['single'] * len(names))}]>"
        )
        return [irdl.base(base_name="!builtin.memref") for _ in names], list(names), singles

    with ir.InsertionPoint(irdl.operation_(name).body):
        irdl.operands_(*memrefs(operands))
        irdl.results_(*memrefs(results))
        kinds = [irdl.base(base_name=f"#builtin.{kind}") for kind in attributes.values()]
        irdl.attributes_(kinds, list(attributes))


@cache
def _context() -> Any:
    with dialect.context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), ir.InsertionPoint(irdl.dialect("tpu").body):
            _declare("view", (), ["view"], address="integer")
            _declare("immediate", (), ["view"], value="string")
            for name, operands in _OPS.items():
                more = {"op": "string"} if name.startswith("vector") else {}
                _declare(name, operands, (), on="string", settings="dense_array", **more)
        irdl.load_dialects(module)
    return dialect.context()


def to_text(binary: Binary) -> str:
    """Return the binary as verified MLIR, with a function for each entry."""
    names = [memory.name for memory in isa.memories_of(binary.header.chip, 0, 0)]
    with _context(), ir.Location.unknown():
        module = ir.Module.create()
        for number, (entry, stream) in enumerate(zip(binary.header.entries, binary.streams)):
            function = func.FuncOp(f"entry{number}", ([], []), ip=ir.InsertionPoint(module.body))
            with ir.InsertionPoint(function.add_entry_block()):
                _emit(stream, [ir.Location.name(layer) for layer in entry.layers], names)
                func.ReturnOp([])
        module.operation.verify()
        return (
            dialect.text_of(module.operation, enable_debug_info=True, use_local_scope=True) + "\n"
        )


def _emit(stream: Sequence[Instruction], layers: Sequence[Any], memories: Sequence[str]) -> None:
    string, element, i64 = (
        cache(ir.StringAttr.get),
        cache(dialect.element_type),
        ir.IntegerType.get_signless(64),
    )

    @cache
    def view(x: Operand) -> Any:
        is_number = x.memory == isa.IMMEDIATE
        layout = ir.StridedLayoutAttr.get(0, list(x.strides))
        space = None if is_number else string(memories[x.memory])
        memref = ir.MemRefType.get(list(x.shape), element(x.dtype), layout, space)
        if is_number:
            return ir.Operation.create(
                "tpu.immediate", [memref], [], {"value": string(str(immediate(x)))}
            ).result
        return ir.Operation.create(
            "tpu.view", [memref], [], {"address": ir.IntegerAttr.get(i64, x.address)}
        ).result

    for instruction in stream:
        attributes = {
            "on": string(f"{instruction.core}.{isa.ENGINES[instruction.engine]}"),
            "settings": ir.DenseI64ArrayAttr.get(list(instruction.settings)),
        }
        name = (
            instruction.opcode
            if instruction.opcode in _OPS
            else f"vector{len(instruction.operands) - 1}"
        )
        if name != instruction.opcode:
            attributes["op"] = string(instruction.opcode)
        operands = list(map(view, instruction.operands))
        ir.Operation.create(f"tpu.{name}", [], operands, attributes, loc=layers[instruction.layer])

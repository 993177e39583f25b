"""This module converts graphs to MLIR and back."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import cache
from typing import Any

from mlir import ir
from mlir.dialects import func

from tensormill.ir import dialect, sizes, top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph
from tensormill.ir.size_parser import parse_size
from tensormill.ir.value import OPS, InvalidOp, Source, TensorType, Value, require
from tensormill.runtime.engine import spec_of
from tensormill.store.arrays import locate_arrays, put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import F64, Array
from tensormill.v1.stages_pb2 import Module

# Larger constants stay out of the IR.
MAX_INLINE_ELEMENTS = 16
_NAME, _SHAPES, _SYMBOLS = "top.name", "top.shapes", "top.symbols"
_PACK = "builtin.unrealized_conversion_cast"
_STEP = "~"  # before the source op, on a location that is not exact

Stored = tuple[str, str]


def verify(graph: Graph) -> None:
    """Raise `mlir.ir.MLIRError` unless the graph is valid `top`."""
    _to_mlir(graph, {})


def save(graph: Graph, blobs: BlobStore) -> Module:
    """Store the graph, and those of its weights that are not yet in a blob."""
    weights = [x for x in graph.values if isinstance(x, top.Constant) and _is_weight(x)]
    stored = {weight: weight.stored for weight in weights if weight.stored}
    fresh = {str(index): weight for index, weight in enumerate(weights) if not weight.stored}
    if fresh:
        blob = put_arrays(blobs, {key: weight.array for key, weight in fresh.items()})
        stored |= {weight: (blob.sha256, key) for key, weight in fresh.items()}
    bytecode = io.BytesIO()
    _to_mlir(graph, stored).operation.write_bytecode(bytecode)
    digests = sorted({digest for digest, _ in stored.values()})
    return Module(
        bytecode=bytecode.getvalue(),
        weights=map(blobs.describe, digests),
        inputs=map(spec_of, graph.input_infos),
        is_open=not graph.is_fixed,
        is_dynamic=graph.is_dynamic,
        computes_doubles=any(x.dtype == F64 and not x.is_constant for x in graph.values),
        has_blocks=any(isinstance(x, top.InBlocks) for x in graph.values),
    )


def load(module: Module, blobs: BlobStore) -> Graph:
    arrays = {blob.sha256: locate_arrays(blobs, blob.sha256) for blob in module.weights}
    return parse(module.bytecode, lambda digest, key: arrays[digest][key].array)


def to_text(module: Module) -> str:
    with dialect.context():
        operation = ir.Module.parse(module.bytecode).operation
        return dialect.text_of(operation, enable_debug_info=True, use_local_scope=True) + "\n"


def parse(code: str | bytes, weight: Callable[[str, str], Array]) -> Graph:
    """Read MLIR text or bytecode. Each op's declared type must be the one that it infers."""
    with dialect.context(), ir.Location.unknown():
        module, tensor_type = ir.Module.parse(code), cache(dialect.tensor_type)
        main = module.body.operations[0]
        block = main.regions[0].blocks[0]
        inputs = []
        values: dict[Any, Any] = {}
        symbols, shapes = {}, [tuple(argument.type.shape) for argument in block.arguments]
        if _SYMBOLS in main.attributes:
            listed = json.loads(main.attributes[_SYMBOLS].value)
            symbols = {x[0]: sizes.Symbol(*x[:-1], tuple(x[-1])) for x in listed}  # type: ignore[call-arg]
            shapes = parse_size(main.attributes[_SHAPES].value, symbols)
        names = _names(main, "arg_attrs")
        for name, argument, shape in zip(names, block.arguments, shapes, strict=True):
            dtype = dialect.dtype_of(argument.type.element_type)
            inputs.append(top.Input(name, TensorType(dtype, shape)))
            inputs[-1].source = Source(name)
            values[argument] = inputs[-1]
        *body, terminator = block.operations
        for op in body:
            if op.name == _PACK:
                values[op.result] = tuple(values[operand] for operand in op.operands)
                continue
            value = _read_op(op, [values[operand] for operand in op.operands], weight, symbols)
            if tensor_type(value.type) != op.result.type:
                raise InvalidOp(f"{op.name} gives {value.type}, not {op.result.type}")
            value.source = _read_location(op.location)
            values[op.result] = value
        results = [values[operand] for operand in terminator.operands]
        measures = {x.symbol: x for x in values.values() if isinstance(x, top.Measure)}
        return Graph(inputs, dict(zip(_names(main, "res_attrs"), results, strict=True)), measures)


def _is_weight(value: Value) -> bool:
    if not isinstance(value, top.Constant):
        return False
    # The bindings cannot read half-precision or empty dense attributes back.
    return not 0 < value.size <= MAX_INLINE_ELEMENTS or value.dtype in HALF_TYPES


def _to_mlir(graph: Graph, stored: Mapping[Any, Stored]) -> Any:
    with dialect.context(), ir.Location.unknown():
        tensor_type = cache(dialect.tensor_type)
        module = ir.Module.create()
        signature = [
            [tensor_type(value.type) for value in side]
            for side in (graph.inputs, graph.outputs.values())
        ]
        main = func.FuncOp("main", tuple(signature), ip=ir.InsertionPoint(module.body))
        main.attributes["arg_attrs"] = _name_attributes([x.name for x in graph.inputs])
        main.attributes["res_attrs"] = _name_attributes(list(graph.outputs))
        if symbols := dict.fromkeys([*graph.axes, *(s for x in graph.values for s in x.symbols)]):
            main.attributes[_SYMBOLS] = ir.StringAttr.get(json.dumps([*map(astuple, symbols)]))
            shapes = tuple(x.shape for x in graph.inputs)
            main.attributes[_SHAPES] = ir.StringAttr.get(repr(shapes))
        block = main.add_entry_block()
        results: dict[Value, Any] = dict(zip(graph.inputs, block.arguments))
        with ir.InsertionPoint(block):
            for value in graph.values:
                if value not in results:
                    name, attributes = _describe(value, stored)
                    results[value] = ir.Operation.create(
                        f"top.{name}",
                        [tensor_type(value.type)],
                        [*map(_packed, value.by_field([results[x] for x in value.operands]))],
                        attributes,
                        loc=_location(value.source),
                    ).result
            func.ReturnOp([results[value] for value in graph.outputs.values()])
        module.operation.verify()
        return module


def _packed(operand: Any) -> Any:
    if not isinstance(operand, tuple):
        return operand
    return ir.Operation.create(
        _PACK, [ir.TupleType.get_tuple([x.type for x in operand])], operand
    ).result


def _describe(value: Value, stored: Mapping[Any, Stored]) -> tuple[str, dict[str, Any]]:
    if _is_weight(value):
        digest, key = stored.get(value, ("", ""))
        return "weight", {"digest": ir.StringAttr.get(digest), "key": ir.StringAttr.get(key)}
    if isinstance(value, top.Constant):
        return "constant", {"value": dialect.dense_attribute(value.array)}

    def attribute(given: Any, kind: str) -> Any:
        if sizes.is_open(*(given if kind == "Ints" else [given])):
            return ir.StringAttr.get(repr(given))
        return dialect.ATTRIBUTES[kind][1](given)

    fields = value.attribute_fields.items()
    return value.op, {name: attribute(getattr(value, name), kind) for name, kind in fields}


def _read_op(
    op: Any,
    operands: list[Any],
    weight: Callable[[str, str], Array],
    symbols: Mapping[str, sizes.Symbol],
) -> Value:
    name = op.name.removeprefix("top.")
    if name == "weight":
        stored = op.attributes["digest"].value, op.attributes["key"].value
        return top.Constant(weight(*stored), stored)
    if name == "constant":
        return top.Constant(dialect.read_dense_attribute(op.attributes["value"]))
    kind = OPS[name]
    # IRDL lets attributes through that the op does not declare.
    require(len(op.attributes) == len(kind.attribute_fields), f"{op.name} has unknown attributes")
    attributes = {}
    for field, field_kind in kind.attribute_fields.items():
        given = op.attributes[field]
        if field in kind.size_fields and isinstance(given, ir.StringAttr):
            attributes[field] = parse_size(given.value, symbols)
        else:
            is_array = isinstance(given, ir.DenseI64ArrayAttr)
            require(is_array == (field_kind == "Ints"), f"{op.name} has a {field} of another type")
            attributes[field] = dialect.ATTRIBUTES[field_kind][2](given)
    return kind(**dict(zip(kind.operand_fields, operands, strict=True)), **attributes)


def _name_attributes(names: list[str]) -> Any:
    return ir.ArrayAttr.get([ir.DictAttr.get({_NAME: ir.StringAttr.get(name)}) for name in names])


def _names(function: Any, attribute: str) -> list[str]:
    entries = function.attributes[attribute] if attribute in function.attributes else []  # noqa: SIM401
    return [ir.DictAttr(entry)[_NAME].value for entry in entries]


def _location(source: Source | None) -> Any:
    """Nest the names of the tensor, the operator, the node and the layer, less any repeats."""
    if source is None:
        return ir.Location.unknown()
    node = source.node or source.name
    names = [source.name, source.op if source.exact else _STEP + source.op]
    names += [node, source.layer] if source.layer not in ("", node) else [node] * (node != names[0])
    location = None
    for name in reversed(names):
        location = ir.Location.name(name, location)
    return location


def _read_location(location: Any) -> Source | None:
    names = []
    while location.is_a_name():
        names.append(location.name_str)
        location = location.child_loc
    if not names:
        return None
    name, op, node, layer, *_ = *names, "", "", ""
    return Source(name, op.removeprefix(_STEP), not op.startswith(_STEP), node, layer)

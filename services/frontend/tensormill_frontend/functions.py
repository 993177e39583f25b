"""This module expands function bodies: the model's own, and ONNX's definitions of operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from tensormill.ir.sizes import is_open
from tensormill.ir.value import Value
from tensormill_frontend.structure import subgraphs


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, opset: int, inputs: Sequence[object]
) -> onnx.FunctionProto:
    """Return the operator's definition for this node. Its attributes default as the schema's do."""
    api: Any = schema  # its type stubs lack these members
    if versions := [v for v in api.context_dependent_function_opset_versions if v <= opset]:
        types = [type_proto(value).SerializeToString() for value in inputs]
        code = api.get_context_dependent_function_with_opset_version(
            max(versions), node.SerializeToString(), types
        )
    else:
        versions = api.function_opset_versions
        usable = [v for v in versions if v <= opset] or versions[:1]
        code = api.get_function_with_opset_version(max(usable, default=opset))
    body = onnx.FunctionProto.FromString(code)
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    body.attribute_proto.extend(defaults)
    return body


def type_proto(value: object) -> onnx.TypeProto:
    if not isinstance(value, Value):
        return onnx.TypeProto()
    shape = [str(size) if is_open(size) else size for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def specialized(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return the function's nodes, with the call's attributes filled in and absent inputs blank."""
    attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    given = {formal for formal, actual in zip(function.input, call.input) if actual}
    body = onnx.GraphProto(node=function.node)
    _substitute(body, attributes, set(function.input) - given)
    return list(body.node)


def _substitute(
    graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], absent: set[str]
) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for inner in subgraphs(node):
            _substitute(inner, attributes, absent)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]

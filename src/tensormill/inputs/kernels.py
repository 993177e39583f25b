"""This module traces a user's tile kernels for the ONNX nodes that they stand in for."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from tensormill.errors import InputError
from tensormill.inputs.shapes import shape_lists
from tensormill.inputs.sources import model_files
from tensormill.inputs.specs import input_arrays
from tensormill.tensors import Ints, quoted
from tensormill.tile.binding import entries, exact_operator, operator, settings_of
from tensormill.tile.kernels import Tensor, Traceable, Traced
from tensormill.tile.printing import to_text

_DOMAIN, _OP = "tensormill", "Kernel"


def as_model(kernel: object) -> tuple[onnx.ModelProto, bytes]:
    """Return a model of one node, and the kernel for it."""
    if not isinstance(kernel, Traced):
        raise InputError("a kernel needs its inputs' types", "compile kernel.trace(...)")
    program = kernel.candidates[0]
    outputs = (
        [f"output_{n}" for n in range(len(program.outputs))] if program.outputs[1:] else ["output"]
    )
    sides = (
        [_declared(name, x) for name, x in zip(names, buffers)]
        for names, buffers in ((kernel.input_names, program.inputs), (outputs, program.outputs))
    )
    node = helper.make_node(_OP, kernel.input_names, outputs, program.name, domain=_DOMAIN)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_DOMAIN, 1)]
    graph = helper.make_graph([node], program.name, next(sides), next(sides))
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, to_text(kernel.candidates, operator(node)).encode()


def _declared(name: str, x: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def for_model(model: object, options: Mapping[str, Any]) -> bytes:
    """Return the option `kernels` as text.

    An untraced one is traced for each node that it stands for.
    """
    given = list(entries(options["kernels"]))
    texts = [to_text(x.candidates, op) for op, x in given if isinstance(x, Traced)]
    if untraced := {op: x for op, x in given if isinstance(x, Traceable)}:
        if isinstance(model, str | os.PathLike):
            model = model_files(model)[0].read_bytes()
        if isinstance(model, bytes | bytearray):
            with suppress(DecodeError):  # the import stage says what is wrong with the file
                model = onnx.ModelProto.FromString(bytes(model))
        if isinstance(model, onnx.ModelProto):
            bodies = model.graph.node, *(function.node for function in model.functions)
            present = {operator(node) for body in bodies for node in _nodes(body)}
            if unused := untraced.keys() - present:
                raise InputError(
                    f"the model has no operator {min(unused)!r}",
                    f"it has {quoted(sorted(present))}",
                )
            outlines = (_outline(model, shapes) for shapes in _signatures(options))
            traced = [pair for outline in outlines for pair in _trace_nodes(outline, untraced)]
            # With no kernel at all for it, the importer would use its own converter.
            if missed := untraced.keys() - {op for op, _ in traced}:
                raise InputError(
                    f"the kernel for {min(missed)!r} cannot be traced: its node is in a branch or a"
                    " function, or the shapes of its inputs are not known",
                    "fix the model's shapes with --shape, or give a list of traced kernels",
                )
            texts += (text for _, text in traced)
    return "".join(dict.fromkeys(texts)).encode()


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from _nodes(inner for attribute in node.attribute for inner in attribute.g.node)


def _signatures(options: Mapping[str, Any]) -> Iterator[dict[str, Ints]]:
    lists, inputs = shape_lists(options.get("shapes") or {}), options.get("inputs")
    sample = {} if inputs is None or isinstance(inputs, list) else input_arrays(inputs)
    for n in range(max(map(len, lists.values()), default=1)):
        yield {name: x.shape for name, x in sample.items()} | {
            name: tuple(span[0] for span in x[n % len(x)]) for name, x in lists.items()
        }


def _outline(model: onnx.ModelProto, shapes: Mapping[str, Ints]) -> onnx.ModelProto:
    """Return a copy with these input shapes, and with inputs in place of its large weights."""
    graph, weights = model.graph, {x.name: x for x in model.graph.initializer}
    small = {n: x for n, x in weights.items() if not x.external_data and x.ByteSize() < 4096}
    inputs = [
        helper.make_tensor_value_info(x.name, x.type.tensor_type.elem_type, shapes[x.name])
        if x.name in shapes
        else x
        for x in graph.input
        if x.name not in weights
    ]
    inputs += [helper.make_tensor_value_info(n, x.data_type, x.dims) for n, x in weights.items()]
    outline = helper.make_graph(graph.node, "outline", inputs, [], list(small.values()))
    return onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=outline,
    )


def _trace_nodes(
    model: onnx.ModelProto, kernels: Mapping[str, Traceable]
) -> Iterator[tuple[str, str]]:
    """Yield each node's operator and kernel, whose outputs let shape inference go further."""
    for node in model.graph.node:
        if operator(node) not in kernels:
            continue
        try:
            graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        except onnx.shape_inference.InferenceError:
            return
        types = {x.name: x.type.tensor_type for x in (*graph.value_info, *graph.input)}
        found = [
            types[name] for name in node.input if name in types and types[name].HasField("shape")
        ]
        if len(found) == len(node.input) and all(
            size.dim_value for x in found for size in x.shape.dim
        ):
            inputs = (
                Tensor(
                    [n.dim_value for n in x.shape.dim], helper.tensor_dtype_to_np_dtype(x.elem_type)
                )
                for x in found
            )
            traced = kernels[operator(node)].trace(*inputs, **settings_of(node))
            model.graph.value_info.extend(map(_declared, node.output, traced.candidates[0].outputs))
            yield operator(node), to_text(traced.candidates, exact_operator(node))

"""Walks an ONNX graph, with its functions and branches, and builds `top`."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import onnx

import tensormill_frontend.operators  # noqa: F401 (registers the converters)
from tensormill import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import top
from tensormill.ir.dtypes import HALVES
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import EvaluationError, Source, TensorType, Value, require
from tensormill.tensors import F32, Array, DType
from tensormill.v1.stages_pb2 import UnsupportedNode
from tensormill_frontend import functions, runtime_operators, structure
from tensormill_frontend.node import Converter, Node, converter_for
from tensormill_frontend.operators.creation import densify
from tensormill_frontend.reading import Weights, dtype_of
from tensormill_frontend.shapes import real_inputs, static_shape
from tensormill_frontend.structure import domain_of, node_name, text

OLDEST_OPSET, NEWEST_OPSET = 7, 29
# Stands for a tensor whose type is not known, so that the nodes after it can still be checked.
_UNKNOWN = object()
# How a converter trips over operands or attributes of the wrong rank, length or kind.
_MALFORMED = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError)
_AGAIN = "check the input shapes; if they are right, export the model again"


@dataclass(frozen=True)
class Scope:
    opset: int
    # A tensor is a `Value`, a list of them, `_UNKNOWN`, or a function that reads a weight.
    tensors: ChainMap[str, Any]
    # From a tensor's name here to its name in reports. None inside a standard operator's
    # definition, which counts as one node.
    report_name: Callable[[str], str] | None = text


@dataclass
class Importer:
    model: onnx.ModelProto
    weights: Weights
    # Types for the results of refused nodes, so that later nodes can be checked in full.
    stand_ins: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    unsupported: list[UnsupportedNode] = field(default_factory=list)
    # Nodes whose inputs' shapes were not known.
    checked_by_name: int = 0

    def __post_init__(self) -> None:
        self._functions = structure.local_functions(self.model)
        self._known: dict[Value, Array] = {}
        # For each half-precision value, the float32 value that computations use for it.
        self._wide: dict[Value, Value] = {}
        self._names: set[str] = set()
        self._ops = 0

    def run(self) -> Graph | None:
        """None if a node is unsupported, or an input's shape is not fixed."""
        graph = self.model.graph
        scope = Scope(_opset(self.model.opset_import, NEWEST_OPSET), ChainMap())
        infos = real_inputs(graph)
        for info in (*infos, *graph.output):
            if not isinstance(info.name, str) or not info.name or "\0" in info.name:
                raise InputError(
                    f"{info.name!r} is not a valid name", "rename that input or output"
                )
        for info in infos:
            if info.name in scope.tensors:
                raise InputError(f"two inputs are named {info.name!r}", "rename one of them")
            scope.tensors[info.name] = self._guarded(info.name, "input", partial(_input, info))
            self._names.add(info.name)
        outputs = dict(zip((info.name for info in graph.output), self._graph(graph, scope)))
        for name, value in outputs.items():
            if isinstance(value, list):
                self._refuse(name, "output", "an output that is a sequence is not supported")
        inputs = [scope.tensors[info.name] for info in infos]
        if self.unsupported or any(x is _UNKNOWN for x in (*inputs, *outputs.values())):
            return None
        return Graph(inputs, outputs)

    def _refuse(self, name: str, op: str, reason: str) -> None:
        self.unsupported.append(UnsupportedNode(name=text(name), op=text(op), reason=reason))

    def _guarded(self, name: str, op: str, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except UnsupportedError as error:
            self._refuse(name, op, str(error))
            return _UNKNOWN

    def _graph(self, graph: onnx.GraphProto, outer: Scope) -> list[Any]:
        scope = replace(outer, tensors=outer.tensors.new_child())
        for tensor in graph.initializer:
            scope.tensors[tensor.name] = cache(partial(self._weight, tensor, scope))
        for sparse in graph.sparse_initializer:
            scope.tensors[sparse.values.name] = cache(partial(densify, sparse, self.weights))
        return self._nodes(graph.node, [info.name for info in graph.output], scope)

    def _weight(self, tensor: onnx.TensorProto, scope: Scope) -> Value:
        weight = self.weights.constant(tensor)
        self._label(weight, tensor.name, "", scope)
        return weight

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope
    ) -> list[Any]:
        for node in structure.needed_nodes(nodes, outputs):
            if scope.report_name is None:
                results = self._node(node, scope)
            else:
                results = self._reported_node(node, scope)
            for name, result in zip(node.output, results):
                if name:
                    scope.tensors[name] = result
        return [self._guarded(n, "output", partial(_look_up, n, scope)) for n in outputs]

    def _reported_node(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        """Convert a node of the user's, and blame it for what goes wrong."""
        op = text(node.op_type)
        op = f"{text(node.domain)}.{op}" if domain_of(node) else op
        try:
            results = self._node(node, scope)
        except UnsupportedError as error:
            self._refuse(node_name(node), op, str(error))
            results = [_UNKNOWN] * len(node.output)
        except (EvaluationError, *_MALFORMED) as error:
            if not self.unsupported:
                raise InputError(f"node {node_name(node)!r} ({op}): {error}", _AGAIN) from None
            # It may only be that a stand-in is wrong, and the list so far is worth more.
            self.checked_by_name += 1
            results = [_UNKNOWN] * len(node.output)
        if self._ops > limits.MAX_OPS:
            raise UnsupportedError(
                f"the model expands to more than the limit of {limits.MAX_OPS:,} ops",
                "use shorter sequences, or compile it in parts",
            )
        for name, result in zip(node.output, results):
            for value in result if isinstance(result, list) else [result]:
                if name and isinstance(value, Value):
                    self._label(value, name, op, scope, exact=value is result)
        return [self._stand_in(n) if r is _UNKNOWN else r for n, r in zip(node.output, results)]

    def _label(self, value: Value, name: str, op: str, scope: Scope, exact: bool = True) -> None:
        if scope.report_name is None or value.source is not None:
            return
        name = scope.report_name(name)
        source = Source(name, op, exact and name not in self._names)
        self._names.add(name)
        if value in self._wide and self._wide[value].source is None and value.operands:
            self._ops += label(self._wide[value], source)
            source = replace(source, exact=False)
        self._ops += label(value, source)

    def _stand_in(self, name: str) -> Any:
        if self.unsupported and name in self.stand_ins:
            with suppress(InputError):
                return _input(onnx.ValueInfoProto(name=name, type=self.stand_ins[name]))
        return _UNKNOWN

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        if function := self._functions.get(structure.function_key(proto)):
            return self._call(function, proto, scope, _inner_names(function, proto, scope))
        if function := runtime_operators.body(proto):
            return self._call(function, proto, scope, None)
        schema = _schema(proto, scope.opset)
        node = Node(proto, schema, scope.opset, self.weights, self._known)
        inputs = [_look_up(name, scope) if name else None for name in proto.input]
        if proto.op_type == "If":
            return self._branch(node, inputs[0], scope)
        converter = converter_for(proto.op_type, scope.opset)
        if not converter and not functions.has_body(schema):
            raise UnsupportedError("this operator is not supported")
        if any(value is _UNKNOWN for value in inputs):
            self.checked_by_name += 1
            return [_UNKNOWN] * len(proto.output)
        if converter:
            return self._convert(node, converter, inputs)
        body = functions.standard_body(proto, schema, scope.opset, inputs)
        if not body.node:
            raise UnsupportedError("this operator is not supported with these inputs")
        return self._call(body, proto, scope, None)

    def _call(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        caller: Scope,
        report_name: Callable[[str], str] | None,
    ) -> list[Any]:
        fits = len(call.input) <= len(function.input) and len(call.output) <= len(function.output)
        require(fits, "it has more inputs or outputs than its function")
        tensors = {f: _look_up(name, caller) for f, name in zip(function.input, call.input) if name}
        scope = Scope(_opset(function.opset_import, caller.opset), ChainMap(tensors), report_name)
        wanted = [formal for formal, name in zip(function.output, call.output) if name]
        results = iter(self._nodes(functions.specialized(function, call), wanted, scope))
        return [next(results) if name else None for name in call.output]

    def _branch(self, node: Node, condition: Any, scope: Scope) -> list[Any]:
        branches = [node["else_branch"], node["then_branch"]]
        for branch in branches:
            require(len(branch.output) == len(node.proto.output), "a branch has other outputs")
        if condition is _UNKNOWN:
            self.checked_by_name += 1
            return [_UNKNOWN] * len(node.proto.output)
        if not condition.is_constant and scope.report_name:
            for branch in branches:  # to list what else is unsupported in them
                with suppress(InputError):  # a branch need not be valid for these shapes
                    self._graph(branch, scope)
        return self._graph(branches[bool(node.integer(condition, "condition"))], scope)

    def _convert(self, node: Node, converter: Converter, inputs: list[Any]) -> Sequence[Any]:
        halves: dict[str, DType] = {}
        for index, value in enumerate([] if converter.keeps_halves else inputs):
            if isinstance(value, Value) and value.dtype in HALVES:
                halves[_formal(node.schema.inputs, index)] = value.dtype
                inputs[index] = self._wide.setdefault(value, top.Cast(value, F32))
        result = converter.convert(node, *inputs)
        node.refuse_unread()
        results = list(result) if isinstance(result, tuple) else [result]
        for index in range(len(results), len(node.proto.output)):
            if node.wants(index):
                raise UnsupportedError(f"its output {index + 1} is not supported")
        for index, wide in enumerate(results if halves else []):
            half = halves.get(_formal(node.schema.outputs, index))
            if half is not None and wide is not None:
                results[index] = top.Cast(wide, half)
                self._wide[results[index]] = wide
        return results


def _formal(parameters: Sequence[Any], index: int) -> str:
    """The type variable of an input or output. The last may be variadic."""
    return str(parameters[min(index, len(parameters) - 1)].type_str)


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    version = next((entry.version for entry in imports if not domain_of(entry)), default)
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise UnsupportedError(
            f"the model uses opset {version}; tensormill reads {OLDEST_OPSET} to {NEWEST_OPSET}",
            "export it with an opset in that range, or convert it with onnx.version_converter",
        )
    return version


def _schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema:
    if domain_of(node):
        raise UnsupportedError(f"operators of the domain {node.domain!r} are not supported")
    try:
        return onnx.defs.get_schema(text(node.op_type), opset)
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"opset {opset} has no such operator") from None


def _input(info: onnx.ValueInfoProto) -> Any:
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError("an input that is not a tensor is not supported")
    dtype, shape = dtype_of(info.type.tensor_type.elem_type), static_shape(info)
    if shape is None:
        return _UNKNOWN
    value = top.Input(info.name, TensorType(dtype, shape))
    value.source = Source(info.name)
    return value


def _look_up(name: str, scope: Scope) -> Any:
    if name not in scope.tensors:
        raise InputError(
            f"tensor {name!r} is read, but nothing computes it", "export the model again"
        )
    found = scope.tensors[name]
    return found() if callable(found) else found


def _inner_names(
    function: onnx.FunctionProto, call: onnx.NodeProto, scope: Scope
) -> Callable[[str], str] | None:
    """A function's results take the caller's names, and its other tensors go under the first."""
    outer = scope.report_name
    if outer is None:
        return None
    results: Mapping[str, str] = dict(zip(function.output, call.output))
    prefix = text(next(filter(None, call.output)))
    return lambda name: outer(results.get(name) or f"{prefix}/{text(name)}")

"""This module walks an ONNX graph, with its functions and branches, and builds `top`.

One scoped walk serves local functions, branches and the standard's function bodies.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import onnx

import tensormill_frontend.classical
import tensormill_frontend.operators  # noqa: F401 (these register the converters)
from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir import top
from tensormill.ir.binding import resizer
from tensormill.ir.contents import Contents
from tensormill.ir.graph import Graph, label, post_order
from tensormill.ir.looping import Body, Loops
from tensormill.ir.sizes import Symbol, symbols_in
from tensormill.ir.value import (
    EvaluationError,
    Source,
    TensorType,
    Value,
    collecting_checks,
    require,
)
from tensormill.tensors import Ints
from tensormill.v1.stages_pb2 import UnsupportedNode
from tensormill_frontend import control_flow, functions, structure
from tensormill_frontend.converting import Converting
from tensormill_frontend.kernels import Kernels
from tensormill_frontend.microsoft import quantized
from tensormill_frontend.microsoft.declaring import SCHEMAS
from tensormill_frontend.naming import NodeNames
from tensormill_frontend.node import Node, converter_for
from tensormill_frontend.open_axes import narrower_axes
from tensormill_frontend.operators.creation import densify
from tensormill_frontend.reader import CHECK_SHAPES
from tensormill_frontend.reading import FourBits, Weights, dtype_of
from tensormill_frontend.results import values_in, with_checks, with_values
from tensormill_frontend.shapes import like_inputs, real_inputs, static_shape
from tensormill_frontend.structure import domain_of, node_name, text

OLDEST_OPSET, NEWEST_OPSET = 7, 29
# Stands for a tensor whose type is not known, so that the nodes after it can still be checked.
_UNKNOWN = object()
# How a converter trips over operands or attributes of the wrong rank or length.
_MALFORMED = (ValueError, LookupError, ArithmeticError, onnx.shape_inference.InferenceError)
_SUPPLY = "An ONNX function can stand in for it, with --functions, or a kernel, with --kernels"


@dataclass(frozen=True)
class Scope:
    opset: int
    # A tensor is a `Value`, a list of them, None for an empty optional, `_UNKNOWN`,
    # or a function that reads a weight.
    tensors: ChainMap[str, Any]
    # From a tensor's name here to its name in reports. None inside a standard operator's
    # definition, which counts as one node.
    report_name: Callable[[str], str] | None = text
    # The loop body that these nodes are in, and the counters of the loops around them.
    region: Ints = ()
    counters: Ints = ()
    # The values from outside that body, as they have entered it.
    entered: dict[Value, Value] = field(default_factory=dict)


class _Unknown(Exception):
    """This error says that a node reads a tensor that is `_UNKNOWN`."""


class _Narrower(Exception):
    """A node rules out an axis's smallest sizes. Starting again without them keeps sizes simple."""


@dataclass
class Importer:
    model: onnx.ModelProto
    weights: Weights
    kernels: Kernels = field(default_factory=Kernels)
    # Those of the inputs that have open axes.
    shapes: Mapping[str, Ints] = field(default_factory=dict)
    # Types for the results of refused nodes, so that later nodes can be checked in full.
    stand_ins: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    unrolls: bool = False
    unsupported: list[UnsupportedNode] = field(default_factory=list)
    # Nodes whose inputs' shapes were not known.
    checked_by_name: int = 0

    def __post_init__(self) -> None:
        self._functions = structure.local_functions(self.model)
        self._loops, self._converting = Loops(Contents()), Converting()
        self._numbers = itertools.count()
        self._names: set[str] = set()
        self.naming = NodeNames(self.model.graph)
        self._ops = self._unrolled = 0
        self.has_loops = False

    def run(self) -> Graph | None:
        """Return the graph, or None if a node is unsupported or an input has no shape."""
        while True:
            try:
                return self._run()
            except _Narrower as found:
                resize = resizer({old: new.size for old, new in found.args[0].items()})
                self.shapes = {name: (*map(resize, shape),) for name, shape in self.shapes.items()}
                self.unsupported, self.checked_by_name = [], 0
                self.__post_init__()

    def _run(self) -> Graph | None:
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
            scope.tensors[info.name] = self._guarded(
                info.name, "input", partial(_input, info, self.shapes.get(info.name))
            )
            self._names.add(info.name)
        names = [info.name for info in graph.output]
        outputs = dict(zip(names, self._nodes(graph.node, names, self._with_weights(graph, scope))))
        for name, value in outputs.items():
            if value is None or isinstance(value, list):
                kind = "a sequence" if value is not None else "an empty optional"
                self._refuse(name, "output", f"an output that is {kind} is not supported")
        inputs = [scope.tensors[info.name] for info in infos]
        if self.unsupported or any(x is _UNKNOWN for x in (*inputs, *outputs.values())):
            return None
        return Graph(inputs, outputs, self._loops.contents.measures)

    def _refuse(self, name: str, op: str, reason: str) -> None:
        node = UnsupportedNode(name=text(name), op=text(op), reason=reason)
        if not self._unrolled or node not in self.unsupported:  # a loop's body comes round again
            self.unsupported.append(node)

    def _guarded(self, name: str, op: str, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except UnsupportedError as error:
            self._refuse(name, op, str(error))
            return _UNKNOWN

    def _with_weights(self, graph: onnx.GraphProto, outer: Scope) -> Scope:
        scope = replace(outer, tensors=outer.tensors.new_child())
        for tensor in graph.initializer:
            scope.tensors[tensor.name] = cache(partial(self._weight, tensor, scope))
        for sparse in graph.sparse_initializer:
            scope.tensors[sparse.values.name] = cache(partial(densify, sparse, self.weights))
        return scope

    def _weight(self, tensor: onnx.TensorProto, scope: Scope) -> Value | FourBits:
        if isinstance(weight := self.weights.initializer(tensor), Value):
            self._label(weight, Source(tensor.name), scope)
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
        op = structure.full_op(node)
        try:
            results = self._node(node, scope)
        except UnsupportedError as error:
            self._refuse(node_name(node), op, str(error))
            results = [_UNKNOWN] * len(node.output)
        except (EvaluationError, *_MALFORMED) as error:
            if not self.unsupported:
                raise InputError(
                    f"node {node_name(node)!r} ({op}): {error}", CHECK_SHAPES
                ) from None
            # It may only be that a stand-in is wrong, and the list so far is worth more.
            self.checked_by_name += 1
            results = [_UNKNOWN] * len(node.output)
        if self._ops > limits.MAX_OPS:
            raise UnsupportedError(
                f"the model expands to more than the limit of {limits.MAX_OPS:,} ops",
                "use shorter sequences, or compile it in parts",
            )
        if self.shapes and not scope.region and (narrower := self._without_zeros(results)):
            raise _Narrower(narrower)
        assert scope.report_name
        own = self.naming.add(node, scope.report_name)
        for name, result in zip(node.output, results):
            for value in values_in(result) if name else ():
                self._label(value, Source(name, op, value is result, own), scope)
        return [self._stand_in(n) if r is _UNKNOWN else r for n, r in zip(node.output, results)]

    def _without_zeros(self, results: Sequence[Any]) -> dict[Symbol, Symbol]:
        axes = symbols_in(size for shape in self.shapes.values() for size in shape)
        fresh = post_order(values_in(results), lambda x: x.source is not None)
        conditions = [check.condition for op in fresh for check in op.checks]
        narrower = narrower_axes([axis for axis in axes if not axis.low], conditions)
        return {old: new for old, new in narrower.items() if new.low}

    def _label(self, value: Value, source: Source, scope: Scope) -> None:
        if scope.report_name is None or value.source is not None:
            return
        name = scope.report_name(source.name)
        exact = source.exact and name not in self._names and not value.region
        source = replace(source, name=name, exact=exact)
        self._names.add(name)
        if (wide := self._converting.wide.get(value)) and wide.source is None and value.operands:
            self._ops += label(wide, source)
            source = replace(source, exact=False)
        self._ops += label(value, source)

    def _stand_in(self, name: str) -> Any:
        if self.unsupported and name in self.stand_ins:
            with suppress(InputError):
                info = onnx.ValueInfoProto(name=name, type=self.stand_ins[name])
                return _input(info, like_inputs(info, self.model.graph, self.shapes))
        return _UNKNOWN

    def _node(self, proto: onnx.NodeProto, scope: Scope) -> Sequence[Any]:
        if proto in self.kernels:
            given = [_look_up(name, scope) if name else None for name in proto.input]
            if any(x is _UNKNOWN for x in given):
                return [_UNKNOWN] * len(proto.output)
            return self.kernels.convert(proto, given)
        if function := self._functions.get(structure.function_key(proto)):
            return self._call(function, proto, scope, _inner_names(function, proto, scope))
        if function := quantized.body(proto):
            return self._call(function, proto, scope, None)
        schema = _schema(proto, scope.opset)
        place = scope.region, scope.counters
        node = Node(proto, schema, scope.opset, self.weights, self._loops, *place, self._numbers)
        dequantizes = proto.op_type in ("DequantizeLinear", "GatherBlockQuantized")
        inputs = [_look_up(name, scope, dequantizes) if name else None for name in proto.input]
        flow = control_flow.CONVERTERS.get(op := structure.full_op(proto))
        self.has_loops |= op == "Loop"
        converter = converter_for(op, scope.opset)
        if not (flow or converter or functions.has_body(schema)):
            raise UnsupportedError(f"this operator is not supported. {_SUPPLY}")
        with suppress(_Unknown):
            if any(value is _UNKNOWN for value in inputs):
                raise _Unknown
            node.check_kinds(inputs)
            with collecting_checks() as checks:
                if flow:
                    subgraphs = _Subgraphs(self, scope, self.unrolls)
                    return with_checks(scope.region, flow(node, subgraphs, *inputs), checks)
                if converter:
                    return with_checks(
                        scope.region, self._converting.convert(node, converter, inputs), checks
                    )
            body = functions.standard_body(proto, schema, scope.opset, inputs)
            if not body.node:
                raise UnsupportedError("this operator is not supported with these inputs")
            return self._call(body, proto, scope, None)
        self.checked_by_name += 1
        return [_UNKNOWN] * len(proto.output)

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
        opset = _opset(function.opset_import, caller.opset)
        scope = replace(caller, opset=opset, tensors=ChainMap(tensors), report_name=report_name)
        wanted = [formal for formal, name in zip(function.output, call.output) if name]
        results = iter(self._nodes(functions.specialized(function, call), wanted, scope))
        return [next(results) if name else None for name in call.output]


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    version = next((entry.version for entry in imports if not domain_of(entry)), default)
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise UnsupportedError(
            f"the model uses opset {version}; tensormill reads {OLDEST_OPSET} to {NEWEST_OPSET}",
            "export it with an opset in that range, or convert it with onnx.version_converter",
        )
    return version


def _schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema:
    if declared := SCHEMAS.get((domain_of(node), node.op_type)):
        return declared
    if node.domain == structure.CLASSICAL and onnx.defs.has(text(node.op_type), node.domain):
        return onnx.defs.get_schema(node.op_type, node.domain)
    if domain_of(node):
        raise UnsupportedError(
            f"this operator of the domain {node.domain!r} is not supported. {_SUPPLY}"
        )
    if node.op_type == "LayerNormalization":  # ONNX Runtime wrote it before the standard had it
        opset = max(opset, 17)
    try:
        return onnx.defs.get_schema(text(node.op_type), opset)
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"opset {opset} has no such operator") from None


@dataclass
class _Subgraphs:
    """This converts one node's subgraphs."""

    importer: Importer
    outer: Scope
    unrolls: bool
    _with_weights: dict[int, Scope] = field(default_factory=dict)

    def convert(
        self, graph: onnx.GraphProto, inputs: Sequence[Any], body: Body | None = None
    ) -> list[Any]:
        importer = self.importer
        importer._unrolled += len(graph.node) + 1
        if importer._unrolled > limits.MAX_NODES:
            raise UnsupportedError(f"it comes to over the limit of {limits.MAX_NODES:,} nodes")
        scope = importer._with_weights(graph, self.outer)
        if graph.initializer:  # so that all iterations share them
            scope = self._with_weights.setdefault(hash(graph.SerializeToString()), scope)
        given = dict(zip((x.name for x in graph.input), inputs))
        scope = replace(scope, tensors=scope.tensors.new_child(given))
        if body:
            counters = (*scope.counters, body.counter)
            scope = replace(scope, region=body.region, counters=counters, entered={})
        results = importer._nodes(graph.node, [info.name for info in graph.output], scope)
        if any(result is _UNKNOWN for result in results):
            raise _Unknown
        return results

    @contextmanager
    def attempt(self) -> Iterator[None]:
        refused, count = self.importer.unsupported, len(self.importer.unsupported)
        by_name = self.importer.checked_by_name
        try:
            yield
        except (_Unknown, *_MALFORMED) as error:
            raise UnsupportedError(str(error)) from None
        finally:
            is_refused, self.importer.checked_by_name = bool(refused[count:]), by_name
            del refused[count:]
        if is_refused:
            raise UnsupportedError("a node is not supported")


def _input(info: onnx.ValueInfoProto, shape: Ints | None = None) -> Any:
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError("an input that is not a tensor is not supported")
    dtype, shape = dtype_of(info.type.tensor_type.elem_type), shape or static_shape(info)
    if shape is None:
        return _UNKNOWN
    value = top.Input(info.name, TensorType(dtype, shape))
    value.source = Source(info.name)
    return value


def _look_up(name: str, scope: Scope, takes_four_bits: bool = False) -> Any:
    if name not in scope.tensors:
        raise InputError(
            f"tensor {name!r} is read, but nothing computes it", "export the model again"
        )
    found = scope.tensors[name]

    def entered(x: Value) -> Value:
        if x.is_constant or x.region == scope.region:
            return x
        return scope.entered.setdefault(x, top.Enter(scope.region, x))

    found = found() if callable(found) else found
    if isinstance(found, FourBits):
        return found.values if takes_four_bits else dtype_of(found.element_type)  # which refuses it
    return with_values(found, entered) if scope.region else found


def _inner_names(
    function: onnx.FunctionProto, call: onnx.NodeProto, scope: Scope
) -> Callable[[str], str] | None:
    """Return how to name a function's tensors.

    A function's results take the caller's names, and its other tensors go under the first.
    """
    outer = scope.report_name
    if outer is None:
        return None
    results: Mapping[str, str] = dict(zip(function.output, call.output))
    prefix = text(next(filter(None, call.output)))
    return lambda name: outer(results.get(name) or f"{prefix}/{text(name)}")

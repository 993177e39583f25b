"""This module finds an ONNX graph's order, reach and size, before any node's meaning matters."""

from collections.abc import Container, Iterable, Iterator, Sequence

import onnx

from tensormill.common import limits
from tensormill.errors import InputError, UnsupportedError
from tensormill_frontend.refusing import check_nesting

FunctionKey = tuple[str, str, str]
CLASSICAL = "ai.onnx.ml"
_AGAIN = "export the model again"


def domain_of(proto: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def full_op(node: onnx.NodeProto) -> str:
    return f"{text(node.domain)}.{text(node.op_type)}" if domain_of(node) else text(node.op_type)


def node_name(node: onnx.NodeProto) -> str:
    return text(node.name or next(filter(None, node.output), ""))


def text(name: str | bytes) -> str:
    """Return a name as text, since protobuf gives bytes for a string that is not valid UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def initializer_names(graph: onnx.GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def reads(node: onnx.NodeProto) -> list[str]:
    """Return the node's inputs, and the outer tensors that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = initializer_names(graph) | {info.name for info in graph.input}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in [*used, *(o.name for o in graph.output)] if name not in local]
    return names


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], given: Iterable[str] = ()
) -> list[onnx.NodeProto]:
    """Return the nodes that compute `outputs` from `given` and from outside, producers first."""
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise InputError(f"tensor {name!r} is computed by two nodes", _AGAIN)
            producers[name] = index
    for name in given:
        producers.pop(name, None)

    order: list[onnx.NodeProto] = []
    finished: dict[int, bool] = {}
    stack = [(producers[name], False) for name in reversed(list(outputs)) if name in producers]
    while stack:
        index, expanded = stack.pop()
        if expanded:
            finished[index] = True
            order.append(nodes[index])
        elif index not in finished:
            finished[index] = False
            stack.append((index, True))
            stack += [
                (producers[n], False) for n in reversed(reads(nodes[index])) if n in producers
            ]
        elif not finished[index]:
            raise InputError(
                f"the graph has a cycle: node {node_name(nodes[index])!r} needs its own result",
                _AGAIN,
            )
    return order


def count_nodes(model: onnx.ModelProto) -> int:
    """Count the nodes with every function call expanded. Refuse a model that is past the limits."""
    functions = local_functions(model)
    measured: dict[FunctionKey, tuple[int, int]] = {}

    def measure(nodes: Sequence[onnx.NodeProto], depth: int) -> tuple[int, int]:
        """Return the count, and how many levels lie below."""
        count, height = len(nodes), 0
        check_nesting(depth)
        for node in nodes:
            inner = [measure(graph.node, depth + 1) for graph in subgraphs(node)]
            if (key := function_key(node)) in functions:
                if key not in measured:
                    measured[key] = measure(functions[key].node, depth + 1)
                inner.append(measured[key])
            count += sum(nested for nested, _ in inner)
            height = max([height, *(levels + 1 for _, levels in inner)])
            check_nesting(depth + height)
            if count > limits.MAX_NODES:
                raise UnsupportedError(
                    f"the model has more than the limit of {limits.MAX_NODES:,} nodes",
                    "compile it in parts, with --input-name and --output-name",
                )
        return count, height

    return measure(model.graph.node, 0)[0]


def without_functions(model: onnx.ModelProto, keys: Container[FunctionKey]) -> onnx.ModelProto:
    """Return a copy of the model that lacks these functions."""
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    del plain.functions[:]
    plain.functions.extend(f for key, f in local_functions(model).items() if key not in keys)
    return plain

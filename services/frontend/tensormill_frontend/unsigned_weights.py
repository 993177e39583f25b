"""This module gives the oracle a model whose integer products it sums exactly.

Without VNNI, ONNX Runtime adds pairs of products of uint8 and int8 in 16 bits, which saturate. With
the same weights in uint8, and 128 added to their zero points, it does not.
"""

import itertools
from collections.abc import Container, Iterator

import onnx
from onnx import TensorProto, helper

from tensormill_frontend.structure import full_op, subgraphs

# By operator: the positions of each weight and of its zero point among the inputs.
_WEIGHTS = {
    "MatMulInteger": [(1, 3)],
    "ConvInteger": [(1, 3)],
    "QLinearMatMul": [(3, 5)],
    "QLinearConv": [(3, 5)],
    "com.microsoft.DynamicQuantizeMatMul": [(1, 3)],
    "com.microsoft.MatMulIntegerToFloat": [(1, 5)],
    "com.microsoft.QGemm": [(3, 5)],
    "com.microsoft.QAttention": [(1, 7)],
    "com.microsoft.DynamicQuantizeLSTM": [(1, 9), (2, 11)],
}


def with_unsigned_weights(model: onnx.ModelProto, signed: Container[str]) -> onnx.ModelProto:
    """Return such a copy. `signed` names the int8 tensors, whose own products do not saturate."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    _rewrite(copy.graph, set(), signed, (f"tensormill.unsigned.{n}" for n in itertools.count()))
    return copy


def _rewrite(
    graph: onnx.GraphProto, weights: set[str], signed: Container[str], names: Iterator[str]
) -> None:
    weights = weights | {x.name for x in graph.initializer if x.data_type == TensorProto.INT8}
    nodes: list[onnx.NodeProto] = []

    def computed(op: str, *inputs: str, **attributes: object) -> str:
        nodes.append(
            helper.make_node(op, inputs, [next(names)], None, None, None, None, **attributes)
        )
        return str(nodes[-1].output[0])

    def unsigned(name: str) -> str:
        total = computed("Constant", value=helper.make_tensor("", TensorProto.INT32, [], [128]))
        if name:
            total = computed("Add", computed("Cast", name, to=TensorProto.INT32), total)
        return computed("Cast", total, to=TensorProto.UINT8)

    for node in graph.node:
        for inner in subgraphs(node):
            _rewrite(inner, weights, signed, names)
        for weight, zero in _WEIGHTS.get(full_op(node), ()):
            if node.input[weight] in weights and node.input[0] not in signed:
                node.input.extend([""] * (zero + 1 - len(node.input)))
                for position in weight, zero:
                    node.input[position] = unsigned(node.input[position])
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)

"""This module rewrites the operators of ONNX Runtime's quantizer as standard ones.

Each dequantizes its operands, applies a float operator, and quantizes the result.
"""

from typing import Any

import onnx
from onnx import helper

from tensormill_frontend.microsoft.declaring import DOMAIN
from tensormill_frontend.refusing import unless

_PLAIN = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
OPERATORS = ("QGemm", "QLinearConcat", *(f"QLinear{op}" for op in _PLAIN))
_OPSET, _OLDEST_OPSET = 19, 11


def body(call: onnx.NodeProto) -> onnx.FunctionProto | None:
    if call.domain != DOMAIN or call.op_type not in OPERATORS:
        return None
    op = call.op_type.removeprefix("QLinear").removeprefix("Q")
    attributes = {a.name: helper.get_attribute_value(a) for a in call.attribute}
    unless(not attributes.pop("channels_last", 0), "channels_last")
    opset = min(max(attributes.pop("opset", _OPSET), _OLDEST_OPSET), _OPSET)
    formal = [f"input{index}" for index in range(len(call.input))]
    names = [name if given else "" for name, given in zip(formal, call.input)]
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **settings: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"step{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def restored(start: int, **axis: int) -> str:
        return add("DequantizeLinear", *names[start : start + 3], **axis)

    if op == "Concat":
        operands, ending = [restored(at) for at in range(2, len(names), 3)], names[:2]
    elif op == "Gemm":
        operands, ending = (
            [restored(0), restored(3, axis=int(not attributes.get("transB")))],
            names[7:],
        )
        if any(names[6:7]):  # the bias counts in steps of the product
            bias = add("Cast", names[6], to=onnx.TensorProto.FLOAT)
            operands.append(add("Mul", bias, add("Mul", names[1], names[4])))
            attributes["beta"] = attributes.get("alpha", 1.0)
    else:
        count = 2 if op in ("Add", "Mul") else 1
        operands, ending = [restored(3 * index) for index in range(count)], names[3 * count :]
    result = add(op, *operands, **attributes)
    if any(ending) or op != "Gemm":
        # Without a zero point, nothing here would say whether the result is signed.
        unless(len(ending) == 2 and all(ending), "a result with no scale or no zero point")
        result = add("QuantizeLinear", result, *ending)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function(DOMAIN, call.op_type, formal, [result], nodes, opsets)

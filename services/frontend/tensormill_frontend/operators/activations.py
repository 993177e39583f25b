"""This module converts activation functions."""

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill_frontend.formulas import elu, hard_sigmoid, leaky_relu, softplus, softsign
from tensormill_frontend.node import Node, converts

converts("Relu")(lambda node, x: top.maximum(x, 0))
converts("LeakyRelu")(lambda node, x: leaky_relu(x, node["alpha"]))
converts("PRelu")(lambda node, x, slope: leaky_relu(x, slope))
converts("Elu")(lambda node, x: elu(x, node["alpha"]))
converts("Selu")(lambda node, x: node["gamma"] * elu(x, node["alpha"]))
converts("ThresholdedRelu")(lambda node, x: top.where(x > node["alpha"], x, 0))
converts("HardSigmoid")(lambda node, x: hard_sigmoid(x, node["alpha"], node["beta"]))
converts("HardSwish")(lambda node, x: x * hard_sigmoid(x, 1 / 6, 0.5))
converts("Softplus")(lambda node, x: softplus(x))
converts("Softsign")(lambda node, x: softsign(x))
converts("Mish")(lambda node, x: x * top.Tanh(softplus(x)))


@converts("Celu")
def celu(node: Node, x: Value) -> Value:
    alpha = node["alpha"]
    return top.maximum(x, 0) + top.minimum(alpha * top.Expm1(x / alpha), 0)


@converts("Gelu")
def gelu(node: Node, x: Value) -> Value:
    return top.Gelu(x) if node.choice("approximate", "none", "tanh") == "none" else top.GeluTanh(x)

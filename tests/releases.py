"""The example as it was shipped, and changed for the worse in three ways."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import DIGITS, ROOT

LABELLED = ROOT / "examples" / "digits-test.npz"


def damaged():
    model = onnx.load(DIGITS)
    weight = max(model.graph.initializer, key=lambda x: np.prod(x.dims))
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[::-1], weight.name))
    return model


def burdened(width, products):
    """It predicts the same, after products of that width whose result hardly counts."""
    model, rng = onnx.load(DIGITS), np.random.default_rng(0)
    next(x for x in model.graph.node if x.output == ["logits"]).output[0] = "x"
    shapes = {"in": (10, width), "w": (width, width), "out": (width, 10)}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32) / width * (1e-6 if name == "out" else 1)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    last = "x"
    for index, weight in enumerate(["in", *["w"] * products, "out"]):
        model.graph.node.append(helper.make_node("MatMul", [last, weight], [f"p{index}"]))
        model.graph.node.append(helper.make_node("Tanh", [f"p{index}"], [last := f"t{index}"]))
    model.graph.node.append(helper.make_node("Add", ["x", last], ["logits"]))
    return model


# By gate: a model that misses it, and its limit. The slower one has a hundred times the work.
WORSE = {
    "max_regression": (damaged, 0.01),
    "max_slowdown": (lambda: burdened(1024, 20), 2),
    "max_size_mb": (lambda: burdened(1024, 1), 2),
}

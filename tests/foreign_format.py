"""A front end for polynomials in JSON, as a package of its own would have one."""

import json

import numpy as np

from tensormill.inputs.frontends import FrontEnd
from tensormill.ir import top
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import Source, TensorType
from tensormill.tensors import F32
from tensormill_frontend.reader import Expected, Imported, Reader

POLYNOMIAL = FrontEnd(lambda head: b'"coefficients"' in head, "foreign_format:PolynomialReader")


class PolynomialReader(Reader):
    def convert(self, options, given):
        model = json.loads(self.path.read_bytes())
        x = top.Input("x", TensorType(F32, tuple(model["shape"])))
        x.source, y = Source("x"), x.lift(0)
        for coefficient in model["coefficients"]:
            y = y * x + coefficient
        label(y, Source("y", "Polynomial"))

        def oracle(inputs):
            exact = np.polyval(model.get("judged_by", model["coefficients"]), inputs["x"])
            return Expected({"y": exact.astype(F32)})

        return Imported(Graph([x], {"y": y}), oracle)

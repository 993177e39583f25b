"""Every elementwise op on edge values. A GPU has no C library, and holds narrow types as words."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

import gpus
from compiling import run_graph
from edges import assert_same, edge_values, graph_input
from tensormill.ir import top
from tensormill.ir.dtypes import DTYPES
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import OPS, InvalidOp
from tensormill.tensors import is_float

pytestmark = pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80"])
TINY = 1.2e-38  # Vulkan may take a denormal for zero


def normal_edges(dtype):
    values = edge_values(dtype)
    return values[~((values != 0) & (abs(values.astype(float)) < TINY))]


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int32", "int64", "uint64", "float32"])
def test_ops(name, target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    a, b = np.array(list(itertools.product(normal_edges(DTYPES[name]), repeat=2))).T.copy()
    inputs = {"x": a, "y": b, "divisor": np.where(b == 0, a.dtype.type(1), b)}
    x, y, divisor = (graph_input(*item) for item in inputs.items())
    outputs = {}
    for op in OPS.values():
        is_plain = not op.attribute_fields and not issubclass(op, top.Guard)
        if issubclass(op, top.Unary | top.Binary) and is_plain:
            second = divisor if op in (top.Div, top.Rem) and not is_float(a.dtype) else y
            with suppress(InvalidOp):
                outputs[op.op] = op(*[x, second][: len(op.operand_fields)])
    graph = Graph([x, y, divisor], outputs)
    actual = run_graph(graph, inputs, tmp_path, target)
    for op, expected in evaluate(graph, inputs).items():
        # The exponent of a power can be as large as 88, and its rounding is the result's error.
        rtol = 88 * 2e-7 if op == "pow" else 2e-6
        assert_same(actual[op], expected, op, rtol, atol=3e-7 if "gelu" in op else TINY)


def test_casts(target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    names = DTYPES.keys() - ({"float64"} if target == "vulkan" else set())
    inputs = {name: normal_edges(DTYPES[name]) for name in sorted(names)}
    sources = [graph_input(*item) for item in inputs.items()]
    graph = Graph(
        sources, {f"{x.name} {to}": top.Cast(x, DTYPES[to]) for x in sources for to in inputs}
    )
    actual = run_graph(graph, inputs, tmp_path, target)
    for pair, expected in evaluate(graph, inputs).items():
        assert_same(actual[pair], expected, pair)


def test_functions_are_within_two_millionths_everywhere(target, tmp_path, monkeypatch):
    gpus.use(target, monkeypatch)
    every = np.arange(0, 1 << 32, 65539, dtype=np.uint32).view(np.float32)
    every = every[~(abs(every) < TINY)]
    inputs = {"x": every, "y": np.random.default_rng(0).permutation(every)}
    x, y = (graph_input(*item) for item in inputs.items())
    names = "exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    graph = Graph([x, y], {name: OPS[name](x) for name in names.split()} | {"rem": top.Rem(x, y)})
    with np.errstate(all="ignore"):
        for name, actual in run_graph(graph, inputs, tmp_path, target).items():
            op = graph.outputs[name]
            exact = op.meaning[0](*(inputs[each.name].astype(float) for each in op.operands))
            assert_same(actual, exact.astype(np.float32), name, 2e-6, TINY)

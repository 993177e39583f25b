"""Every elementwise op in the binary against the evaluator, on the edge values of every type."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

from compiling import run_graph
from edges import assert_same, edge_values, graph_input
from tensormill.ir import top
from tensormill.ir.dtypes import BF16, DTYPES
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import OPS, InvalidOp
from tensormill.tensors import F16, F32, is_float


@pytest.mark.parametrize("name", sorted(DTYPES.keys() - {"float16", "bfloat16"}))
def test_ops(name, tmp_path):
    a, b = np.array(list(itertools.product(edge_values(DTYPES[name]), repeat=2))).T.copy()
    inputs = {"x": a, "y": b, "divisor": np.where(b == 0, a.dtype.type(1), b)}
    x, y, divisor = (graph_input(*item) for item in inputs.items())
    outputs = {}
    for op in OPS.values():
        is_plain = not op.attribute_fields and not issubclass(op, top.Guard)
        if issubclass(op, top.Unary | top.Binary) and is_plain:
            second = divisor if op in (top.Div, top.Rem) and not is_float(a.dtype) else y
            with suppress(InvalidOp):
                outputs[op.op] = op(*[x, second][: len(op.operand_fields)])
    assert len(outputs) >= 5
    graph = Graph([x, y, divisor], outputs)
    actual = run_graph(graph, inputs, tmp_path)
    for op, expected in evaluate(graph, inputs).items():
        assert_same(actual[op], expected, op, rtol=1e-6, atol=3e-7 if "gelu" in op else 3e-45)


def test_casts(tmp_path):
    inputs = {name: edge_values(dtype) for name, dtype in DTYPES.items()}
    sources = [graph_input(*item) for item in inputs.items()]
    graph = Graph(
        sources, {f"{x.name} {to}": top.Cast(x, DTYPES[to]) for x in sources for to in DTYPES}
    )
    actual = run_graph(graph, inputs, tmp_path)
    for pair, expected in evaluate(graph, inputs).items():
        assert_same(actual[pair], expected, pair)


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_every_half_converts_exactly_and_ties_round_to_even(half, tmp_path):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = (wide[:-1] / 2 + wide[1:] / 2).astype(np.float32)
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
        inputs = {"halves": every, "floats": near}
        x, y = (graph_input(*item) for item in inputs.items())
        graph = Graph([x, y], {"up": top.Cast(x, F32), "down": top.Cast(y, half)})
        actual = run_graph(graph, inputs, tmp_path)
        assert_same(actual["up"], wide, "up")
        assert_same(actual["down"], near.astype(half), "down")


@pytest.mark.parametrize(
    "op", [top.Exp, top.Expm1, top.Erf, top.Tanh, top.Log, top.Log1p, top.Sigmoid]
)
def test_vector_functions_are_within_a_millionth_everywhere(op, tmp_path):
    every = np.arange(0, 1 << 32, 4099, dtype=np.uint32).view(np.float32)
    x = graph_input("x", every)
    actual = run_graph(Graph([x], {"y": op(x)}), {"x": every}, tmp_path)["y"]
    with np.errstate(all="ignore"):
        exact = op(graph_input("x", wide := every.astype(float))).evaluate(wide).astype(np.float32)
        assert_same(actual, exact, op.op, rtol=1e-6, atol=3e-39 if op is top.Sigmoid else 3e-45)

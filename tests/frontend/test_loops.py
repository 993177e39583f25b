"""Loops and branches stay loops and branches in the binary."""

import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import tensormill
from compiling import build_here, optimized
from support import (
    ENDLESS,
    Net,
    assert_like_onnxruntime,
    describe,
    f32,
    i64,
    loaded,
    make_model,
    parsed,
    verdicts,
)
from tensormill.ir import top
from tensormill_frontend import verification
from tensormill_frontend.operators import recurrent as recurrent_layers
from tensormill_optimizer.specializing import unrolling

# It halves `x` until that is at most `floor`, and collects each value.
HALVING = parsed("""(float[n] x, float floor) => (y, seen) <bool yes = {1}, float half = {0.5}> {
    y, seen = Loop("", yes, x)
    <body = b (int64 i, bool c, float[n] p) => (bool d, float[n] q, float m) {
    q = Mul(p, half) m = ReduceMax<keepdims = 0>(q) d = Greater(m, floor) }> }""")


def assert_matches(compiled, model, inputs):
    assert_like_onnxruntime(compiled.run(inputs), model, inputs, 1e-4)


def test_a_loop_needs_no_bound():
    inputs = {"x": f32([1, 900, 3]), "floor": f32(1)}
    build = tensormill.compile(HALVING, inputs=inputs)
    assert verdicts(build) == ["passed"] * 3
    for x, floor in ([5], 9), (range(40), 1e-30), ([1e38, 1], 1e-37):
        assert_matches(loaded(build), HALVING, {"x": f32(x), "floor": f32(floor)})


def test_a_target_that_unrolls_refuses_a_loop_with_no_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(unrolling, "_OPEN_ITERATIONS", 10)
    net = SimpleNamespace(model=lambda: HALVING, inputs={"x": f32([1, 9]), "floor": f32(1)})
    with pytest.raises(tensormill.UnsupportedError, match=r"no bound(?s:.*)compile for cpu"):
        build_here(net, tmp_path, "tpu")


def test_a_state_may_grow_in_each_iteration():
    model = parsed("""(float[2] x, int64 count) => (y) <bool yes = {1}> {
        y = Loop(count, yes, x) <body = b (int64 i, bool c, float[k] p) => (bool d, float[l] q) {
        d = Identity(c) s = ReduceSum(p) t = Cos(s) q = Concat<axis = 0>(p, t) }> }""")
    compiled = loaded(tensormill.compile(model))
    for count in 0, 1, 300, -2:
        assert_matches(compiled, model, {"x": f32([1, 2]), "count": i64(count)})


def test_only_the_branch_that_is_taken_runs():
    model = parsed("""(float[1] x, int64[1] size, bool wide) => (y) { y = If(wide) <
        then_branch = t () => (a) { e = Expand(x, size) a = Exp(e) },
        else_branch = f () => (b) { b = Neg(x) }> }""")
    inputs = {"x": f32([2]), "size": i64([3]), "wide": np.array(True)}
    compiled = loaded(tensormill.compile(model, inputs=inputs))
    assert_matches(compiled, model, inputs)
    assert_matches(compiled, model, inputs | {"size": i64([2**50]), "wide": np.array(False)})


def test_a_branch_that_is_not_taken_asks_nothing_of_the_sizes():
    model = parsed("""(float[1, 1, n] x) => (y) <int64[1] nine = {9}> {
        n = Shape<start = 2>(x) long = Greater(n, nine) y = If(long) <
        then_branch = t () => (a) { a = AveragePool<kernel_shape = [9], pads = [1, 1]>(x) },
        else_branch = f () => (b) { b = Neg(x) }> }""")
    compiled = loaded(tensormill.compile(model))
    for size in 0, 2, 12:
        assert_matches(compiled, model, {"x": f32(range(size)).reshape(1, 1, size)})


def test_ctrl_c_ends_an_endless_loop_and_the_model_still_runs():
    inputs = {"x": f32(1), "floor": f32(0.5)}
    compiled = loaded(tensormill.compile(ENDLESS, inputs=inputs))
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        compiled.run(inputs | {"floor": f32(-2)})
    assert_matches(compiled, ENDLESS, inputs)


def recurrent(kind, steps, **attributes):
    net, gates = Net(), {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    ways = 1 + (attributes.get("direction") == "bidirectional")
    sizes = (gates * 9, 5), (gates * 9, 9), (2 * gates * 9,)
    weights = [net.normal(ways, *size, scale=0.4) for size in sizes]
    x, lengths = net.random(3, 2, 5), net.input(np.int32([3, 1]))
    results = net.op(kind, x, *weights, lengths, hidden_size=9, outputs=2, **attributes)
    shapes = [steps, "batch", 5], ["batch"]
    inputs = [describe(t.name, t.array, shape) for t, shape in zip((x, lengths), shapes)]
    return make_model(net.nodes, inputs, [t.name for t in results], net.weights), net


@pytest.mark.parametrize(
    ("kind", "direction"), [("LSTM", "bidirectional"), ("GRU", "reverse"), ("RNN", "forward")]
)
def test_a_recurrent_layer_takes_any_length_and_batch(kind, direction):
    model, net = recurrent(kind, "steps", direction=direction)
    compiled = loaded(tensormill.compile(model, inputs=net.inputs), threads=2)
    for steps, lengths in (1, [1]), (50, [50, 7, 20]), (4, [4] * 17):
        x = net.normal(steps, len(lengths), 5)
        assert_matches(compiled, model, {"input0": x, "input1": np.int32(lengths)})


def test_the_graph_does_not_grow_with_the_trip_count(tmp_path):
    short, long = (optimized(recurrent("LSTM", steps)[0], tmp_path) for steps in (10, 10_000))
    assert len(short.values) == len(long.values)


def test_a_long_loop_is_compared_with_onnxruntime_directly_unless_that_mismatches(
    tmp_path, monkeypatch
):
    def assert_compared_directly(steps):
        net = Net()
        net.op("RNN", net.random(steps, 1, 2), *net.normal(2, 1, 2, 2, scale=0.5), hidden_size=2)
        found = build_here(net, tmp_path)[0].comparisons[:2]
        assert [(x.verdict, "directly" in x.detail) for x in found] == [("passed", True)] * 2
        return net

    assert_compared_directly(1001)
    # After a mismatch the evaluator takes every step, which is slow.
    monkeypatch.setattr(verification, "_MANY_ITERATIONS", 20)
    net = assert_compared_directly(21)
    monkeypatch.setitem(recurrent_layers._ACTIVATIONS, "tanh", (top.Sigmoid, ()))
    with pytest.raises(tensormill.MismatchError, match="the imported model disagrees"):
        build_here(net, tmp_path)

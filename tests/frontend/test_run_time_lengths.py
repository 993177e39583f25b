"""Branches, loops and tensors whose length the data decides, against ONNX Runtime."""

import numpy as np
import pytest

import tensormill
from compiling import bundle_of_graph, optimized, run_graph
from foreign import run_under_qemu
from support import assert_close, f32, i64, loaded, parsed, run_onnxruntime, thorough, verdicts
from tensormill.ir.evaluator import evaluate
from tensormill_optimizer.specializing import specialize

RNG = np.random.default_rng(0)
# Of the seven rows: some, one, none and all are picked.
SIGNS = ([1, -1, 1, 1, -1, -1, 1], [-1, -1, 1, -1, -1, -1, -1], [-1] * 7, [1] * 7)
SAMPLES = [
    {"x": f32(RNG.standard_normal((7, 4))), "s": f32(signs * RNG.uniform(0.1, 3, 7))}
    for signs in SIGNS
]
START = """
    float zero = {0}, float half = {0.5}, int64 i0 = {0}, int64 i1 = {1}, int64 i3 = {3},
    int64 i9 = {9}, bool yes = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2},
    int64[1] a4 = {4}, int64[1] last = {-1}, int64[1] end = {9223372036854775807},
    float[1] minus = {-1},
    int64[1] before = {-9}, float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}
"""
# `r` has the rows of `x` whose `s` is positive, `v` their `s`, `at` their numbers, `n` their count.
PICKING = """
    keep = Greater(s, zero) found = NonZero(keep) pairs = Transpose(found) at = Squeeze(pairs, a1)
    r = Gather(x, at) v = Compress(s, keep) n = Shape<end = 1>(r) count = Size(v)
"""


def model_of(body):
    return parsed(f"(float[7, 4] x, float[7] s) => (y) <{START}> {{ {PICKING} {body} }}")


CASES = {
    "non-zero": "big = Greater(r, half) y = NonZero(big)",
    "elementwise": "c = Unsqueeze(v, a1) t = Mul(r, c) u = Sigmoid(t) y = Max(u, r, half)",
    "half": "h = Cast<to = 10>(r) t = Add(h, h) m = ReduceSum(t, a0) y = Cast<to = 1>(m)",
    "division": "d = Add(at, i1) y = Div(i9, d)",
    "zero-in-padding": "c = Cast<to = 7>(keep) d = Gather(c, at) y = Mod(i9, d)",
    "sum": "y = ReduceSum<keepdims = 0>(r, a0)",
    "mean": "y = ReduceMean(r, a0)",
    "against-the-first": "h = Slice(r, a0, a1) y = Sub(r, h)",
    "first-spread": "h = Slice(r, a0, a1) to = Shape(r) y = Expand(h, to)",
    "size-after-broadcast": "h = Slice(v, a0, a1) t = Add(h, v) z = Size(t) y = Greater(z, i1)",
    "no-columns": "t = Slice(r, a1, a1, a1) y = Transpose(t)",
    "product": "y = ReduceProd(r)",
    "other-axis": "t = Transpose(r) y = ReduceMax<keepdims = 0>(t, a0)",
    "softmax": "y = Softmax<axis = 0>(r)",
    "running": "y = CumSum<reverse = 1, exclusive = 1>(r, i0)",
    "product-with-weights": "y = MatMul(r, w)",
    "arg-max-of-rows": "y = ArgMax<axis = 1, keepdims = 0>(r)",
    "join-across": "c = Unsqueeze(v, a1) y = Concat<axis = 1>(r, c, r)",
    "join-along": "y = Concat<axis = 0>(r, x, r)",
    "head": "y = Slice(r, a0, a2)",
    "tail": "m = Neg(a2) y = Slice(r, m, end)",
    "backwards": "y = Slice(r, last, before, a0, last)",
    "columns": "y = Slice(r, a1, a4, a1, a2)",
    "cut-to-a-length": "y = Slice(x, a1, n)",
    "flatten": "y = Reshape(r, last)",
    "flatten-across": "t = Transpose(r) y = Reshape(t, last)",
    "reshape": "shape = Concat<axis = 0>(n, a2, a2) y = Reshape<allowzero = 1>(r, shape)",
    "regroup": "t = Transpose(r) shape = Concat<axis = 0>(last, a2) y = Reshape(t, shape)",
    "expand": "to = Concat<axis = 0>(n, a4) row = Gather(x, a0) e = Expand(row, to) y = Add(e, r)",
    "fill": "y = ConstantOfShape<value = float[1] {3}>(n)",
    "range": "y = Range(i1, count, i1)",
    "best": "k = Min(n, a2) y, where = TopK(v, k)",
    "sorted": "values, order = TopK<largest = 0>(v, n) y = Gather(r, order)",
    "pad": "m = Sub(a4, n) pads = Concat<axis = 0>(a1, a0, m, a1) y = Pad(r, pads, half)",
    "scatter": "t = Neg(r) y = ScatterND(x, pairs, t)",
    "masked-fill": 't = Slice(s, a0, n) y = ScatterND<reduction = "add">(s, pairs, t)',
    "gather-nd": "big = Greater(v, half) f = NonZero(big) p = Transpose(f) y = GatherND(r, p)",
    "gather-elements": "b = ArgMin<axis = 1>(r) y = GatherElements<axis = 1>(r, b)",
    "split": "a, y = Split<axis = 1, num_outputs = 2>(r)",
    "unique": "c = Cast<to = 7>(x) y, first, back, times = Unique<sorted = 0>(c)",
    "if-any": """any = Greater(count, i0) y = If(any) <
        then_branch = t () => (a) { z = Gather(r, last) m = ReduceMean(r, a0) a = Add(z, m) },
        else_branch = e () => (b) { b = Slice(x, a0, a2) }>""",
    "if-it-divides": """any = Greater(count, i0) y = If(any) <
        then_branch = t () => (a) { a = Div(i9, count) },
        else_branch = e () => (b) { b = Neg(i1) }>""",
    "if-it-has-rows": """any = Greater(count, i0) y = If(any) <else_branch = e () => (b) {
        b = Neg(x) }, then_branch = t () => (a) {
        f = Reshape(r, last) to = Concat<axis = 0>(n, last) a = Reshape(f, to) }>""",
    "past-the-table": """t = Concat<axis = 0>(s, minus) y = Loop(i9, yes, zero)
        <body = b (int64 i, bool c, float p) => (bool d, float u) {
        e = Gather(t, i) u = Add(p, e) d = Greater(e, zero) }>""",
    "counted-loop": """y = Loop(count, yes, zero)
        <body = b (int64 i, bool c, float t) => (bool d, float u) {
        d = Identity(c) e = Gather(v, i) u = Add(t, e) }>""",
    "loop-that-breaks": """t, y = Loop(i9, yes, zero)
        <body = b (int64 i, bool c, float p) => (bool d, float u, float[4] row) {
        row = Gather(x, i) e = Gather(s, i) u = Add(p, e)
        m = Greater(e, zero) l = Less(i, i3) d = And(m, l) }>""",
    "while-loop": """y, k = Loop("", yes, x, i0)
        <body = b (int64 i, bool c, float[7, 4] p, int64 j) =>
        (bool d, float[7, 4] q, int64 l) {
        q = Mul(p, half) l = Add(j, i1) few = Less(l, i9)
        more = Less(l, count) d = And(few, more) }>""",
    "nested": """y = Loop(i3, yes, s)
        <body = b (int64 i, bool c, float[7] p) => (bool d, float[7] q) {
        d = Identity(c) inside = Less(i, count) q = If(inside) <
            then_branch = t () => (a) { e = Gather(v, i) a = Mul(p, e) },
            else_branch = f () => (g) { g = Neg(p) }> }>""",
    "scan": """t, y = Scan<num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[7] p, float[7] e) => (float[7] q, float[7] o) {
        q = Add(p, e) o = Tanh(q) }>(s, x)""",
    "tile": "y = Tile(v, a2)",
    "inner-product": "t = Transpose(r) y = MatMul(t, r)",
    "outer-product": "t = Transpose(r) y = MatMul(r, t)",
    "two-axes": "c = Unsqueeze(v, a1) y = Add(c, v)",
    "sequence": "l = SequenceConstruct(r) y = SequenceAt(l, i0)",
    "einsum": 'y = Einsum<equation = "i->">(v)',
}


@pytest.mark.parametrize("case", CASES)
def test_it_matches_for_some_one_none_and_all(case, tmp_path):
    """So does the graph that a target of fixed sizes gets."""
    model = model_of(CASES[case])
    graph = optimized(model, tmp_path)
    fixed = specialize(graph) if case not in ("two-axes", "outer-product") else graph
    for sample, found in zip(SAMPLES, run_graph(graph, SAMPLES, tmp_path), strict=True):
        expected = run_onnxruntime(model, sample)["y"]
        for outputs in found, evaluate(graph, sample), evaluate(fixed, sample):
            assert_close(outputs["y"], expected, 4e-3 if case == "half" else 2e-5)


def test_a_size_of_1_that_would_change_a_rank_fails_the_run(tmp_path):
    graph = optimized(model_of("y = Squeeze(pairs)"), tmp_path)
    assert run_graph(graph, SAMPLES[0], tmp_path)["y"].tolist() == [0, 2, 3, 6]
    with pytest.raises(tensormill.InputError, match="would change the result's rank"):
        run_graph(graph, SAMPLES[1], tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(r, i3)",
        "y = Add(r, x)",
        "y, where = TopK(v, a4)",
        "y = Squeeze(r, a0)",
        "c = Cast<to = 7>(x) z = Mul(c, i0) y = GatherElements<axis = 1>(r, z)",
    ],
)
def test_reading_past_the_length_fails_the_run_and_never_gives_padding(body, tmp_path):
    graph = optimized(model_of(body), tmp_path)
    for run in (
        lambda given: run_graph(graph, given, tmp_path),
        lambda given: evaluate(graph, given),
        lambda given: evaluate(specialize(graph), given),
    ):
        with pytest.raises(tensormill.InputError, match="layer 'y'"):
            run(SAMPLES[0] | {"s": f32([1, 1, -1, -1, -1, -1, -1])})


@pytest.mark.parametrize("count", ['""', *thorough("big", "open")])
def test_a_target_that_unrolls_refuses_a_loop_with_no_bound_or_a_huge_one(count):
    body = f"""big = Constant<value_int = 100000000>() e = Gather(s, i0) open = Cast<to = 7>(e)
        y = Loop({count}, yes, s)
        <body = b (int64 i, bool c, float[7] p) => (bool d, float[7] q) {{
        q = Mul(p, half) m = ReduceMax<keepdims = 0>(q) d = Greater(m, half) }}>"""
    with pytest.raises(tensormill.UnsupportedError, match="this one has no bound"):
        tensormill.compile(model_of(body), "tpu")


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_over_images_and_classes(centred):
    model = parsed(f"""
        (float[2, 300, 4] boxes, float[2, 3, 300] scores, int64 most, float least) => (y)
        <float overlap = {{0.3}}> {{ y = NonMaxSuppression<center_point_box = {centred}>
        (boxes, scores, most, overlap, least) }}""")
    rng = np.random.default_rng(centred)
    given = {
        "boxes": f32(rng.uniform(0, 9, (2, 300, 4))),
        "scores": f32(rng.random((2, 3, 300)).round(2)),
    }
    given |= {"most": i64(20), "least": f32(0.5)}
    build = tensormill.compile(model, inputs=given)
    assert verdicts(build) == ["passed"] * 3
    compiled = loaded(build, threads=2)
    assert compiled.outputs == [tensormill.TensorInfo("y", np.int64, (1800, 3), bounded_axis=0)]
    for most, least in (20, 0.5), (1000, -1), (5, 2), (0, 0):
        given |= {"most": i64(most), "least": f32(least)}
        assert_close(compiled.run(given)["y"], run_onnxruntime(model, given)["y"])


def test_accuracy_is_measured_on_outputs_of_changing_lengths():
    body = (
        "t = MatMul(x, w) b = Greater(t, zero) f = NonZero(b) p = Transpose(f) y = GatherND(t, p)"
    )
    rng = np.random.default_rng(1)
    samples = [SAMPLES[0] | {"x": f32(rng.standard_normal((7, 4)) - n / 8)} for n in range(24)]
    report = tensormill.compile(model_of(body), precision="int8", calibration=samples).report
    assert "agreement" not in report["accuracy"]
    assert report["accuracy"]["outputs"][0]["median_cosine"] > 0.99


def test_c_on_another_processor_gets_a_dense_output_of_the_actual_length(tmp_path):
    model = model_of(CASES["non-zero"])
    bundle = bundle_of_graph(optimized(model, tmp_path), tmp_path, "cpu:aarch64")
    expected = run_onnxruntime(model, SAMPLES[0])
    assert_close(run_under_qemu(bundle, "aarch64", SAMPLES[0], expected)["y"], expected["y"])

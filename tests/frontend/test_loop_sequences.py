"""Loops that work on sequences, or whose counters and results must be constants."""

import numpy as np
import pytest

import tensormill
from support import assert_close, f32, i64, loaded, parsed, run_onnxruntime, verdicts

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 last = {-1},
    int64[1] zeros = {0}, int64[1] ones = {1}, bool yes = {1}, float nothing = {0}>"""
PREFIXES = """none = SequenceEmpty() parts = Loop(count, yes, none)
    <body = b (int64 i, bool c, p) => (d, q) {
    end = Add(i, ones) part = Slice(x, zeros, end) q = SequenceInsert(p, part) d = Identity(c) }>"""


def built(inputs, text, target="cpu"):
    model = parsed(f"({inputs}) => (y) {CONSTANTS} {{ {text} }}")
    return model, tensormill.compile(model, target)


def assert_matches(model, build, **inputs):
    assert_close(loaded(build).run(inputs)["y"], run_onnxruntime(model, inputs)["y"], 1e-5, "y")


@pytest.mark.parametrize(
    "use", ["y = ConcatFromSequence<axis = 0>(parts)", "y = SequenceAt(parts, last)"]
)
def test_a_loop_appends_tensors_of_different_lengths(use):
    model, build = built("float[n] x", f"count = Size(x) {PREFIXES} {use}")
    assert verdicts(build) == ["passed"] * 3
    for size in 1, 2, 37:
        assert_matches(model, build, x=f32(range(size)))


def test_tensors_of_different_lengths_are_not_stacked_as_if_they_were_alike():
    use = "y = ConcatFromSequence<axis = 0, new_axis = 1>(parts)"
    model, build = built("float[3] x, int64 count", f"{PREFIXES} {use}")
    assert_matches(model, build, x=f32([4, 5, 6]), count=i64(1))
    with pytest.raises(tensormill.InputError):  # 1 + 2 + 3 elements would fill three rows
        loaded(build).run({"x": f32([4, 5, 6]), "count": i64(3)})


def test_repeat_interleave_as_torchscript_exports_it():
    _, build = built(
        "float[n, 2] x, int64[n] times",
        """n = Shape(times) each = ConstantOfShape<value = int64[1] {1}>(n)
        rows = SplitToSequence(x, each) counts = SplitToSequence(times, each) none = SequenceEmpty()
        parts = Loop(n, yes, none) <body = b (int64 i, bool c, p) => (d, q) {
        row = SequenceAt(rows, i) count = SequenceAt(counts, i) to = Concat<axis = 0>(count, ones)
        part = Expand(row, to) q = SequenceInsert(p, part) d = Identity(c) }>
        y = ConcatFromSequence<axis = 0>(parts)""",
    )
    x, times = f32(np.arange(10).reshape(5, 2)), i64([2, 0, 1, 4, 1])
    assert np.array_equal(loaded(build).run({"x": x, "times": times})["y"], x.repeat(times, 0))


@pytest.mark.parametrize("split", ["lengths", "three"])
def test_an_open_axis_is_split_into_a_sequence(split):
    text = f"parts = SplitToSequence(x, {split}) y = SequenceAt(parts, at)"
    model, build = built("float[n] x, int64[k] lengths, int64 at", text)
    for at in 0, 1, -1:
        assert_matches(model, build, x=f32(range(7)), lengths=i64([2, 0, 5]), at=i64(at))


UNROLLED = {
    "the counter is an axis": """y = Loop(one, yes, x) <body = b (int64 i, bool c, p) => (d, q) {
        q = CumSum(p, i) d = Identity(c) }>""",
    "what it appended is changed": f"""count = Identity(three) {PREFIXES}
        rest = SequenceErase(parts, zero) y = ConcatFromSequence<axis = 0>(rest)""",
    "what it appended is mapped": f"""count = Identity(three) {PREFIXES}
        mapped = SequenceMap(parts) <body = m (float[k] a) => (float[k] e) {{ e = Exp(a) }}>
        y = ConcatFromSequence<axis = 0>(mapped)""",
    "a counter stops it as it reads its sequence": """first = SequenceConstruct(x)
        k, parts = Loop("", yes, zero, first) <body = b (int64 i, bool c, j, p) => (d, l, q) {
        e = SequenceAt(p, last) r = Mul(e, e) q = SequenceInsert(p, r)
        l = Add(j, one) d = Less(l, three) }> y = ConcatFromSequence<axis = 0>(parts)""",
    "the data stops it as it picks unlike tensors": """wide = Concat<axis = 0>(x, x)
        parts = SequenceConstruct(x, wide, x)
        y = Loop(three, yes, nothing) <body = b (int64 i, bool c, p) => (d, q) {
        e = SequenceAt(parts, i) r = ReduceSum<keepdims = 0>(e) q = Add(p, r)
        d = Less(q, nothing) }>""",
}


@pytest.mark.parametrize("target", ["cpu", "tpu"])
@pytest.mark.parametrize("text", UNROLLED.values(), ids=UNROLLED)
def test_a_loop_is_unrolled_where_the_model_needs_that(text, target):
    model, build = built("float[4] x", text, target)
    for sign in 1, -1:
        assert_matches(model, build, x=f32([0.5, 1, 0.25, 1.5]) * sign)

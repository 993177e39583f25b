"""`w8` and `w4`, and files whose weights arrive in blocks."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

import tensormill
from support import assert_close, f32, i64, kernels, loaded, parsed, run_onnxruntime, verdicts
from tensormill.checks.compare import difference
from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill_quantizer.block_scales import quantized

RNG = np.random.default_rng(0)


def with_weights(text, **weights):
    model = parsed(text, "com.microsoft")
    model.opset_import[0].version = 21
    tensors = (x if isinstance(x, TensorProto) else from_array(x, n) for n, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def normal(*shape):
    return f32(RNG.standard_normal(shape))


TIED = with_weights(
    """(int64[n] ids) => (y) { e = Gather(table, ids) h = MatMul(e, up) r = Relu(h)
    d = MatMul(r, down) t = Transpose(table) y = MatMul(d, t) }""",
    table=normal(600, 96),
    up=normal(96, 200),
    down=normal(200, 96),
)


def precisions(build):
    return {x["name"]: x["precision"] for x in build.report["layers"] if x["adjustable"]}


@pytest.mark.parametrize(("precision", "least"), [("w8", 0.9998), ("w4", 0.99)])
def test_weights_stay_packed_and_a_tied_table_is_stored_once(precision, least):
    build = tensormill.compile(TIED, precision=precision)
    assert verdicts(build) == ["passed"] * 3
    assert precisions(build) == {"e": "w8", "h": precision, "d": precision, "y": "w8"}
    assert build.report["constants_bytes"] < 1.2 * (600 * 96 + 2 * 96 * 200)
    for ids in [-1], range(50):
        found, expected = (
            loaded(build).run({"ids": i64(ids)}),
            run_onnxruntime(TIED, {"ids": i64(ids)}),
        )
        assert difference("y", found["y"], expected["y"]).cosine > least
    with pytest.raises(tensormill.InputError, match="out of range"):
        loaded(build).run({"ids": i64([600])})


def test_a_table_chooses_the_bits_and_data_is_gated():
    options = {"layer_precisions": {"h": "w8", "d": "f32"}, "calibration": [{"ids": i64(range(9))}]}
    build = tensormill.compile(TIED, precision="w4", min_cosine=0.999, **options)
    assert (precisions(build)["h"], precisions(build)["d"]) == ("w8", "f32")
    with pytest.raises(tensormill.AccuracyError, match="more bits"):
        tensormill.compile(
            TIED, precision="w4", min_cosine=0.9999, calibration=options["calibration"]
        )
    with pytest.raises(tensormill.InputError, match="cannot be int8 in a build for w4"):
        tensormill.compile(TIED, precision="w4", layer_precisions={"h": "int8"})


def test_nan_stays_in_its_row_and_zeros_stay_zeros():
    model = with_weights("(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 70))
    x = normal(4, 64)
    x[0, 3], x[1, 40], x[2] = np.nan, np.inf, 0
    y = loaded(tensormill.compile(model, precision="w8")).run({"x": x})["y"]
    assert not np.isfinite(y[:2]).any() and not y[2].any() and np.isfinite(y[3]).all()


def test_the_search_beats_plain_rounding_and_minds_the_columns_that_matter():
    matrix, importance = normal(64, 128), np.where(np.arange(128) % 16, 1, 100)

    def errors(weighing):
        rows = top.BlockRows(*quantized(matrix, 4, weighing), top.iota(64))
        return np.square(constant_array(rows) - matrix)

    blocks = matrix.reshape(-1, 32)
    steps = np.abs(blocks).max(1, keepdims=True) / 7.5
    plain = np.square((np.clip(np.rint(blocks / steps - 0.5), -8, 7) + 0.5) * steps - blocks)
    assert errors(np.ones(128)).mean() < 0.85 * plain.mean()
    assert (errors(importance) * importance).sum() < 0.8 * (errors(np.ones(128)) * importance).sum()


def four_bits(name, kind, low, *shape):
    return helper.make_tensor(name, kind, shape, RNG.integers(low, low + 16, shape).ravel())


ARRIVING = {
    "MatMulNBits": with_weights(
        """(float[n, 100] x) => (y) {
        y = com.microsoft.MatMulNBits<K = 100, N = 21, bits = 4, block_size = 64>(x, w, s, z) }""",
        w=RNG.integers(0, 256, (21, 2, 32), np.uint8),
        s=normal(21, 2),
        z=RNG.integers(0, 256, (21, 1), np.uint8),
    ),
    "int4": with_weights(
        """(float[n, 100] x) => (y) {
        d = DequantizeLinear<axis = 0, block_size = 32>(w, s) y = MatMul(x, d) }""",
        w=four_bits("w", TensorProto.INT4, -8, 100, 21),
        s=normal(4, 21),
    ),
    "uint4": with_weights(
        """(float[n, 100] x) => (y) {
        d = DequantizeLinear<axis = 1, block_size = 32>(w, s, z) y = Gemm<transB = 1>(x, d) }""",
        w=four_bits("w", TensorProto.UINT4, 0, 21, 100),
        s=normal(21, 4),
        z=four_bits("z", TensorProto.UINT4, 0, 21, 4),
    ),
}


@pytest.mark.parametrize("model", ARRIVING.values(), ids=ARRIVING)
def test_a_file_keeps_its_own_integers(model):
    inputs = {"x": normal(9, 100)}
    expected, build = run_onnxruntime(model, inputs)["y"], tensormill.compile(model)
    assert "gemm of 4-bit weights" in kernels(build.report)
    assert_close(loaded(build).run(inputs)["y"], expected)
    quick = tensormill.compile(model, precision="w4")
    assert "int8 gemm of 4-bit weights" in kernels(quick.report)
    assert difference("y", loaded(quick).run(inputs)["y"], expected).cosine > 0.9999


@pytest.mark.parametrize(("target", "precision"), [("tpu", "f32"), ("cpu", "bf16")])
def test_they_are_unpacked_where_they_cannot_stay_in_blocks(target, precision):
    model, inputs = ARRIVING["MatMulNBits"], {"x": normal(9, 100)}
    found = loaded(tensormill.compile(model, target, precision, inputs=inputs)).run(inputs)
    assert difference("y", found["y"], run_onnxruntime(model, inputs)["y"]).cosine > 0.9999


@pytest.mark.parametrize(
    "table",
    [RNG.integers(0, 256, (30, 32), np.uint8), four_bits("t", TensorProto.INT4, -8, 30, 64)],
)
def test_a_quantized_table_is_read_in_place(table):
    text = """(int64[n] ids) => (y) {
        y = com.microsoft.GatherBlockQuantized<block_size = 32>(t, ids, s) }"""
    build = tensormill.compile(with_weights(text, t=table, s=normal(30, 2)))
    assert verdicts(build) == ["passed"] * 3 and "4-bit look-up" in kernels(build.report)


def test_only_a_node_that_dequantizes_reads_4_bit_integers():
    text = "(float[2] x) => (y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = with_weights(text, s=f32(1), z=helper.make_tensor("z", TensorProto.INT4, (), [0]))
    with pytest.raises(tensormill.UnsupportedError, match="type int4"):
        tensormill.compile(model)


def test_a_block_of_rounding_noise_is_no_mismatch():
    bias = f32([-5.2] * 32 + [1] * 96)
    model = with_weights(
        "(float[50, 128] x) => (y) { s = Add(x, bias) g = Gelu(s) y = MatMul(g, w) }",
        bias=bias,
        w=normal(128, 64),
    )
    build = tensormill.compile(model, precision="w8", inputs={"x": normal(50, 128) / 10})
    assert verdicts(build) == ["passed"] * 3

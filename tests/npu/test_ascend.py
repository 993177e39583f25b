"""Tile kernels on our model of an Ascend chip, and their export."""

import re

import numpy as np
import pytest
from examples import kernels as examples

import gpus
import npus
import tensormill
from support import assert_close, loaded, parsed
from tensormill import InputError, tile
from tensormill.runtime.tpu import isa
from tensormill.runtime.tpu.binary import Binary
from tensormill.runtime.tpu.isa import Fault
from tensormill.runtime.tpu.simulator import Simulator
from tensormill.targets import toolchains

RNG = np.random.default_rng(0)
A, B, BIAS = (RNG.standard_normal(shape, np.float32) for shape in ((130, 100), (100, 70), 70))
EXPECTED = np.maximum(A @ B + BIAS, 0)


def run(kernel, folder, arrays, **settings):
    build = tensormill.compile(kernel.trace(*arrays, **settings), "ascend:910b")
    build.save(path := folder / "kernel.mill")
    model = tensormill.load(path)
    checked = build.report["comparisons"][-1]
    assert checked["verdict"] == "not-made" and "right on tensormill's model" in checked["detail"]
    assert build.report["fallbacks"] == []
    return (
        build.report,
        path,
        model.run({x.name: y for x, y in zip(model.inputs, arrays)})["output"],
    )


@pytest.mark.parametrize("target", ["cpu", "vulkan", "hls", "ascend:910b"])
def test_one_source_runs_on_each_kind_of_chip(target):
    if target == "vulkan":
        gpus.require_vulkan()
    assert_close(examples.fused_matmul(A, B, BIAS, target=target), EXPECTED)


@pytest.mark.parametrize(
    ("stages", "sides"), [(1, (20, 24, 7)), (3, (32, 16, 32)), (4, (16, 16, 16))]
)
def test_tiles_are_padded_staged_and_balanced(tmp_path, stages, sides):
    tiles = dict(zip(("rows", "columns", "depth"), sides))
    report, path, found = run(examples.fused_matmul, tmp_path, [A, B, BIAS], stages=stages, **tiles)
    assert_close(found, EXPECTED)
    assert report["ran_on"] == "simulator" and not {"latency_seconds", "simulation"} & report.keys()
    binary = npus.binary_of(path)
    (stream,), l1 = binary.streams, isa.number_of(binary.header.chip, "L1")
    products = [x for x in stream if x.opcode == "matrix"]
    assert all(n % 16 == 0 for x in products for n in x.operands[1].shape[1::2])
    work = np.bincount([x.core for x in products], minlength=24)
    assert np.ptp(work) <= -(-100 // sides[2])
    read = {
        x.operands[1].address for x in stream if x.opcode == "dma" and x.operands[1].memory == l1
    }
    assert len(read) == 2 * stages


def test_a_missing_wait_or_a_misaligned_tile_is_caught(tmp_path):
    binary = npus.binary_of(run(examples.fused_matmul, tmp_path, [A[:9], B[:, :9], BIAS[:9]])[1])
    (stream,) = binary.streams

    def load(changed):
        Simulator(Binary(binary.header, [changed]), 0, np.zeros(0, np.uint8))

    load(stream)
    for at in (
        n
        for n, x in enumerate(stream)
        if x.opcode == "sync" and x.engine == isa.MATRIX and x.settings[1] == isa.FETCH
    ):
        with pytest.raises(Fault, match="a sync is missing"):
            load(stream[:at] + stream[at + 1 :])
    at, product = next((n, x) for n, x in enumerate(stream) if x.opcode == "matrix")
    moved = (*product.operands[:2], product.operands[2]._replace(address=32))
    with pytest.raises(Fault, match="in L0B is not aligned"):
        load([*stream[:at], product._replace(operands=moved)])


@tile.kernel
def scoped(a, b, left="", right="", total="", scale=1):
    out = tile.output((a.shape[0] + 1, b.shape[1]), "f32")
    x, y = tile.shared(a, scope=left), tile.shared(b, scope=right)
    sums = tile.fragment((a.shape[0], b.shape[1]), scope=total)
    tile.gemm(x, y, sums)
    if scale != 1:
        sums *= scale
    out[1:] = tile.gelu(sums)
    return out


@pytest.mark.parametrize(
    ("given", "scopes"),
    [
        ({}, ["L1", "L1", "L0C"]),
        ({"scale": 2}, ["L1", "L1", "UB"]),
        ({"left": "L0A", "right": "UB", "total": "UB"}, ["L0A", "UB", "UB"]),
    ],
)
def test_scopes_are_inferred_or_given(tmp_path, given, scopes):
    arrays = A[:20, :30], B[:30, :17]
    _, path, found = run(scoped, tmp_path, arrays, **given)
    assert_close(found, scoped(*arrays, **given))
    schedule = npus.member(path, "stages/schedule.txt").decode()
    for shape, scope in zip(("(20x30|32x32)", "30x17", "(20x17|32x32)"), scopes):
        assert re.search(f"float32 {shape} in {scope} ", schedule)


@tile.kernel
def pick(x, at):
    out = tile.output(at.shape, x.dtype)
    out[...] = x[at]
    return out


@pytest.mark.parametrize(
    ("kernel", "arrays", "settings", "words"),
    [
        (
            examples.fused_matmul,
            [A, B, BIAS],
            {"rows": 256, "columns": 256},
            "bytes of L0C, which has 131,072",
        ),
        (examples.vector_add, [BIAS, BIAS], {"size": 1 << 15}, "bytes of UB, which has 196,608"),
        (scoped, [A, B], {"total": "L0C", "scale": 2}, "cannot be in L0C"),
        (scoped, [A, B], {"left": "L0B"}, "L0B is not read as a whole right factor"),
        (scoped, [A, B], {"left": "L2"}, "no scope 'L2'"),
        (pick, [BIAS, np.zeros(3, np.int32)], {}, "depends on data"),
        (examples.vector_add, [np.zeros(3)] * 2, {}, "no float64"),
    ],
)
def test_what_the_chip_cannot_do_is_refused_with_its_line(
    tmp_path, kernel, arrays, settings, words
):
    with pytest.raises(InputError, match=rf"\.py:\d+: .*{words}"):
        run(kernel, tmp_path, arrays, **settings)


def test_a_models_kernels_run_on_the_chip_and_the_rest_on_the_cpu():
    text = """(float[70] x) => (float[70] y) {
        a = Neg(x)  b = my.Sum(a, a)  c = my.Sum(b, a)  y = Abs(c) }"""
    build = tensormill.compile(
        parsed(text, "my"), "ascend", kernels={"my::Sum": examples.vector_add}
    )
    assert {x["op"] for x in build.report["fallbacks"]} == {"Neg", "Abs"}
    assert_close(loaded(build).run({"x": BIAS})["y"], np.abs(3 * BIAS))


def lowered(bundle):
    bundle.with_name("k.mlir").write_bytes(npus.member(bundle, "stages/npuir.mlir"))
    passes = "--hacc-append-device-spec=target=Ascend910B1", "--optimize-hivm-pipeline"
    return toolchains.ASCEND.run(["bishengir-opt", "k.mlir", *passes], bundle.parent)


@pytest.mark.parametrize(("number", "precision"), [(0, "f32"), (1, "f32"), (1, "f16"), (2, "f32")])
def test_the_vendors_tool_accepts_the_export(tmp_path, number, precision):
    npus.require("ascend")
    kernel, arrays, expected = examples.cases(precision)[number]
    _, path, found = run(kernel, tmp_path, arrays)
    assert_close(found, expected.astype(np.float32), 5e-3)
    assert ("@mma_tile" in lowered(path)) == (number > 0)


@tile.kernel
def formula(x, function):
    out = tile.output(x.shape, "f32")
    out[...] = function(x)
    return out


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda x: tile.gelu(x) + tile.tanh(x) * tile.sigmoid(x)),
        ("float32", lambda x: tile.where(~((x > 0) & (x < 3)) | (x == 2), tile.sqrt(abs(x)), 0)),
        (
            "float32",
            lambda x: tile.log(1 + tile.exp(x - tile.max(x, keepdims=True))).to("bf16").to("f32"),
        ),
        ("int32", lambda x: abs(tile.minimum(x * x - x, 9)).to("f32")),
        ("int8", lambda x: x.to("f32")),
    ],
)
def test_the_vendors_tool_accepts_each_exported_op(tmp_path, dtype, function):
    npus.require("ascend")
    assert "hivm.hir.wait_flag" in lowered(
        run(formula, tmp_path, [(A[:8, :32] * 3).astype(dtype)], function=function)[1]
    )


def test_what_is_not_exported_gets_a_note(tmp_path):
    report, *_ = run(formula, tmp_path, [A.astype(np.int8)], function=lambda x: (x + x).to("f32"))
    assert any("add of int8 is not exported" in note for note in report["notes"])


def test_a_sum_that_is_zeroed_for_the_next_round_is_so_in_the_export(tmp_path):
    @tile.kernel
    def again(a):
        out, total = tile.output(a.shape, "f32"), tile.fragment((16, 16))
        for k in tile.loop(2):
            tile.gemm(a[k], a[k], total)
            out[k], total[...] = total, 0
        tile.gemm(a[2], a[2], total)
        out[2] = total
        return out

    path = run(again, tmp_path, [A[:48, :16].reshape(3, 16, 16)])[1]
    text = npus.member(path, "stages/npuir.mlir").decode()
    carried = re.search(r"scf.yield (%\d+)", text)[1]
    assert f"{carried} = hivm.hir.vbrc" in text

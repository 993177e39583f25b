"""Whole models as HLS projects, in C simulation."""

import re
import subprocess
import zipfile

import numpy as np
import pytest
import torch

import architectures
import npus
import tensormill
from compiling import build_here, run_graph
from edges import graph_input
from forking import cli
from random_graphs import random_net
from support import DIGITS, Net, assert_close, f32, i64, loaded, verdicts
from tensormill import InputError
from tensormill.ir import top
from tensormill.ir.dtypes import HALF_TYPES
from tensormill.ir.graph import Graph
from tensormill_codegen.tools import Zig

SAMPLES = DIGITS.with_name("digits-test.npz")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs") // 4))


def source(bundle):
    return npus.member(bundle, "project/model.cpp").decode()


def blobs():
    return tensormill.api.cache_folder() / "v1" / "blobs"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    build = tensormill.compile(DIGITS, "hls", "int8", calibration=SAMPLES, min_agreement=0.99)
    build.save(path := tmp_path_factory.mktemp("hls") / "digits.mill")
    return build, path


def test_the_example_is_bit_exact_and_streams_between_its_layers(example):
    build, path = example
    report, found = build.report, build.report["fpga_estimate"]
    assert verdicts(build) == ["passed"] * 3 and report["ran_on"] == "simulator"
    assert report["accuracy"]["measured_by"] == "binary" and "latency_seconds" not in report
    npus.assert_bit_exact(path, blobs(), dict(np.load(DIGITS.with_name("digits-input.npz"))))
    assert found["cycles"] < sum(x["cycles"] for x in found["functions"])
    for words in "void l1_0_Conv(", "HLS dataflow", "type=fifo", "mode=m_axi port=in0_image":
        assert words in source(path)


def test_the_projects_own_test_bench_passes_and_can_fail(example, tmp_path):
    zipfile.ZipFile(example[1]).extractall(tmp_path)
    folder = tmp_path / "project"
    flags = re.search(r'model.cpp -cflags "(.*)"', (folder / "run.tcl").read_text())[1].split()
    sources = "-cflags", *flags, "--", "model.cpp", "test_bench.cpp"
    Zig(folder).run(
        "build-exe", "-lc", "-OReleaseFast", "-fno-compiler-rt", "-femit-bin=bench", *sources
    )

    def bench():
        done = subprocess.run(["./bench"], cwd=folder, capture_output=True, text=True)
        return done.returncode, done.stdout.split()[-1]

    assert bench() == (0, "passed")
    expected = folder / "data" / "out0_logits.bin"
    (np.fromfile(expected, np.float32) * np.float32(1.01)).tofile(expected)
    assert bench() == (1, "FAILED")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.thorough
def test_resnet18_is_bit_exact_within_its_budget(tmp_path):
    module, x = architectures.seeded("resnet18")
    torch.onnx.export(module, (x,), tmp_path / "m.onnx", input_names=["x"], dynamo=False)
    sample = {"x": x.numpy()}
    build = tensormill.compile(
        tmp_path / "m.onnx", "hls", "int8", calibration=[sample], min_cosine=0
    )
    build.save(path := tmp_path / "m.mill")
    assert verdicts(build) == ["passed"] * 3 and build.report["int8_mac_fraction"] == 1
    npus.assert_bit_exact(path, blobs(), sample)
    found = build.report["fpga_estimate"]
    assert 200 < found["dsps"] <= found["dsp_budget"] and found["brams"] <= found["bram_budget"]
    assert "port=weights_int8" in source(path)


@pytest.mark.thorough
def test_a_pytorch_module_matches_in_float():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu", batch_first=True)
    module, x = torch.nn.Sequential(torch.nn.Conv1d(3, 6, 5), layer).eval(), torch.randn(2, 3, 20)
    model = loaded(tensormill.compile(module, "hls", example_inputs=x))
    (found,) = model.run({model.inputs[0].name: x.numpy()}).values()
    assert_close(found, module(x).detach().numpy(), 1e-4)


def test_random_graphs(tmp_path, seed):
    net = random_net(seed + 500)
    net.assert_gives(
        tensormill.load(npus.built(net, tmp_path, "hls", "f32")[1]).run(net.inputs), tolerance=2e-4
    )


def test_random_layers_are_bit_exact_on_any_budget(tmp_path, seed):
    net, fpga = npus.random_cnn(seed), {"dsps": 40 << seed % 4, "brams": 4 << seed % 5}
    fpga["schedules"] = {"Conv": {"weights": ["rom", "dram"][seed % 2]}}
    npus.assert_bit_exact(npus.built(net, tmp_path, "hls", fpga=fpga)[1], tmp_path, net.inputs)


def test_a_smaller_budget_gives_a_smaller_and_slower_design(tmp_path):
    small, large, over = (
        npus.built(npus.two_convolutions(), tmp_path, "hls", fpga={"dsps": n})[0]
        for n in (30, 300, 1)
    )
    assert small.fpga_estimate.dsps <= 30 < large.fpga_estimate.dsps <= 300
    assert small.fpga_estimate.cycles > 3 * large.fpga_estimate.cycles
    assert "over its budget" in " ".join(over.warnings) and "budget" not in " ".join(small.warnings)


def test_flags_choose_the_part_and_a_layers_schedule(tmp_path):
    flags = ["--part", "xc7z020clg400-1", "--clock-mhz", "125", "--no-dataflow"]
    flags += ["--schedule", "/3/Conv_output_0:outputs=4,inputs=2,ii=3,weights=dram,result=dram"]
    done = cli("compile", DIGITS, "-o", path := tmp_path / "m.mill", "--target", "hls", *flags)
    assert done.returncode == 0 and "Estimated, and not synthesized" in done.stdout, done.stderr
    script, schedule = (
        npus.member(path, x).decode() for x in ("project/run.tcl", "stages/schedule.txt")
    )
    assert "set_part {xc7z020clg400-1}" in script and "-period 8 " in script
    assert re.search(
        r"l\d_3_Conv, with outputs=4,inputs=2,block=\d+,ii=3,weights=dram, to scratch", schedule
    )
    assert "dataflow" not in source(path) and "II=3" in source(path)


@pytest.mark.parametrize(
    ("fpga", "words"),
    [
        ({"part": "x}; exec rm"}, "write it like"),
        ({"part": "xc7a35t"}, "give --dsps and --brams"),
        ({"clock_mhz": 0}, "1 to 1000"),
        ({"dsps": 0}, "from 1 up"),
        ({"schedules": {"last": {"ii": 0}}}, "from 1 up"),
        ({"schedules": {"lsat": {"ii": 1}}}, "no layer there"),
        (
            {"schedules": {"last": {"outputs": 5}}},
            "does not divide 16\n  choose from 1, 2, 4, 8, 16",
        ),
        ({"schedules": {"last": {"weights": "flash"}}}, "rom or dram"),
        ({"schedules": {"last": {"unroll": 2}}}, "no field 'unroll'"),
    ],
)
def test_faulty_options_are_refused(tmp_path, fpga, words):
    with pytest.raises(InputError, match=words):
        build_here(npus.two_convolutions(), tmp_path, "hls", fpga=fpga)


def test_an_interval_that_a_layers_sums_cannot_meet_is_refused(tmp_path):
    net = Net()
    net.op("MatMul", net.random(1, 64), net.normal(64, 2), name="y")
    with pytest.raises(InputError, match=r"schedule of 'y': ii=1 is below.*updating 'sums'"):
        build_here(
            net, tmp_path, "hls", fpga={"schedules": {"y": {"ii": 1, "outputs": 2, "inputs": 1}}}
        )


def test_a_tensor_that_is_read_out_of_order_or_twice_is_no_stream(tmp_path):
    def streams(finish):
        net = Net()
        finish(net, net.op("MatMul", net.random(8, 8), net.normal(8, 8)))
        return "type=fifo" in source(npus.built(net, tmp_path, "hls", "f32")[1])

    assert streams(lambda net, x: net.op("MatMul", x, net.normal(8, 8)))
    assert not streams(lambda net, x: net.op("MatMul", net.op("Transpose", x), net.normal(8, 8)))
    assert not streams(lambda net, x: net.op("MatMul", x, x))
    rows = i64([0]), i64([7]), i64([0])
    assert not streams(lambda net, x: net.op("MatMul", net.op("Slice", x, *rows), net.normal(8, 8)))


def test_names_stay_out_of_the_code_and_a_bad_index_names_its_layer(tmp_path):
    net, name = Net(), '*/ "\n#include <evil> \\'
    rows = net.op("Gather", f32([[1, 0], [0, 2]]), net.input(i64([1]), "int"), name=name)
    net.op("NonZero", rows), net.op("Neg", rows)
    _, path = npus.built(net, tmp_path, "hls", "f32")
    named = [line.strip() for line in source(path).splitlines() if "<evil>" in line]
    assert named and all(line.startswith("// ") and not line.endswith("\\") for line in named)
    assert "_include_evil" in source(path)
    net.assert_gives((model := tensormill.load(path)).run(net.inputs))
    with pytest.raises(InputError, match=r"evil.*out of range"):
        model.run({"int": i64([2])})


@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_halves_convert_exactly(tmp_path, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    with np.errstate(all="ignore"):
        between = np.stack([wide[:-1] / 2 + wide[1:] / 2, np.nextafter(wide[1:], np.float32(0))])
        arrays, narrow = {"x": every, "y": between}, between.astype(dtype)
    x, y = inputs = [graph_input(*each) for each in arrays.items()]
    graph = Graph(inputs, {"wide": top.Cast(x, y.dtype), "narrow": top.Cast(y, dtype)})
    found = run_graph(graph, arrays, tmp_path, "hls")
    np.testing.assert_array_equal(found["wide"], wide)
    np.testing.assert_array_equal(found["narrow"].astype(np.float32), narrow.astype(np.float32))

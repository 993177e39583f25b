"""A processor that multiplies bfloat16 does so, once its instructions have passed a check."""

import numpy as np
import pytest

import tensormill
from compiling import build_here
from emulated_x86 import emulate
from support import Net, assert_close, i64, thorough
from tensormill import targets
from tensormill.runtime.bundle import Bundle
from tensormill.targets import cpus, host

BF16, AMX = "cpu:x86-64-v4-bf16", "cpu:x86-64-v4-amx"


def rounded(array):
    """Every sum of such numbers is exact, and bfloat16 holds each."""
    return np.round(array * 8).clip(-100, 100) / 8


@pytest.fixture(scope="module")
def exact():
    net = Net()

    def draw(*shape):
        return rounded(net.normal(*shape))

    image, rows = net.input(draw(2, 64, 9, 7)), net.input(draw(3, 15, 96))
    net.op("Conv", image, draw(70, 64, 3, 3), pads=[1] * 4, strides=[2, 1])
    net.op("Conv", image, draw(68, 32, 1, 1), draw(68), group=2)
    net.op("Conv", image, draw(64, 1, 3, 3), group=64)
    net.op("Conv", net.input(draw(1, 6, 8, 8)), draw(5, 6, 2, 2))
    net.op("Conv", net.input(draw(1, 3, 8, 8)), draw(5, 3, 3, 3))
    net.op("Relu", net.op("MatMul", rows, draw(96, 50)))
    net.op("MatMul", net.op("Transpose", rows, perm=[0, 2, 1]), draw(15, 9))
    net.op("MatMul", net.op("Slice", rows, i64([1]), i64([65]), i64([2])), draw(64, 40))
    return net


def methods(report):
    return {layer.kernel for layer in report.layers}


@pytest.mark.parametrize(
    ("name", "fault"), [(BF16, "NONE"), (AMX, "NONE"), *thorough((AMX, "NO_PERMISSION"))]
)
def test_products_are_exact_where_bfloat16_holds_their_operands(
    exact, name, fault, monkeypatch, tmp_path
):
    report, path = build_here(exact, tmp_path, emulate(monkeypatch, name, fault), precision="bf16")
    assert methods(report) >= {"bf16 gemm", "gemm", "depthwise", *["bf16 amx"] * (name == AMX)}
    exact.assert_gives(tensormill.load(path, threads=3).run(exact.inputs), tolerance=0)


@pytest.mark.parametrize("name", [BF16, AMX])
def test_the_real_instructions_compile_and_are_right_where_they_run(exact, name, tmp_path):
    report, path = build_here(exact, tmp_path, name, precision="bf16")
    with Bundle(path) as bundle:
        assert b"vdpbf16ps" in bundle.read("stages/assembly.s")
    target = targets.resolve(name)
    if host.obstacle(target.machine, target.features):
        assert report.ran_on == "not-run"
    else:
        exact.assert_gives(tensormill.load(path).run(exact.inputs), tolerance=0)


@pytest.mark.parametrize("name", [BF16, AMX])
def test_a_residual_network_passes_its_comparison(name, monkeypatch, tmp_path):
    net = Net()
    x = net.op("Relu", net.op("Conv", net.random(1, 3, 14, 12), net.normal(32, 3, 1, 1)))
    y = net.op("Relu", net.op("Conv", x, net.normal(64, 32, 1, 1, scale=0.2)))
    x = net.op("Add", x, net.op("Conv", y, net.normal(32, 64, 3, 1, scale=0.1), pads=[1, 0, 1, 0]))
    x = net.op("Conv", x, net.normal(32, 32, 1, 1, scale=0.2))
    report, path = build_here(net, tmp_path, emulate(monkeypatch, name), precision="bf16")
    assert [x.verdict for x in report.comparisons] == ["passed"] * 3
    assert_close(tensormill.load(path).run(net.inputs)[x.name], x.array, 3e-2)


def test_instructions_that_fail_their_check_are_not_run(exact, monkeypatch, tmp_path):
    name = emulate(monkeypatch, BF16, "WRONG_VECTORS")
    path = build_here(exact, tmp_path, name, precision="bf16", verify=False)[1]
    with pytest.raises(tensormill.InputError, match="lacks instructions"):
        tensormill.load(path)


@pytest.mark.parametrize(
    ("processor", "f32", "bf16", "int8"),
    [
        ("x86-64-v4-bf16", "x86-64-v4-vnni", "x86-64-v4-bf16", "x86-64-v4-vnni"),
        ("x86-64-v4-amx", "x86-64-v4-vnni", "x86-64-v4-amx", "x86-64-v4-amx"),
        ("aarch64-i8mm", "aarch64-dotprod", "aarch64-dotprod", "aarch64-i8mm"),
    ],
)
def test_a_build_needs_only_the_instructions_that_help_it(processor, f32, bf16, int8, monkeypatch):
    cpu = next(x for x in cpus.CPUS if x.name == f"cpu:{processor}")
    monkeypatch.setattr(host, "features", lambda: set(cpu.features))
    monkeypatch.setattr(host.platform, "machine", lambda: cpu.machine)
    chosen = [targets.resolve("cpu", precision).name for precision in ("f32", "bf16", "int8")]
    assert chosen == [f"cpu:{name}" for name in (f32, bf16, int8)]

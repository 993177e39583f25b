"""Every CPU target computes the same model. The foreign ones run from C, under qemu-user."""

import dataclasses
import platform

import pytest

import tensormill
from compiling import build_here
from foreign import QEMU_FLAGS, c_program, run_from_c, run_under_qemu
from forking import cli
from support import Net, f32, i64, kernels
from tensormill import targets
from tensormill.targets import host


@pytest.fixture(scope="module")
def net():
    """It reaches every kind of kernel."""
    net = Net(opset=20)
    x = net.op("Conv", net.random(1, 3, 45, 41), net.normal(35, 3, 5, 5, scale=0.1), strides=[2, 2])
    x = net.op("Relu", net.op("Conv", x, net.normal(38, 35, 3, 3, scale=0.1), pads=[1] * 4))
    x = net.op("HardSwish", net.op("Conv", x, net.normal(38, 1, 3, 3, scale=0.3), group=38))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4)
    net.op("GlobalAveragePool", x)
    x = net.op("Transpose", net.op("Reshape", x, i64([38, -1])))
    x = net.op("Add", x, net.op("Gather", net.normal(9, 38), net.input(i64([-2]))))
    x = net.op("LayerNormalization", x, net.normal(38, scale=0.4))
    x = net.op("MatMul", net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x))), x)
    x = net.op("Gelu", net.op("MatMul", x, net.normal(38, 67, scale=0.2)))
    net.op("Softmax", x)
    net.op("CumSum", net.op("Sin", net.op("Log", net.op("Add", net.op("Abs", x), f32(1)))), i64(0))
    exact = net.random(5, 13)
    net.op("TopK", exact, i64([3]), outputs=2)
    net.op("ScatterND", exact, net.input(i64([[1], [3]])), net.random(2, 13))
    net.op("Cast", net.op("Round", net.op("Mul", exact, f32(9))), to=10)
    # No float becomes an integer here: QEMU 7.2 aborts on that RISC-V instruction.
    net.op("Div", net.input(i64(range(-40, 40, 3))), net.input(i64([-7])))
    return net


def compiled(net, target, folder):
    tensormill.compile(net.model(), target).save(folder / "model.mill")
    return folder / "model.mill"


def ends(net):
    return net.inputs, {tensor.name: tensor.array for tensor in net.leaves()}


def test_this_processor(net):
    expected = {"gemm", "winograd 4x4", "depthwise", "window", "attention", "rows", "reduction"}
    assert set(kernels(net.check(tolerance=1e-4))) >= expected | {"elementwise", "scatter"}


@pytest.mark.parametrize("level", [2, 3, 4])
def test_x86_levels(net, level):
    target = targets.resolve(f"cpu:x86-64-v{level}")
    if reason := host.obstacle(target.machine, target.features):
        report = tensormill.compile(net.model(), target.name).report
        assert report["ran_on"] == "not-run"
        assert report["comparisons"][2] == {
            "name": "binary",
            "verdict": "not-made",
            "detail": reason,
            "outputs": [],
        }
    else:
        assert net.check(target=target.name, tolerance=1e-4)["ran_on"] == "hardware"


@pytest.fixture
def wide(monkeypatch):
    """AVX-512's loop nests, with this processor's instructions."""
    cpu = dataclasses.replace(targets.resolve("cpu"), vector_bits=512, vector_registers=32)
    monkeypatch.setattr(targets, "all_targets", lambda: [cpu])
    return cpu.name


def test_wide_vectors(net, wide, tmp_path):
    _, bundle = build_here(net, tmp_path, wide)
    assert "vector<16xf32>" in cli("inspect", bundle, "--stage", "kernels").stdout
    net.assert_gives(tensormill.load(bundle).run(net.inputs), tolerance=1e-4)


@pytest.mark.parametrize("image", [(1, 270, 7, 7), (2, 333, 4, 7), (1, 400, 3, 10)])
def test_a_small_image_keeps_its_filters_untransformed(image, wide, tmp_path):
    net = Net()
    filters = net.normal(304, image[1], 3, 3)
    net.op("Relu", net.op("Conv", net.random(*image), filters, pads=[1] * 4))
    _, bundle = build_here(net, tmp_path, wide)
    assert "productoftaps" in cli("inspect", bundle, "--stage", "schedule").stdout
    net.assert_gives(tensormill.load(bundle).run(net.inputs), tolerance=1e-4)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v4", "%zmm"), ("aarch64", "fmla"), ("riscv64", "vfmacc")],
)
def test_the_targets_vector_instructions_are_used(net, target, instruction, tmp_path):
    tensormill.compile(net.model(), f"cpu:{target}").save(tmp_path / "model.mill")
    assert instruction in cli("inspect", tmp_path / "model.mill", "--stage", "assembly").stdout


@pytest.mark.parametrize("machine", QEMU_FLAGS)
def test_foreign_targets_under_qemu(net, machine, tmp_path):
    results = run_under_qemu(compiled(net, f"cpu:{machine}", tmp_path), machine, *ends(net))
    net.assert_gives(results, tolerance=1e-4)


def test_from_c_on_this_processor_and_with_other_weights(net, tmp_path):
    binary = c_program(compiled(net, "cpu", tmp_path), platform.machine())
    net.assert_gives(run_from_c([binary], *ends(net)), tolerance=1e-4)
    weights = tmp_path / "weights.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert "belong to another model" in run_from_c([binary], *ends(net))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs the x86-64 C library")
@pytest.mark.parametrize(
    ("target", "processor", "runs"),
    [
        ("x86-64-v2", "Nehalem", True),
        ("x86-64-v3", "Nehalem", False),
        ("x86-64-v3-vnni", "Haswell", False),
        ("aarch64-dotprod", "cortex-a53", False),
        pytest.param("aarch64-i8mm", "neoverse-n1", False, marks=pytest.mark.thorough),
    ],
)
def test_an_older_processor_runs_or_refuses(net, target, processor, runs, tmp_path):
    if not runs:  # the refusal comes before any kernel
        net = Net()
        net.op("MatMul", net.random(4, 32), net.normal(32, 32))
    bundle, machine = (
        compiled(net, f"cpu:{target}", tmp_path),
        targets.resolve(f"cpu:{target}").machine,
    )
    results = run_under_qemu(bundle, machine, *ends(net), "-cpu", processor)
    if runs:
        net.assert_gives(results, tolerance=1e-4)
    else:
        assert "this processor lacks instructions" in results

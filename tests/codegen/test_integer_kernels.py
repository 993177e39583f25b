"""Every processor gives exactly the integers that plain 64-bit arithmetic does."""

from types import SimpleNamespace

import numpy as np
import pytest

import tensormill
from compiling import bundle_of_graph, run_graph
from emulated_x86 import emulate
from foreign import run_under_qemu
from support import thorough
from tensormill import targets
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import Source, TensorType
from tensormill.runtime.bundle import Bundle
from tensormill.targets import host
from tensormill.tensors import F32, I8, I64, U8

# Input shape, weight shape, groups, stride, padding, input type.
CONVOLUTIONS = [
    ((1, 3, 21, 19), (10, 3, 5, 5), 1, 2, 2, U8),
    ((2, 3, 20, 23), (20, 3, 7, 7), 1, 2, 3, I8),
    ((1, 1, 9, 11), (5, 1, 3, 3), 1, 1, 0, U8),
    ((1, 2, 7, 6), (5, 2, 1, 6), 1, 1, 0, U8),
    ((1, 1, 50), (7, 1, 10), 1, 5, 0, I8),
    ((1, 64, 26, 23), (70, 64, 3, 3), 1, 1, 1, U8),
    ((2, 34, 14, 14), (64, 34, 3, 3), 1, 1, 1, I8),
    ((1, 130, 12, 12), (64, 130, 3, 3), 1, 1, 0, U8),
    ((1, 100, 30, 26), (200, 100, 3, 3), 1, 1, 1, U8),
    ((1, 17, 6, 6), (16, 17, 3, 3), 1, 1, 1, I8),
    ((1, 24, 7, 7), (37, 24, 1, 1), 1, 1, 0, U8),
    ((1, 19, 9, 8), (19, 1, 3, 3), 19, 2, 1, U8),
    ((1, 6, 9, 8), (9, 2, 3, 3), 3, 1, 1, I8),
    ((1, 4, 5, 5), (8, 1, 3, 3), 4, 1, 1, U8),
    ((2, 5, 40), (6, 5, 4), 1, 3, 2, U8),
    ((1, 1, 4, 5, 6), (3, 1, 2, 2, 2), 1, 1, 1, U8),
    ((2, 128, 9, 11), (66, 64, 3, 2), 2, 2, 1, I8),
    ((1, 64, 5, 7), (33, 64, 1, 1), 1, 1, 0, U8),
]
PRODUCTS = [
    ((1, 1), 1, U8),
    ((3, 7, 601), 35, U8),
    ((2, 9000), 5, I8),
    ((33, 64), 100, I8),
    ((2, 67, 1020), 518, U8),
    ((3, 47, 4096), 150, U8),
]


@pytest.fixture(scope="module")
def case():
    """Each operand has its type's extremes side by side, which a 16-bit sum would saturate on."""
    rng, inputs, arrays, outputs, expected = np.random.default_rng(0), [], {}, {}, {}

    def draw(shape, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        array = rng.integers(low, high + 1, shape).astype(dtype)
        array[0] = low if dtype == I8 else high
        array[..., : shape[-1] // 2] = rng.integers(low, high + 1, (*shape[:-1], shape[-1] // 2))
        return array

    def feed(array):
        inputs.append(top.Input(f"x{len(inputs)}", TensorType(array.dtype, array.shape)))
        inputs[-1].source, arrays[inputs[-1].name] = Source(inputs[-1].name), array
        return inputs[-1]

    def add(value, wanted):
        label(value, Source(name := f"y{len(outputs)}"))
        outputs[name], expected[name] = value, wanted

    for shape, taps, groups, stride, pad, dtype in CONVOLUTIONS:
        x, weight, axes = draw(shape, dtype), draw(taps, I8), len(shape) - 2
        window = ((stride,) * axes, (1,) * axes, (pad,) * axes, (pad,) * axes)
        padded = np.pad(x.astype(I64), [(0, 0)] * 2 + [(pad, pad)] * axes, constant_values=77)
        wide = top.Constant(padded), top.Constant(weight.astype(I64))
        plain = top.Conv(wide[0], *window[:2], (0,) * axes, (0,) * axes, wide[1], groups)
        conv = top.IntConv(feed(x), *window, top.Constant(weight), groups, 77)
        add(conv, plain.evaluate(*(operand.array for operand in wide)))
    for shape, columns, dtype in PRODUCTS:
        x, weight = draw(shape, dtype), draw((columns, shape[-1]), I8).T.copy()
        add(top.IntMatmul(feed(x), top.Constant(weight)), x.astype(I64) @ weight)

    steps = np.array([[-np.inf, -9, -2.5, -0.5, 0.5, 1.5, 2.5, 251.5, 252.5, np.inf, np.nan]], F32)
    levels = np.array([[0, 0, 1, 3, 3, 5, 5, 255, 255, 255, 0]])
    add(top.Quantize(feed(steps), 3, 0, 255, U8), levels)
    identity = top.Constant(np.eye(11, dtype=I8))
    add(top.IntMatmul(top.Quantize(feed(steps), 3, 0, 255, U8), identity), levels)
    return SimpleNamespace(graph=Graph(inputs, outputs), inputs=arrays, expected=expected)


def assert_exact(results, case):
    for name, expected in case.expected.items():
        np.testing.assert_array_equal(results[name], expected, name)


def test_the_evaluator(case):
    assert_exact(evaluate(case.graph, case.inputs), case)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("x86-64-v3", "vpmaddwd"),
        ("x86-64-v4-vnni", "vpdpbusd"),
        ("aarch64-dotprod", "sdot"),
        *thorough(
            ("x86-64-v2", "pmaddwd"),
            ("x86-64-v3-vnni", "vpdpbusd"),
            ("x86-64-v4", "vpmaddwd"),
            ("x86-64-v4-amx", "tensormill_multiply_bytes"),
            ("aarch64", "mla"),
            ("aarch64-i8mm", "tensormill_multiply_bytes"),
            ("riscv64", "vsra"),
        ),
    ],
)
def test_each_target(case, name, instruction, tmp_path):
    """An x86 level that this processor lacks is only compiled."""
    target = targets.resolve(f"cpu:{name}")
    path = bundle_of_graph(case.graph, tmp_path, target.name)
    with Bundle(path) as bundle:
        assert instruction.encode() in bundle.read("stages/assembly.s")
        methods = {layer.kernel for layer in bundle.manifest.signatures[0].layers}
    assert methods >= {"int8 gemm", "int8 depthwise"}
    assert methods >= {"int8 winograd 4x4", "int8 strassen"} or target.has_dot
    if target.machine != "x86_64":
        assert_exact(run_under_qemu(path, target.machine, case.inputs, case.graph.outputs), case)
    elif not host.obstacle(target.machine, target.features):
        assert_exact(tensormill.load(path, threads=2).run(case.inputs), case)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        pytest.param("vnni", "NONE", marks=pytest.mark.thorough),
        ("amx", "NO_VECTORS_AFTER_CHECKS"),
        pytest.param("amx", "WRONG_TILES", marks=pytest.mark.thorough),
    ],
)
def test_avx512_with_its_instructions_emulated(case, name, fault, monkeypatch, tmp_path):
    path = bundle_of_graph(
        case.graph, tmp_path, emulate(monkeypatch, f"cpu:x86-64-v4-{name}", fault)
    )
    assert_exact(tensormill.load(path, threads=3).run(case.inputs), case)


def test_winograd_is_not_used_where_its_sums_could_wrap(tmp_path):
    x = top.Input("x", TensorType(U8, (1, 128, 28, 28)))
    weight = top.Constant(np.full((64, 128, 3, 3), 127, I8))
    label(y := top.IntConv(x, (1, 1), (1, 1), (0, 0), (0, 0), weight, 1, 0), Source("y"))
    model = tensormill.load(bundle_of_graph(Graph([x], {"y": y}), tmp_path, "cpu:x86-64-v2"))
    assert (model.run({"x": np.full(x.shape, 255, U8)})["y"] == 255 * 127 * 128 * 9).all()


@pytest.mark.parametrize(
    ("floor", "ceiling"), [(-3, 252), (-2, 251), (-9, 7), (260, 300), (-9, -5)]
)
def test_clips_before_quantizing_are_kept_where_they_count(floor, ceiling, tmp_path):
    x = top.Input("x", TensorType(F32, (40, 8)))
    low, high = (top.Constant(np.full(8, n, F32)) for n in (floor, ceiling))
    levels = top.Quantize(top.Min(top.Max(x, low), high), 3, 0, 255, U8)
    label(y := top.IntMatmul(levels, top.Constant(np.eye(8, dtype=I8))), Source("y"))
    given = np.arange(-20, 300, dtype=F32).reshape(x.shape)
    found = run_graph(Graph([x], {"y": y}), {"x": given}, tmp_path)["y"]
    np.testing.assert_array_equal(found, (given.clip(floor, ceiling) + 3).clip(0, 255))

"""Every comparison fails on each kind of fault, in float and in quantized models."""

from dataclasses import replace

import numpy as np
import pytest

from compiling import build_here
from support import Net, f32
from tensormill import MismatchError
from tensormill.ir import top
from tensormill.ir.graph import rebuilt
from tensormill.runtime.model import Model
from tensormill_codegen.targets.cpu import backend
from tensormill_codegen.targets.cpu.kernels.base import THREADS
from tensormill_codegen.targets.cpu.kernels.elementwise import Map
from tensormill_frontend.importer import Importer
from tensormill_optimizer import passes

WIDTH = 24


def wrong_weight(weight):
    weight = weight.copy()
    weight[5, 7] = weight.max() if weight[5, 7] < 0 else weight.min()
    return weight


# What each does to the first layer's weights, and to its bias.
FAULTS = {
    "wrong weight": (wrong_weight, np.copy),
    "swapped axes": (lambda weight: weight.T.copy(), np.copy),
    "dropped bias": (np.copy, np.zeros_like),
}


def layers(is_quantized, fault=(np.copy, np.copy)):
    net = Net()
    x = net.random(9, WIDTH)
    for number in range(3):
        weight = np.int8(np.clip(net.normal(WIDTH, WIDTH, scale=40), -127, 127))
        bias = net.normal(WIDTH, scale=0.3)
        if not number:
            weight, bias = fault[0](weight), fault[1](bias)
        if is_quantized:
            levels = f32(0.03), np.uint8(128)
            x = net.op("DequantizeLinear", net.op("QuantizeLinear", x, *levels), *levels)
        weight = net.op("DequantizeLinear", weight, f32(0.005)) if is_quantized else weight * 0.005
        product = net.op("MatMul", x, weight if is_quantized else f32(weight))
        x = net.op("Tanh", net.op("Add", product, bias))
    return net


def spoilt(graph, fault):
    constants = [x for x in graph.values if isinstance(x, top.Constant)]
    weight = next(x for x in constants if x.shape == (WIDTH, WIDTH))
    added = (x for op in graph.values if isinstance(op, top.Add) for x in op.operands)
    bias = next(x for x in added if x.size == WIDTH and x.dtype.kind == "f" and x in constants)
    changed = {x: replace(x, array=how(x.array)) for x, how in zip((weight, bias), fault)}
    return graph.map(lambda old, operands: changed.get(old) or rebuilt(old, operands))


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize(
    ("comparison", "kind"),
    [
        *((x, kind) for x in ("import", "export", "optimize", "binary") for kind in ("f32", "qdq")),
        ("binary", "int8"),
    ],
)
def test_a_fault_fails_its_comparison(comparison, kind, fault, tmp_path, monkeypatch):
    net, options = layers(kind == "qdq"), {}
    if kind == "int8":
        options = {"precision": "int8", "calibration": [net.inputs], "min_cosine": 0}
    if comparison == "import":
        run = Importer.run
        monkeypatch.setattr(Importer, "run", lambda self: spoilt(run(self), fault))
    elif comparison == "export":
        options["expected"] = {x.name: x.array for x in layers(kind == "qdq", fault).leaves()}
    elif comparison == "optimize":
        monkeypatch.setitem(passes.PASSES, "fold-pads", lambda graph: spoilt(graph, fault))
    else:
        monkeypatch.setattr(backend, "share_constants", lambda each: [spoilt(each[0], fault)])
    with pytest.raises(MismatchError) as raised:
        build_here(net, tmp_path, **options)
    failed = [x["name"] for x in raised.value.report["comparisons"] if x["verdict"] == "failed"]
    assert failed == [comparison]


@pytest.mark.parametrize(
    "last",
    [
        pytest.param(lambda net, x: net.op("Sin", net.op("Mul", x, f32(1e7))), id="far off"),
        pytest.param(lambda net, x: net.op("Acos", net.op("Div", x, net.op("Abs", x))), id="NaN"),
    ],
)
def test_a_fault_fails_even_where_perturbations_wreck_the_output(last, tmp_path, monkeypatch):
    net = layers(False)
    last(net, net.tensors[-1])
    fault = FAULTS["swapped axes"]
    monkeypatch.setattr(backend, "share_constants", lambda each: [spoilt(each[0], fault)])
    with pytest.raises(MismatchError, match=r"binary disagrees|ONNX Runtime"):
        build_here(net, tmp_path)


def test_a_fault_on_several_threads_alone_fails(tmp_path, monkeypatch):
    net, emit = Net(), Map.emit
    net.op("Relu", net.random(64, 64))

    def only_alone(kernel, code):
        for _ in code.when(code.to_vector(THREADS.size).equals(1)):
            emit(kernel, code)

    monkeypatch.setattr(Map, "emit", only_alone)
    with pytest.raises(MismatchError, match="changes with the number of threads"):
        build_here(net, tmp_path)


def test_a_fault_in_the_plain_run_alone_fails(tmp_path, monkeypatch):
    run = Model.run
    monkeypatch.setattr(Model, "run", lambda *a: {name: -x for name, x in run(*a).items()})
    with pytest.raises(MismatchError, match="changes when the run is not watched"):
        build_here(layers(False), tmp_path)


def counting(last):
    net = Net()
    mask = np.ones((1, 4, 8, 8), np.float32)
    mask[..., 2:7, 1:6] = 0
    ones = np.ones((5, 4, 3, 3), np.float32)
    last(net, net.op("Conv", net.input(mask), ones, pads=[1] * 4))
    return net


def detector():
    net = Net()
    x = net.random(100, 5)
    boxes = net.op("Mul", net.op("Sigmoid", net.op("MatMul", x, net.normal(5, 4))), f32(640))
    scores = net.op("Sub", net.op("MatMul", x, net.normal(5, 1, scale=0.1)), f32(4))
    net.op("Concat", boxes, net.op("Sigmoid", scores), axis=1)
    return net


@pytest.mark.parametrize(
    ("net", "shape"),
    [
        (lambda: counting(lambda n, x: n.op("Floor", n.op("Add", x, f32(1)))), ()),
        (lambda: counting(lambda n, x: n.op("Greater", x, f32(0))), ()),
        (detector, (5, 1)),
    ],
    ids=["whole numbers", "a hole in a mask", "scores beside boxes"],
)
def test_a_fault_does_not_hide_among_ties_or_beside_large_values(net, shape, tmp_path, monkeypatch):
    def lowered(old, operands):
        is_chosen = isinstance(old, top.Constant) and old.shape == shape
        return top.Constant(f32(old.array - 0.5)) if is_chosen else rebuilt(old, operands)

    monkeypatch.setattr(backend, "share_constants", lambda each: [each[0].map(lowered)])
    with pytest.raises(MismatchError, match="binary disagrees"):
        build_here(net(), tmp_path)

import numpy as np
import pytest
from mlir.ir import MLIRError
from safetensors.numpy import load_file

from tensormill.ir import serial, top
from tensormill.ir.dtypes import DTYPES
from tensormill.ir.graph import Graph, label
from tensormill.ir.value import InvalidOp, Source, TensorType
from tensormill.store.blobs import BlobStore
from tensormill.tensors import F32


def function(op, result="tensor<3x2xf32>"):
    return f"""
    func.func @main(%x: tensor<2x3xf32> {{top.name = "x"}}) -> ({result} {{top.name = "y"}}) {{
      %0 = {op} -> {result}
      return %0 : {result}
    }}"""


@pytest.mark.parametrize(
    ("op", "error", "words"),
    [
        ('"top.flip"(%x) : (tensor<2x3xf32>)', MLIRError, "unregistered operation"),
        ('"top.transpose"(%x) : (tensor<2x3xf32>)', MLIRError, '"perm" is expected'),
        (
            '"top.transpose"(%x) {perm = 1} : (tensor<2x3xf32>)',
            InvalidOp,
            "a perm of another type",
        ),
        ('"top.add"(%x) : (tensor<2x3xf32>)', MLIRError, "expects exactly 2 operands"),
        ('"top.neg"(%x) {typo = 1} : (tensor<2x3xf32>)', InvalidOp, "unknown attributes"),
        ('"top.neg"(%x) : (tensor<2x3xf32>)', InvalidOp, "gives float32 2x3, not tensor<3x2xf32>"),
    ],
)
def test_invalid_ir_is_rejected(op, error, words):
    with pytest.raises(error, match=words):
        serial.parse(function(op), weight=None)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (5, 7)])
def test_constants_survive_bytecode(dtype, shape, tmp_path):
    array = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    blobs = BlobStore(tmp_path)
    loaded = serial.load(
        serial.save(Graph([], {"y": top.Constant(np.asarray(array))}), blobs), blobs
    )
    assert loaded.outputs["y"].type == TensorType(dtype, shape)
    assert loaded.outputs["y"].array.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_constants_of_one_value_survive_bytecode(dtype, tmp_path):
    arrays = {f"{x}x{size}": np.full(size, x, dtype) for x in (0, 1) for size in range(1, 19)}
    graph = Graph([], {name: top.Constant(array) for name, array in arrays.items()})
    blobs = BlobStore(tmp_path)
    for name, value in serial.load(serial.save(graph, blobs), blobs).outputs.items():
        assert value.array.tobytes() == arrays[name].tobytes(), name


def test_source_names_ride_on_locations(tmp_path):
    x = top.Input('in "put"', TensorType(F32, (2,)))
    y = top.Exp(-x)
    label(y, Source("a\nb %0 输", "Odd"))
    blobs = BlobStore(tmp_path)
    graph = serial.load(serial.save(Graph([x], {"@out": y}), blobs), blobs)
    assert graph.inputs[0].name == x.name
    assert graph.outputs["@out"].source == y.source
    assert graph.outputs["@out"].x.source == Source("a\nb %0 输", "Odd", exact=False)


def test_a_stage_writes_only_the_weights_that_it_changed(tmp_path):
    blobs, old, new = BlobStore(tmp_path), np.arange(99.0), np.ones(99)
    first = serial.save(Graph([], {"y": top.Constant(old)}), blobs)
    second = serial.save(
        Graph([], {"y": serial.load(first, blobs).outputs["y"] + top.Constant(new)}), blobs
    )
    (added,) = [blob for blob in second.weights if blob not in first.weights]
    assert len(second.weights) == 2
    (stored,) = load_file(blobs.path(added.sha256)).values()
    assert np.array_equal(stored, new)

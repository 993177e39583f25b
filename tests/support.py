"""Builds ONNX models for the tests, and runs them."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import tensormill
from tensormill.checks.peer import import_onnxruntime
from tensormill.inputs import hub

ROOT = Path(__file__).parent.parent
# What a release stored, in each format. These files are never made again.
RELEASED = ROOT / "tests" / "data" / "released"
DIGITS = ROOT / "examples" / "digits.onnx"
# The first of the example's held-out digits, for tests that need no more than some data.
DIGITS_SAMPLES = ROOT / "tests" / "data" / "digits-40.npz"


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def describe(name, array, shape=None):
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape if shape is None else shape)


def make_model(nodes, inputs, outputs, weights=None, opset=17, functions=()):
    """`inputs` are value infos, `outputs` are names, and `weights` maps names to arrays."""
    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", inputs, results, initializers)
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def parsed(graph, *domains):
    """A model from the text of its graph, whose outputs need no types."""
    opsets = ", ".join(['"" : 18', *(f'"{domain}" : 1' for domain in domains)])
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> test {graph}")


def run_onnxruntime(model, inputs):
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    engine = runtime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, engine.run(names, inputs)))


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


class Net:
    """A model under construction. ONNX Runtime runs each node as it is added."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.tensors = [], {}, {}, []

    def normal(self, *shape, scale=1.0):
        return f32(self.rng.standard_normal(shape) * scale)

    def input(self, array, name=None):
        name = name or f"input{len(self.inputs)}"
        self.inputs[name] = np.asarray(array)
        return Tensor(name, self.inputs[name])

    def random(self, *shape):
        return self.input(self.normal(*shape))

    def op(self, kind, *operands, outputs=1, name=None, **attributes):
        """An array among the operands becomes a weight, and None an omitted input."""
        stem = name or f"{kind}{len(self.nodes)}"
        tensors = [
            x if isinstance(x, Tensor | None) else Tensor(f"{stem}.{index}", np.asarray(x))
            for index, x in enumerate(operands)
        ]
        names = [stem, *(f"{stem}:{index}" for index in range(1, outputs))]
        node = helper.make_node(kind, [x.name if x else "" for x in tensors], names, **attributes)
        given = {x.name: x.array for x in tensors if x}
        alone = make_model(
            [node], [describe(*item) for item in given.items()], names, opset=self.opset
        )
        results = [Tensor(*item) for item in run_onnxruntime(alone, given).items()]
        self.nodes.append(node)
        self.weights |= {t.name: t.array for t, x in zip(tensors, operands) if t is not x}
        self.tensors += results
        return results if outputs > 1 else results[0]

    def leaves(self):
        read = {name for node in self.nodes for name in node.input}
        return [tensor for tensor in self.tensors if tensor.name not in read]

    def model(self, *outputs):
        """With no outputs named, they are the results that no node reads."""
        inputs = [describe(*item) for item in self.inputs.items()]
        names = [tensor.name for tensor in outputs or self.leaves()]
        return make_model(self.nodes, inputs, names, self.weights, self.opset)

    def check(self, *outputs, tolerance=2e-5, **options):
        """Compile and run it, and compare with ONNX Runtime. Gives the report."""
        build = tensormill.compile(self.model(*outputs), inputs=self.inputs, **options)
        assert verdicts(build) == ["passed"] * 3, build.report["comparisons"]
        self.assert_gives(loaded(build, threads=2).run(self.inputs), *outputs, tolerance=tolerance)
        return build.report

    def assert_gives(self, results, *outputs, tolerance=2e-5):
        for tensor in outputs or self.leaves():
            assert_close(results[tensor.name], tensor.array, tolerance, tensor.name)


class OpenNet(Net):
    """Its first input is an image, whose batch, height and width are open."""

    def model(self):
        model = super().model()
        for axis, name in {0: "batch", 2: "height", 3: "width"}.items():
            model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
        return model


def assert_close(actual, expected, tolerance=2e-5, label=""):
    """Floats may be off by `tolerance` of the element's size plus the tensor's typical size."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    ordinary = np.abs(expected.astype(float))
    ordinary = ordinary[ordinary < 1e30]
    floor = tolerance * (ordinary.mean() if ordinary.size else 0)
    np.testing.assert_allclose(actual, expected, tolerance, floor, err_msg=label)


def assert_like_onnxruntime(outputs, model, inputs, tolerance=2e-5):
    for name, expected in run_onnxruntime(model, inputs).items():
        assert_close(outputs[name], expected, tolerance, name)


def bundle_bytes(build, folder):
    build.save(folder / "saved.mill")
    return (folder / "saved.mill").read_bytes()


def verdicts(build):
    return [comparison["verdict"] for comparison in build.report["comparisons"]]


def kernels(report):
    return [kernel["kernel"] for layer in report["layers"] for kernel in layer["kernels"]]


def loaded(build, threads=1):
    with tempfile.TemporaryDirectory() as folder:
        build.save(Path(folder, "model.mill"))
        return tensormill.load(Path(folder, "model.mill"), threads=threads)


def thorough(*values):
    """Mark a test's parameters as slow cases. A tuple holds several."""
    rows = (value if isinstance(value, tuple) else (value,) for value in values)
    return [pytest.param(*row, marks=pytest.mark.thorough) for row in rows]


def downloaded(name):
    try:
        return hub.download(f"hf://{name}")[0]
    except tensormill.Error as error:
        pytest.skip(f"the test needs a model from Hugging Face: {error}")


def saved(model, path, **options):
    onnx.save(model, path, **options)
    return path


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fresh_cli(*arguments, **options):
    """Run the command in a new interpreter. `forking.cli` is quicker."""
    command = [sys.executable, "-m", "tensormill", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


# For tests that need no more than some model.
SMALL = parsed("(float[n, 3] x) => (y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }")
# Its loop ends only if `floor` is above 0.
ENDLESS = parsed("""(float x, float floor) => (y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float p) => (bool d, float q) {
    q = Sin(p) d = Greater(q, floor) }> }""")

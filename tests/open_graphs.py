"""Random models with open axes, and a way to run them with every buffer against a guard page."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np
import pytest

import tensormill
from compiling import bundle_of_graph, optimized
from random_graphs import Grower
from support import assert_close, describe, make_model, run_onnxruntime
from tensormill_codegen.targets.cpu import toolchain

# An input's axis of one of these sizes is open. No other tensor starts out with them.
NAMES = {6: "a", 19: "b", 23: "c"}
# Around the widths of vectors, and the heights and widths of register tiles.
EDGES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33, 47, 49, 63, 64, 65)


class OpenGrower(Grower):
    def shape(self, rank):
        shape = [
            self.pick(1, 2, 6, 6),
            *(self.pick(3, 8, 16, 17, 32, 19, 23) for _ in range(rank - 1)),
        ]
        if rank > 3:
            shape[1:] = [self.pick(3, 16, 17, 32), *(self.pick(5, 19, 23) for _ in shape[2:4]), 2][
                : rank - 1
            ]
        shape[0] = shape[0] if NAMES.keys() & shape else 6
        return shape

    def operand(self, *shape, scale=1.0):
        if NAMES.keys() & set(shape):
            return self.net.input(self.net.normal(*shape, scale=scale))
        return super().operand(*shape, scale=scale)

    def is_usable(self):
        """A node must not tie the model to the sizes that it was made at."""
        run_onnxruntime(opened(self.net), resized(self.net, {6: 7, 19: 26, 23: 29}))
        return True


def opened(net):
    inputs = [
        describe(name, x, [NAMES.get(n, n) for n in x.shape]) for name, x in net.inputs.items()
    ]
    return make_model(net.nodes, inputs, [x.name for x in net.leaves()], net.weights, net.opset)


def resized(net, sizes):
    """The inputs at other sizes. Floats are drawn anew, since equal ones make ties."""

    def drawn(x):
        shape = tuple(sizes.get(n, n) for n in x.shape)
        if shape == x.shape:
            return x
        is_float = x.dtype.kind == "f"
        return net.normal(*shape, scale=x.std()) if is_float else net.rng.choice(x.ravel(), shape)

    return {name: drawn(x) for name, x in net.inputs.items()}


def against_a_guard_page(array):
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    moved = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def guarded(graph, folder, target="cpu"):
    """A function that runs the graph. Reading or writing past any buffer's end is a crash."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toolchain, "RUNTIME_FLAGS", [*toolchain.RUNTIME_FLAGS, "-DGUARD_PAGES"])
        model = tensormill.load(bundle_of_graph(graph, folder, target), threads=1)
    return lambda inputs: model.run({n: against_a_guard_page(x) for n, x in inputs.items()})


def check_open_graph(seed, folder, steps=6, runs=8, target="cpu"):
    """Compare with ONNX Runtime at several sizes. Gives the number of those that both took."""
    net = OpenGrower(seed).grow(steps)
    try:
        graph = optimized(model := opened(net), folder)
        if graph.is_dynamic and target != "cpu":
            return 0
        run = guarded(graph, folder, target)
    except tensormill.UnsupportedError as error:
        assert target == "cpu" or "must be known" not in str(error) or "node" in str(error), error
        return 0
    compared = 0
    for number in range(runs):
        sizes = {n: int(net.rng.choice(EDGES[: 10 if n == 6 else None])) for n in NAMES if number}
        inputs, expected = resized(net, sizes), None
        is_empty = not all(x.size for x in inputs.values())
        with suppress(Exception):  # ONNX Runtime can crash on empty tensors, so it is spared those
            expected = None if is_empty else run_onnxruntime(model, inputs)
        if expected is None or not all(x.size and np.isfinite(x).all() for x in expected.values()):
            with suppress(tensormill.InputError):
                run(inputs)
            continue
        for name, result in run(inputs).items():
            assert_close(result, expected[name], 3e-4, f"{name} at {sizes}")
        compared += 1
    return compared

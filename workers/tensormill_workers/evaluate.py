"""The evaluate stage: the binary against the final IR, and its time per layer."""

import ctypes
from collections.abc import Sequence
from statistics import median

import numpy as np

from tensormill.checks import compare
from tensormill.checks.sketch import first_bad_layer, sketch, sketch_error
from tensormill.errors import InputError
from tensormill.pipeline.flow import not_run
from tensormill.runtime import host
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.model import Model, obstacle
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Array, Tensors, dtype_named
from tensormill.timing import repeat
from tensormill.v1.bundle_pb2 import Layer, StridedTensor
from tensormill.v1.report_pb2 import Comparison
from tensormill.v1.stages_pb2 import EvaluateReply, EvaluateRequest, LayerResult


def evaluate(request: EvaluateRequest, blobs: BlobStore) -> EvaluateReply:
    blobs.describe(request.bundle.sha256)  # if it has gone, that is not bad input
    with Bundle(blobs.path(request.bundle.sha256)) as bundle:
        if reason := obstacle(bundle):
            return not_run(reason)
        model = Model(bundle, threads=1)
    layers, sample = bundle.manifest.signatures[0].layers, request.sample
    inputs, expected = get_arrays(blobs, sample.inputs), get_arrays(blobs, sample.outputs)
    try:
        outputs, errors = _trace(model, layers, inputs, get_arrays(blobs, sample.sketches))
    except InputError as error:  # the evaluator accepted these inputs
        cause = str(error).splitlines()[0]
        failed = Comparison(name="binary", verdict=compare.FAILED, detail=cause)
        return EvaluateReply(ran_on="hardware", device=host.name(), comparison=failed)

    comparison = compare.compare(
        "binary", outputs, expected, sample.tolerances, lambda: sample.noise
    )
    if comparison.verdict == compare.FAILED:
        comparison.detail += "; " + first_bad_layer({layers[i].name: e for i, e in errors.items()})
    if sample.HasField("source_outputs"):
        expected = get_arrays(blobs, sample.source_outputs)

    profiles = repeat(lambda: model._profile(inputs)[1])
    return EvaluateReply(
        ran_on="hardware",
        device=host.name(),
        comparison=comparison,
        outputs=compare.differences(outputs, expected),
        layers=[
            LayerResult(error=errors.get(index), seconds=median(seconds))
            for index, seconds in enumerate(zip(*profiles))
        ],
        latency_seconds=median(map(sum, profiles)),
    )


def _trace(
    model: Model, layers: Sequence[Layer], inputs: Tensors, sketches: Tensors
) -> tuple[Tensors, dict[int, float]]:
    """The outputs, and the error of each layer that can be compared."""
    errors = {}

    def observe(index: int, address: int) -> None:
        layer = layers[index]
        if layer.HasField("result") and layer.name in sketches:
            found = sketch(_array_at(address, layer.result))
            errors[index] = sketch_error(found, sketches[layer.name])

    return model._profile(inputs, observe)[0], errors


def _array_at(address: int, tensor: StridedTensor) -> Array:
    dtype = dtype_named(tensor.dtype)
    first = np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(address))
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    bits = np.lib.stride_tricks.as_strided(first.view(f"u{dtype.itemsize}"), tensor.shape, strides)
    return bits.view(dtype)

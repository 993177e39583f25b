"""The evaluate stage: the binary against the final IR, and its time per layer."""

import ctypes
from collections.abc import Sequence
from statistics import median

import numpy as np

from tensormill import targets
from tensormill.checks import compare
from tensormill.checks.scoring import score
from tensormill.checks.sketch import first_bad_layer, sketch, sketch_error
from tensormill.errors import InputError
from tensormill.pipeline.flow import not_run
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun
from tensormill.runtime.model import Model
from tensormill.runtime.split import SplitEngine
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import read_examples, spread_over
from tensormill.tensors import Array, Tensors, dtype_named
from tensormill.v1.bundle_pb2 import Layer, Manifest, StridedTensor
from tensormill.v1.report_pb2 import Comparison
from tensormill.v1.stages_pb2 import EvaluateReply, EvaluateRequest, Sample
from tensormill.versions import has_peer


def evaluate(request: EvaluateRequest, blobs: BlobStore) -> EvaluateReply:
    blobs.describe(request.bundle.sha256)  # if it has gone, that is not bad input
    try:
        with Bundle(blobs.path(request.bundle.sha256)) as bundle:
            model = Model(bundle, threads=1)
    except CannotRun as error:
        return not_run(error.reason)
    device = model._device
    reply = EvaluateReply(ran_on=device.ran_on, device=device.name, can_race=has_peer())
    try:
        if request.HasField("sample"):
            _measure(reply, model, bundle.manifest, request.sample, blobs)
        if request.examples.chunks and reply.comparison.verdict != compare.FAILED:
            most = request.most_examples
            wanted = spread_over(request.examples, most) if most else None
            examples = read_examples(blobs, request.examples, wanted)
            reply.accuracy.CopyFrom(score((each, model.run(each.inputs)) for each in examples))
    except InputError as error:  # the evaluator accepted these inputs
        reply.comparison.CopyFrom(_refusal(error))
    return reply


def _refusal(error: InputError) -> Comparison:
    return Comparison(name="binary", verdict=compare.FAILED, detail=str(error).splitlines()[0])


def check(
    model: Model, manifest: Manifest, sample: Sample, blobs: BlobStore
) -> tuple[Comparison, dict[int, float], Tensors]:
    """The verdict, the layers' errors by their numbers, and the outputs unless it interfered."""
    inputs, expected = get_arrays(blobs, sample.inputs), get_arrays(blobs, sample.outputs)
    layers = manifest.signatures[model._choose(inputs)].layers
    trace = _Trace(layers, sample, blobs)
    try:
        outputs = model._profile(inputs, trace.observe)[0]
    except InputError as error:
        return _refusal(error), {}, {}
    if manifest.precision != "f32" and targets.resolve(manifest.target).vendor_quantizes:
        reason = "the vendor's compiler has lowered the precision, so only a gate can judge it"
        found = compare.differences(outputs, expected)
        return (
            Comparison(name="binary", verdict=compare.NOT_MADE, detail=reason, outputs=found),
            {},
            outputs,
        )
    comparison = compare.compare(
        "binary", outputs, expected, sample.tolerances, lambda: sample.noise
    )
    if trace.faults:
        comparison.verdict, comparison.detail = compare.FAILED, trace.faults[0]
    elif comparison.verdict == compare.FAILED:
        errors = {layers[index].name: error for index, error in trace.errors.items()}
        comparison.detail += "; " + first_bad_layer(errors)
    return comparison, trace.errors, {} if sample.slack else outputs


def _measure(
    reply: EvaluateReply, model: Model, manifest: Manifest, sample: Sample, blobs: BlobStore
) -> None:
    comparison, errors, outputs = check(model, manifest, sample, blobs)
    reply.comparison.CopyFrom(comparison)
    source = sample.source_outputs if sample.HasField("source_outputs") else sample.outputs
    inputs, expected = get_arrays(blobs, sample.inputs), get_arrays(blobs, source)
    reply.outputs.extend(compare.differences(outputs or model.run(inputs), expected))

    number, engine = model._choose(inputs), model._engine
    if isinstance(engine, SplitEngine) and (simulation := engine.simulation(number)):
        reply.simulation.CopyFrom(simulation)
    profiles = model._time(inputs)
    for index in range(len(manifest.signatures[number].layers)):
        seconds = median(each[index] for each in profiles) if profiles else 0
        reply.layers.add(error=errors.get(index), seconds=seconds)
    if profiles:
        reply.latency_seconds = median(map(sum, profiles))


class _Trace:
    """Compares each layer as the binary runs.

    One flipped rounding would grow through every quantized layer after it. So each quantized
    tensor is checked, and then replaced with the evaluator's: the next layer gets the same input
    in both, and can be held to the same integers.
    """

    def __init__(self, layers: Sequence[Layer], sample: Sample, blobs: BlobStore) -> None:
        self._layers, self._slack = layers, sample.slack
        self._sketches = get_arrays(blobs, sample.sketches)
        self._levels = get_arrays(blobs, sample.levels) if sample.slack else {}
        # By layer number.
        self.errors: dict[int, float] = {}
        self.faults: list[str] = []

    def observe(self, index: int, address: int) -> None:
        layer = self._layers[index]
        if not layer.HasField("result") or layer.name not in self._sketches:
            return
        found = _array_at(address, layer.result)
        self.errors[index] = sketch_error(sketch(found), self._sketches[layer.name])
        if (expected := self._levels.get(layer.name)) is not None and found.shape == expected.shape:
            gaps = np.abs(found.astype(np.int32) - expected)
            if count := np.count_nonzero(gaps > self._slack[layer.name]):
                self.faults.append(
                    f"layer {layer.name!r} differs in {count} of {gaps.size} integers,"
                    f" by up to {gaps.max()}"
                )
            found[...] = expected


def _array_at(address: int, tensor: StridedTensor) -> Array:
    dtype = dtype_named(tensor.dtype)
    first = np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(address))
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    bits = np.lib.stride_tricks.as_strided(first.view(f"u{dtype.itemsize}"), tensor.shape, strides)
    return bits.view(dtype)

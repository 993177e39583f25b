"""This module runs the `recheck` and `sample` stages, which look closely at a binary's results.

A worker has no evaluator to do it.
"""

from tensormill.checks.compare import FAILED, compare
from tensormill.checks.layerwise import settle
from tensormill.checks.reference import Reference
from tensormill.ir import serial
from tensormill.ir.evaluator import TooLong
from tensormill.ir.value import EvaluationError
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.v1.report_pb2 import Comparison
from tensormill.v1.stages_pb2 import ModuleReply, RecheckRequest, SampleRequest


def recheck(request: RecheckRequest, blobs: BlobStore) -> Comparison:
    sample, observed = request.sample, request.observed
    reference = Reference.of(serial.load(request.module, blobs), get_arrays(blobs, sample.inputs))
    stored = get_arrays(blobs, observed.outputs)
    outputs = {name: stored[name] for name in reference.outputs}
    found = compare("binary", outputs, get_arrays(blobs, sample.outputs), sample.tolerances)
    # The worker has checked the quantized tensors, and replaced them with the evaluator's.
    return settle(
        found, reference, outputs, lambda: get_arrays(blobs, observed.layers), sample.slack
    )


def sample(request: SampleRequest, blobs: BlobStore) -> ModuleReply:
    """Evaluate a module at another size, and compare it with any outputs of the source."""
    given, graph = request.sample, serial.load(request.module, blobs)
    is_accepted = given.HasField("source_outputs")
    try:
        reference = Reference.of(graph, get_arrays(blobs, given.inputs))
    except EvaluationError as error:
        if not is_accepted or isinstance(error, TooLong):
            return ModuleReply()
        return ModuleReply(comparison=Comparison(name="import", verdict=FAILED, detail=str(error)))
    reply = ModuleReply(sample=reference.record(given, blobs))
    if is_accepted:
        expected = get_arrays(blobs, given.source_outputs)
        found = compare("import", reference.outputs, expected, reference.tolerances)
        reply.comparison.CopyFrom(settle(found, reference, expected))
    return reply

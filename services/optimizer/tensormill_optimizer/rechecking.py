"""This module runs the `recheck` stage, which settles a binary's mismatch.

A worker has no evaluator to do it.
"""

from tensormill.checks.compare import compare
from tensormill.checks.layerwise import settle
from tensormill.checks.reference import Reference
from tensormill.ir import serial
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.v1.report_pb2 import Comparison
from tensormill.v1.stages_pb2 import RecheckRequest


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

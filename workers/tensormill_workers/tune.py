"""The tune stage checks a candidate, and times it beside the baseline."""

from collections import defaultdict
from statistics import median

from tensormill.checks.compare import FAILED, PASSED
from tensormill.common import timing
from tensormill.pipeline.evaluating import not_run
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.engine import CannotRun
from tensormill.runtime.model import Model
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.v1.bundle_pb2 import Manifest
from tensormill.v1.stages_pb2 import Blob, TuneReply, TuneRequest
from tensormill_workers.checking import check

_LEAST_TURNS = 5


def _load(blob: Blob, blobs: BlobStore) -> tuple[Model, Manifest]:
    with Bundle(blobs.path(blob.sha256)) as bundle:
        return Model(bundle, threads=1), bundle.manifest


def tune(request: TuneRequest, blobs: BlobStore) -> TuneReply:
    try:
        baseline = _load(request.baseline, blobs)
    except CannotRun as error:
        return TuneReply(comparison=not_run(error.reason).comparison)
    try:
        candidate = _load(request.candidate, blobs)
    except CannotRun as error:
        return TuneReply(comparison={"verdict": FAILED, "detail": error.reason})
    comparison = check(*candidate, request.sample, blobs).comparison
    reply = TuneReply(comparison=comparison, device=candidate[0]._device.name)
    if comparison.verdict != PASSED:
        return reply
    inputs = get_arrays(blobs, request.sample.inputs)

    def seconds(model: Model, manifest: Manifest) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        layers = manifest.signatures[model._choose(inputs)].layers
        for layer, taken in zip(layers, model._profile(inputs)[1]):
            found[layer.tunable] += taken
        return found

    def turn() -> tuple[dict[str, float], dict[str, float]]:
        return seconds(*baseline), seconds(*candidate)

    turns = [*(turn() for _ in range(_LEAST_TURNS)), *timing.repeat(turn)][1:]
    for key in turns[0][0].keys() & turns[0][1].keys() - {""}:
        reply.ratios[key] = median(new[key] / max(old[key], 1e-9) for old, new in turns)
    return reply

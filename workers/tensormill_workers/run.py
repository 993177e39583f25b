"""The run stage runs a bundle on a user's inputs."""

from statistics import median

from tensormill.common.files import pack_npz
from tensormill.runtime.model import load
from tensormill.store.arrays import get_inputs
from tensormill.store.blobs import BlobStore
from tensormill.v1.stages_pb2 import RunReply, RunRequest


def run(request: RunRequest, blobs: BlobStore) -> RunReply:
    model = load(blobs.path(request.bundle.sha256), threads=1)
    inputs = get_inputs(blobs, request.inputs)
    outputs = model.run(inputs)
    return RunReply(
        outputs=blobs.write(lambda file: pack_npz(file, outputs)),
        latency_seconds=median([*map(sum, model._time(inputs))] or [0]),
        device=model._device.name,
        ran_on=model._device.ran_on,
    )

"""The race stage times the binary beside ONNX Runtime, and keeps neither's outputs.

It runs on the worker, since a ratio means something only on one device at one time. It is a stage
of its own, so that ONNX Runtime's crash is not blamed on the binary. A worker's child process
therefore reads the source model too, once the frontend has accepted it.
"""

from functools import partial

from tensormill.checks import peer
from tensormill.common import timing
from tensormill.common.versions import has_peer
from tensormill.pipeline.evaluating import NOT_INSTALLED
from tensormill.runtime.model import load
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.targets import host
from tensormill.v1.report_pb2 import Race
from tensormill.v1.stages_pb2 import RaceRequest


def race(request: RaceRequest, blobs: BlobStore) -> Race:
    if not has_peer():
        return Race(detail=NOT_INSTALLED)
    model = load(blobs.path(request.bundle.sha256), threads=1)
    source = blobs.path(request.source.onnx.sha256).read_bytes()
    try:
        ours, theirs = timing.quick_race(
            partial(model.run, get_arrays(blobs, request.inputs)),
            partial(peer.start(source, 1, blobs.folder), get_arrays(blobs, request.source_inputs)),
        )
    except peer.PeerError as error:
        return Race(detail=f"ONNX Runtime cannot run the model: {error}")
    seconds, peer_seconds = timing.median_round(ours, theirs)
    return Race(
        seconds=seconds,
        peer_seconds=peer_seconds,
        speedup=peer_seconds / seconds,
        peer_version=peer.import_onnxruntime().__version__,
        device=host.name(),
    )

"""The `check` stage."""

from contextlib import suppress

import onnx

from tensormill.errors import InputError
from tensormill.store.blobs import BlobStore
from tensormill.tensors import quoted
from tensormill.v1.stages_pb2 import CheckReply, CheckRequest
from tensormill_frontend import shapes
from tensormill_frontend.cutting import inferred_types
from tensormill_frontend.importer import Importer
from tensormill_frontend.kernels import Kernels
from tensormill_frontend.reading import Weights, read_model
from tensormill_frontend.selection import select
from tensormill_frontend.structure import count_nodes


def check(request: CheckRequest, blobs: BlobStore) -> CheckReply:
    model, weights = read_model(request.model, blobs)
    kernels = Kernels.of(request.model, blobs)
    inputs = [shapes.declared(info) for info in shapes.real_inputs(model.graph)]
    selection = select(model, weights, request.options, {})
    model, notes, importer = selection.model, selection.notes, None
    if dynamic := [info.name for info in shapes.dynamic_inputs(model.graph)]:
        with suppress(InputError):  # the model may need other sizes
            importer = _walk(shapes.with_example_sizes(model), weights, kernels)
            notes.append(f"dynamic axes of {quoted(dynamic)} got example sizes; --shape sets them")
    importer = importer or _walk(model, weights, kernels)
    return CheckReply(
        unsupported=importer.unsupported,
        nodes=count_nodes(model),
        checked_by_name=importer.checked_by_name,
        notes=notes,
        inputs=inputs,
    )


def _walk(model: onnx.ModelProto, weights: Weights, kernels: Kernels) -> Importer:
    """ONNX's shape inference knows the results of most nodes that the importer refuses."""
    importer = Importer(model, weights, kernels, stand_ins=inferred_types(model))
    importer.run()
    return importer

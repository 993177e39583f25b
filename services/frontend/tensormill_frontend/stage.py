"""The `import` stage."""

from collections.abc import Sequence

from tensormill.errors import AVOID_NODES, UnsupportedError
from tensormill.ir import serial
from tensormill.store.arrays import get_inputs
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Tensors, fit_inputs
from tensormill.v1 import stages_pb2 as pb
from tensormill_frontend import shapes
from tensormill_frontend.importer import Importer
from tensormill_frontend.kernels import Kernels
from tensormill_frontend.reading import read_model
from tensormill_frontend.selection import select
from tensormill_frontend.supplied import supplied_keys
from tensormill_frontend.verification import not_made, verify

_NODES_IN_AN_ERROR = 8


def import_model(request: pb.ImportRequest, blobs: BlobStore) -> pb.ModuleReply:
    model, weights = read_model(request.model, blobs)
    given = get_inputs(blobs, request.inputs) if request.HasField("inputs") else None
    if request.inputs_may_not_fit and given and not _fit(given, request.options):
        given = None
    selection = select(model, weights, request.options, given or {})
    model = selection.model
    importer = Importer(model, weights, Kernels.of(request.model, blobs))
    graph = importer.run()
    if importer.unsupported:
        raise _unsupported(importer.unsupported)
    shapes.require_static(model.graph)
    assert graph is not None
    if given is not None:
        given = fit_inputs(selection.given, graph.input_infos)
    reply = pb.ModuleReply(module=serial.save(graph, blobs), notes=selection.notes)
    reply.comparison.CopyFrom(not_made("verification is off"))
    if request.verify:
        is_comparable = request.HasField("expected") and given is not None
        expected = get_inputs(blobs, request.expected) if is_comparable else None
        verify(reply, model, supplied_keys(request.model, blobs), graph, given, expected, blobs)
    if reply.sample.HasField("source_outputs"):
        reply.source.onnx.CopyFrom(blobs.receive([model.SerializeToString(deterministic=True)]))
        reply.source.external_data[weights.digest].CopyFrom(blobs.describe(weights.digest))
    return reply


def _fit(given: Tensors, options: pb.ModelOptions) -> bool:
    shapes = options.shapes
    return all(tuple(shapes[name].dims) == x.shape for name, x in given.items() if name in shapes)


def _unsupported(nodes: Sequence[pb.UnsupportedNode]) -> UnsupportedError:
    lines = [
        f"node {node.name!r} ({node.op}): {node.reason}" for node in nodes[:_NODES_IN_AN_ERROR]
    ]
    if len(nodes) > len(lines):
        lines.append(f"and {len(nodes) - len(lines)} more, which `tensormill check` lists")
    if len(nodes) > 1:
        lines.insert(0, f"{len(nodes)} nodes cannot be compiled")
    too_large = all("over the limit" in node.reason for node in nodes)
    next_step = "compile for smaller input shapes" if too_large else AVOID_NODES
    return UnsupportedError("\n  ".join(lines), next_step)

"""This module is the front end for ONNX."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import onnx

from tensormill.checks.peer import PeerError
from tensormill.errors import AVOID_NODES, InputError, UnsupportedError
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Tensors, quoted
from tensormill.v1 import stages_pb2 as pb
from tensormill_frontend import oracle, shapes
from tensormill_frontend.cutting import inferred_types
from tensormill_frontend.importer import Importer
from tensormill_frontend.kernels import Kernels
from tensormill_frontend.reader import Expected, Imported, Reader
from tensormill_frontend.reading import read_model
from tensormill_frontend.selection import select
from tensormill_frontend.structure import count_nodes, without_functions
from tensormill_frontend.supplied import supplied_keys

_NODES_IN_AN_ERROR = 8
_ONLY_ITSELF = (
    "ONNX Runtime lacks an operator that a function stands in for, so that function was compared"
    " only with itself; check it against your framework with --inputs and --expected"
)


class OnnxReader(Reader):
    def __init__(self, source: pb.SourceModel, blobs: BlobStore) -> None:
        super().__init__(source, blobs)
        self._model, self._weights = read_model(source, blobs)
        self._kernels = Kernels.of(source, blobs)

    def convert(self, options: pb.ModelOptions, given: Tensors) -> Imported:
        selection = select(self._model, self._weights, options, given)
        model = selection.model
        importer = Importer(model, self._weights, self._kernels)
        graph = importer.run()
        if importer.unsupported:
            raise _unsupported(importer.unsupported)
        shapes.require_static(model.graph)
        assert graph is not None
        return Imported(
            graph, partial(self._run, model), selection.notes, partial(self._store, model)
        )

    def _run(self, model: onnx.ModelProto, inputs: Tensors) -> Expected:
        """Run the model in ONNX Runtime, if possible without the user's functions.

        Given those, it would only compute them too.
        """

        def run(judged: onnx.ModelProto, doubt: str = "") -> Expected:
            arguments = judged, self.blobs.folder, inputs
            return Expected(oracle.run(*arguments), partial(oracle.layers, *arguments), doubt)

        if supplied := supplied_keys(self.source, self.blobs):
            with suppress(PeerError):
                return run(without_functions(model, supplied))
        try:
            return run(model, _ONLY_ITSELF * bool(supplied))
        except PeerError as error:
            raise PeerError(f"ONNX Runtime cannot run the model: {error}") from None

    def _store(self, model: onnx.ModelProto) -> pb.SourceModel:
        stored = self.blobs.receive([model.SerializeToString(deterministic=True)])
        digest = self._weights.digest
        return pb.SourceModel(onnx=stored, external_data={digest: self.blobs.describe(digest)})

    def check(self, options: pb.ModelOptions) -> pb.CheckReply:
        inputs = [shapes.declared(info) for info in shapes.real_inputs(self._model.graph)]
        selection = select(self._model, self._weights, options, {})
        model, notes, importer = selection.model, selection.notes, None
        if dynamic := [info.name for info in shapes.dynamic_inputs(model.graph)]:
            with suppress(InputError):  # the model may need other sizes
                importer = self._walk(shapes.with_example_sizes(model))
                notes.append(
                    f"dynamic axes of {quoted(dynamic)} got example sizes; --shape sets them"
                )
        importer = importer or self._walk(model)
        return pb.CheckReply(
            unsupported=importer.unsupported,
            nodes=count_nodes(model),
            checked_by_name=importer.checked_by_name,
            notes=notes,
            inputs=inputs,
        )

    def _walk(self, model: onnx.ModelProto) -> Importer:
        """Run the importer over the model.

        ONNX's shape inference knows the results of most nodes that the importer refuses.
        """
        importer = Importer(model, self._weights, self._kernels, stand_ins=inferred_types(model))
        importer.run()
        return importer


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

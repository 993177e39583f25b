"""This module is the front end for ONNX."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import onnx

from tensormill.checks.peer import PeerError
from tensormill.errors import InputError, UnsupportedError
from tensormill.ir.graph import Graph
from tensormill.store.blobs import BlobStore
from tensormill.tensors import I8, Tensors
from tensormill.v1 import stages_pb2 as pb
from tensormill_frontend import oracle, shapes
from tensormill_frontend.classical.tidying import tidy
from tensormill_frontend.cutting import cut, inferred_types
from tensormill_frontend.functions import type_proto
from tensormill_frontend.graph_reader import GraphReader, Walk
from tensormill_frontend.importer import Importer
from tensormill_frontend.kernels import Kernels
from tensormill_frontend.reader import Expected, Imported
from tensormill_frontend.reading import read_model
from tensormill_frontend.selection import Selection, select
from tensormill_frontend.size_conditions import with_conditions
from tensormill_frontend.structure import count_nodes, local_functions, without_functions
from tensormill_frontend.supplied import supplied_keys
from tensormill_frontend.unsigned_weights import with_unsigned_weights

_ONLY_ITSELF = (
    "ONNX Runtime lacks an operator that a function stands in for, so that function was compared"
    " only with itself; check it against your framework with --inputs and --expected"
)


class OnnxReader(GraphReader):
    def __init__(self, source: pb.SourceModel, blobs: BlobStore) -> None:
        super().__init__(source, blobs)
        self._model, self._weights = read_model(source, blobs)
        self._notes = tidy(self._model)
        self._kernels = Kernels.of(source, blobs)

    def outline(self, options: pb.ModelOptions) -> onnx.ModelProto:
        return self._model

    def select(self, options: pb.ModelOptions, given: Tensors, fixing: bool) -> Selection:
        return select(self._model, self._types_at, options, given, fixing)

    def walk(self, selection: Selection, is_check: bool) -> Walk:
        # ONNX's shape inference knows the results of most nodes that the importer refuses.
        stand_ins = inferred_types(selection.model) if is_check else {}
        given = selection.model, self._weights, self._kernels, selection.open_shapes, stand_ins
        importer, graph = _rolled_or_unrolled(Importer(*given), Importer(*given, unrolls=True))
        graph, nodes = graph and with_conditions(graph, self._model), importer.naming.nodes.values()
        return Walk(graph, importer.unsupported, [*nodes], importer.checked_by_name)

    def imported(self, selection: Selection, graph: Graph) -> Imported:
        store = partial(self._store, selection.model)
        return Imported(graph, partial(self._run, selection.model, graph), self._notes, store)

    def _types_at(self, model: onnx.ModelProto, names: Sequence[str]) -> dict[str, onnx.TypeProto]:
        """Return the named tensors' types.

        Importing what computes a tensor gives its exact type. ONNX's inference is the fallback.
        """
        types = inferred_types(_safe_to_infer(model)) if names else {}
        for name in names:
            with suppress(InputError):
                count_nodes(part := cut(model, [], [name], {}))
                opened = shapes.open_shapes(part.graph, {}, {})
                if upstream := Importer(part, self._weights, shapes=opened).run():
                    types[name] = type_proto(upstream.outputs[name])
        return types

    def _run(self, model: onnx.ModelProto, graph: Graph, inputs: Tensors) -> Expected:
        """Run the model in ONNX Runtime, if possible without the user's functions.

        Given those, it would only compute them too.
        """
        signed = {x.tensor for x in graph.values if x.dtype == I8}
        model = with_unsigned_weights(oracle.with_our_draws(model, graph, inputs), signed)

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


def _rolled_or_unrolled(rolled: Importer, unrolled: Importer) -> tuple[Importer, Graph | None]:
    """Return the import that keeps its loops, unless the other one refuses fewer nodes."""
    graph = rolled.run()
    if rolled.unsupported and rolled.has_loops:
        with suppress(InputError):
            other = unrolled.run()
            if len(unrolled.unsupported) < len(rolled.unsupported):
                return unrolled, other
    return rolled, graph


def _safe_to_infer(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model, without its functions if inference would take too long to expand them."""
    with suppress(UnsupportedError):
        count_nodes(model)
        return model
    return without_functions(model, local_functions(model))

"""The first comparison: the imported graph against ONNX Runtime."""

from collections.abc import Set
from contextlib import suppress

import numpy as np
import onnx

from tensormill.checks import compare
from tensormill.checks.input_ranges import input_specs
from tensormill.checks.layerwise import settle
from tensormill.checks.peer import PeerError
from tensormill.checks.reference import Reference
from tensormill.checks.seeding import seeded_inputs
from tensormill.errors import InputError
from tensormill.ir.graph import Graph
from tensormill.ir.value import EvaluationError
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Array, Tensors, quoted
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Comparison
from tensormill_frontend import oracle
from tensormill_frontend.structure import FunctionKey, without_functions


def not_made(reason: str) -> Comparison:
    return Comparison(name="import", verdict=compare.NOT_MADE, detail=reason)


def verify(
    reply: pb.ModuleReply,
    model: onnx.ModelProto,
    supplied: Set[FunctionKey],
    graph: Graph,
    given: Tensors | None,
    from_framework: Tensors | None,
    blobs: BlobStore,
) -> None:
    """Fill in the reply's sample and comparisons. `supplied` are the user's functions."""
    try:
        reference = _seeded_reference(graph) if given is None else Reference.of(graph, given)
    except EvaluationError as error:
        if given is not None:
            raise InputError(str(error), "check the inputs that reach that layer") from None
        reason = f"the model rejects made-up inputs ({error}); give real ones with --inputs"
        reply.comparison.CopyFrom(not_made(reason))
        return
    sample = pb.Sample(inputs=put_arrays(blobs, reference.inputs), seeded=given is None)
    reply.sample.CopyFrom(reference.record(sample, blobs))
    if from_framework is not None:
        reply.export_comparison.CopyFrom(_against_framework(reference, from_framework))
    # Given the user's functions, ONNX Runtime would only compute those too.
    is_independent = True
    try:
        try:
            judged = without_functions(model, supplied) if supplied else model
            expected = oracle.run(judged, blobs.folder, reference.inputs)
        except PeerError:
            if not supplied:
                raise
            judged, is_independent = model, False
            expected = oracle.run(model, blobs.folder, reference.inputs)
    except PeerError as error:
        reply.comparison.CopyFrom(not_made(f"ONNX Runtime cannot run the model: {error}"))
        return
    reply.sample.source_outputs.CopyFrom(put_arrays(blobs, expected))
    comparison = settle(
        compare.compare("import", reference.outputs, expected, reference.tolerances),
        reference,
        expected,
        lambda: oracle.layers(judged, blobs.folder, reference.inputs, reference.layer_names),
    )
    checked = {output.name for output in reply.export_comparison.outputs}
    is_confirmed = reply.export_comparison.verdict == compare.PASSED and checked >= expected.keys()
    if comparison.verdict != compare.FAILED and not (is_independent or is_confirmed):
        comparison = not_made(
            "ONNX Runtime lacks an operator that a function stands in for, so that function was"
            " compared only with itself; check it against your framework with --inputs and"
            " --expected"
        )
    reply.comparison.CopyFrom(comparison)


def _against_framework(reference: Reference, expected: Tensors) -> Comparison:
    outputs = {name: x for name, x in reference.outputs.items() if name in expected}
    if not outputs:
        detail = f"none of them is among the outputs {quoted(reference.outputs)}"
        return Comparison(name="export", verdict=compare.NOT_MADE, detail=detail)
    return settle(
        compare.compare("export", outputs, expected, reference.tolerances), reference, expected
    )


def _seeded_reference(graph: Graph) -> Reference:
    """The first of some ever plainer inputs for which the model gives numbers.

    Ranges are only known for inputs that reach an index or a logarithm directly.
    """
    seeded = seeded_inputs(input_specs(graph))
    plainer = [
        {n: np.full_like(x, k) if x.dtype.kind in "iu" else np.abs(x) for n, x in seeded.items()}
        for k in (1, 0)
    ]
    accepted = None
    for inputs in (seeded, *plainer):
        with suppress(EvaluationError):
            reference = Reference.of(graph, inputs)
            if not any(map(_is_mostly_nan, reference.outputs.values())):
                return reference
            accepted = accepted or reference
    return accepted or Reference.of(graph, seeded)


def _is_mostly_nan(x: Array) -> bool:
    return bool(4 * np.count_nonzero(x != x) > x.size)

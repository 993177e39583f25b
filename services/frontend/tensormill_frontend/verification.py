"""The first comparison checks the imported graph against the source model in its own engine."""

from contextlib import suppress

import numpy as np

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
from tensormill_frontend.reader import Imported


def not_made(reason: str) -> Comparison:
    return Comparison(name="import", verdict=compare.NOT_MADE, detail=reason)


def verify(
    reply: pb.ModuleReply,
    imported: Imported,
    given: Tensors | None,
    from_framework: Tensors | None,
    blobs: BlobStore,
) -> None:
    """Fill in the reply's sample and comparisons."""
    graph = imported.graph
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
    try:
        expected, layers, doubt = imported.oracle(dict(reference.inputs))
    except PeerError as error:
        reply.comparison.CopyFrom(not_made(str(error)))
        return
    reply.sample.source_outputs.CopyFrom(put_arrays(blobs, expected))
    comparison = settle(
        compare.compare("import", reference.outputs, expected, reference.tolerances),
        reference,
        expected,
        lambda: layers(reference.layer_names),
    )
    checked = {output.name for output in reply.export_comparison.outputs}
    is_confirmed = reply.export_comparison.verdict == compare.PASSED and checked >= expected.keys()
    if comparison.verdict != compare.FAILED and doubt and not is_confirmed:
        comparison = not_made(doubt)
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
    """Return the first of some ever plainer inputs for which the model gives numbers.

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

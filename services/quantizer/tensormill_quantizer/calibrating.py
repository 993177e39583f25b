"""This module runs the `calibrate` stage."""

from collections.abc import Iterator

from tensormill.checks.scoring import classifier
from tensormill.errors import InputError
from tensormill.ir import serial, top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import EvaluationError, Value
from tensormill.runtime.engine import info_of
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example, write_examples
from tensormill.tensors import Array
from tensormill.v1.stages_pb2 import CalibrateReply, CalibrateRequest
from tensormill_quantizer.data.reading import read_samples
from tensormill_quantizer.data.rows import Rows
from tensormill_quantizer.layers import Layers
from tensormill_quantizer.running import side_by_side
from tensormill_quantizer.statistics import Statistics, Summary, to_arrays


def calibrate(request: CalibrateRequest, blobs: BlobStore) -> CalibrateReply:
    graph = serial.load(request.module, blobs)
    watched = [(x, None) for x in graph.floats] if request.every_tensor else Layers(graph).watched
    axes: dict[Value, list[int | None]] = {}
    for x, axis in watched:
        axes.setdefault(x, []).append(axis)
    totals: list[Statistics] = []
    notes: list[str] = []

    def run(sample: Rows) -> tuple[Example, list[Summary]]:
        found: dict[tuple[Value, int | None], Summary] = {}

        def observe(value: Value, operands: list[Array], result: Array) -> Array:
            for axis in axes.get(value, ()):
                whole = axis is None
                found[value, axis] = Summary.of(
                    result.reshape(1, -1) if whole else result, axis or -2
                )
            return result

        for x in graph.inputs:
            observe(x, [], sample.arrays[x.name])
        try:
            outputs = evaluate(graph, sample.arrays, observe)
        except EvaluationError as error:
            raise InputError(f"{sample.label}: {error}", "mend that sample, or remove it") from None
        return Example(sample.arrays, outputs, sample.classes, sample.filler), [
            found[key] for key in watched
        ]

    def examples() -> Iterator[Example]:
        others = [[*map(info_of, other.inputs)] for other in request.others]
        samples = read_samples(
            request.data, graph.input_infos, _classes(graph), blobs, notes, others
        )
        for example, found in side_by_side(run, samples):
            totals[:] = (
                map(Statistics.including, totals, found) if totals else map(Statistics, found)
            )
            yield example

    written = write_examples(blobs, examples())
    return CalibrateReply(
        examples=written, statistics=put_arrays(blobs, to_arrays(totals)), notes=notes
    )


def _classes(graph: Graph) -> int | None:
    chosen = classifier(
        {
            name: (x.dtype, x.shape)
            for name, x in graph.outputs.items()
            if not isinstance(x, top.Trim)
        }
    )
    return chosen[1] or None if chosen else None

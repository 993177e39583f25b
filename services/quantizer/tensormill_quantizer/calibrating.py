"""This module runs the `calibrate` stage."""

import math
from collections.abc import Iterable, Iterator

from tensormill.checks.scoring import classifier
from tensormill.errors import InputError
from tensormill.ir import serial, top
from tensormill.ir.binding import output_infos
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.states import decoder_of
from tensormill.ir.value import EvaluationError, Value
from tensormill.runtime.decoders import read_language
from tensormill.runtime.engine import info_of
from tensormill.store.arrays import put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example, write_examples
from tensormill.targets.threads import side_by_side
from tensormill.tensors import Array, Ints
from tensormill.v1.stages_pb2 import CalibrateReply, CalibrateRequest, Shape
from tensormill_quantizer.data.passages import read_passages
from tensormill_quantizer.data.reading import read_samples
from tensormill_quantizer.data.rows import Rows
from tensormill_quantizer.layers import Layers
from tensormill_quantizer.statistics import Statistics, Summary, to_arrays


def calibrate(request: CalibrateRequest, blobs: BlobStore) -> CalibrateReply:
    graph = serial.load(request.module, blobs)
    watched = [(x, None) for x in graph.floats] if request.every_tensor else Layers(graph).watched
    axes: dict[Value, list[int | None]] = {}
    for x, axis in watched:
        axes.setdefault(x, []).append(axis)
    totals: dict[int, Statistics] = {}
    shapes: list[dict[str, Ints]] = []
    notes: list[str] = []

    def run(sample: Rows) -> tuple[Example, dict[int, Summary]]:
        found: dict[tuple[Value, int | None], Summary] = {}

        def observe(value: Value, operands: list[Array], result: Array) -> Array:
            for axis in axes.get(value, ()) if result.size else ():
                summary = Summary.of(result.reshape(1, -1) if axis is None else result, axis or -2)
                earlier = found.get((value, axis))  # in a loop
                found[value, axis] = earlier + summary if earlier else summary
            return result

        for x in graph.inputs:
            observe(x, [], sample.arrays[x.name])
        try:
            outputs = evaluate(graph, sample.arrays, observe)
        except EvaluationError as error:
            raise InputError(f"{sample.label}: {error}", "mend that sample, or remove it") from None
        summaries = {number: found[key] for number, key in enumerate(watched) if key in found}
        return Example(sample.arrays, outputs, sample.classes, sample.filler), summaries

    def examples() -> Iterator[Example]:
        others = [[*map(info_of, other.inputs)] for other in request.others]
        samples: Iterable[Rows] = ()
        if request.HasField("language"):
            language = read_language(blobs.path(request.language.sha256).read_bytes())
            samples = read_passages(request.data, decoder_of(graph), language, blobs, notes)
        samples = samples or read_samples(
            request.data, graph.input_infos, _classes(graph), blobs, notes, others, _lengths(graph)
        )
        for example, found in side_by_side(run, samples):
            for n, summary in found.items():
                totals[n] = totals[n].including(summary) if n in totals else Statistics(summary)
            shapes.append({name: x.shape for name, x in example.inputs.items()})
            yield example

    written = write_examples(blobs, examples())
    ranked = sorted(shapes, key=lambda sample: sum(map(math.prod, sample.values())))
    typical = {name: Shape(dims=shape) for name, shape in ranked[len(ranked) // 2].items()}
    return CalibrateReply(
        typical=typical if graph.axes else {},
        examples=written,
        statistics=put_arrays(blobs, to_arrays(totals)),
        notes=notes,
    )


def _lengths(graph: Graph) -> set[str]:
    """Return the sizes that a loop or an attention runs along."""
    loops = {str(op.limit) for op in graph.values if isinstance(op, top.While)}
    return loops | {str(op.key.shape[-1]) for op in graph.values if isinstance(op, top.Attention)}


def _classes(graph: Graph) -> int | None:
    chosen = classifier(
        {
            x.name: (x.dtype, x.shape)
            for x in output_infos(graph)
            if x.bounded_axis is None and not any(axis.name for axis in x.axes[1:])
        }
    )
    return chosen[1] or None if chosen else None

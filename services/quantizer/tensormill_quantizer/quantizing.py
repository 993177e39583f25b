"""The `quantize` and `score` stages."""

import difflib
from collections import Counter
from collections.abc import Hashable, Iterator

from tensormill.checks.reference import recorded
from tensormill.errors import InputError
from tensormill.ir import serial, work
from tensormill.ir.graph import Graph
from tensormill.precision_table import BY_THE_SEARCH
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example, count_of, read_examples, spread_over
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.quantization_pb2 import QuantizeOptions
from tensormill.v1.report_pb2 import Accuracy
from tensormill_quantizer import explaining
from tensormill_quantizer.layers import Layers
from tensormill_quantizer.ranges import tensor_range
from tensormill_quantizer.rewriting import Activation, Quantizer
from tensormill_quantizer.running import accuracy_of
from tensormill_quantizer.search import Search
from tensormill_quantizer.statistics import Statistics, from_arrays

_SAMPLES_FOR_LAYERS = 4
_FEW_SAMPLES = 16


def quantize(request: pb.QuantizeRequest, blobs: BlobStore) -> pb.QuantizeReply:
    layers, options = Layers(serial.load(request.module, blobs)), request.options
    count, reply = count_of(request.examples), pb.QuantizeReply()
    if request.HasField("calibrated"):
        return _follow(request, layers, blobs)
    if not count and "int8" in (options.precision, *options.layer_precisions.values()):
        if options.only_ranges or not work.int8_fraction(layers.graph):
            raise InputError(
                "int8 needs samples to calibrate on",
                "give about 100 real inputs with --calibration: an .npz, or a folder of images",
            )
    elif count < _FEW_SAMPLES and options.precision == "int8":
        reply.warnings.append(f"the ranges come from only {count} sample(s): give about 100")
    if options.only_ranges:
        for found_there in from_arrays(get_arrays(blobs, request.statistics)):
            low, high = tensor_range(found_there, options.method)
            reply.ranges.add(low=low, high=high)
        return _finish(reply, request, layers.graph, blobs)

    def statistics(blob: pb.Blob) -> dict[Activation, Statistics]:
        return (
            dict(zip(layers.readers, from_arrays(get_arrays(blobs, blob)))) if blob.sha256 else {}
        )

    def examples(most: int) -> Iterator[Example]:
        return read_examples(blobs, request.examples, spread_over(request.examples, most))

    quantizer = Quantizer(layers, statistics(request.statistics), options)
    precisions, reasons = _first_choice(quantizer, options)
    sensitivities: dict[str, float] = {}
    if count:
        free = [
            name
            for name, precision in precisions.items()
            if precision == options.precision and name not in options.layer_precisions
        ]
        found = Search(quantizer, examples, request.gates, options.min_int8_share).run(
            precisions, free
        )
        precisions, sensitivities, reply.shortfall = (
            found.precisions,
            found.sensitivities,
            found.shortfall,
        )
        reasons |= dict.fromkeys(found.promoted, BY_THE_SEARCH)
        reply.accuracy.CopyFrom(found.accuracy)
        if found.promoted:
            kept = " or ".join(sorted({precisions[name] for name in found.promoted}))
            reply.notes.append(f"the search kept {len(found.promoted)} layer(s) in {kept}")

    for name, report in explaining.describe(
        quantizer, precisions, examples(_SAMPLES_FOR_LAYERS)
    ).items():
        report.why = reasons[name]
        if name in sensitivities:
            report.sensitivity = sensitivities[name]
        reply.layers.append(report)
    validation = statistics(request.validation_statistics)
    reply.warnings.extend(explaining.range_warnings(quantizer, precisions, validation))
    return _finish(reply, request, quantizer.graph(precisions), blobs)


def _follow(request: pb.QuantizeRequest, layers: Layers, blobs: BlobStore) -> pb.QuantizeReply:
    """Quantize another signature with the first one's ranges, and so to the same weights."""

    def by_place(of: Layers) -> dict[Hashable, Activation]:
        seen: Counter[Hashable] = Counter()
        found: dict[Hashable, Activation] = {}
        for (x, axis), readers in of.readers.items():
            seen[key := (readers[0].op.layer, x.shape[axis])] += 1
            found[key, seen[key]] = x, axis
        return found

    theirs = by_place(Layers(serial.load(request.calibrated, blobs)))
    stored = get_arrays(blobs, request.statistics) if request.statistics.sha256 else {}
    known, own = dict(zip(theirs, from_arrays(stored))), by_place(layers)
    statistics = {own[place]: known[place] for place in own.keys() & known.keys()}
    quantizer, table = (
        Quantizer(layers, statistics, request.options),
        request.options.layer_precisions,
    )
    precisions = {
        name: table[name] if name in table and not quantizer.obstacle(name, table[name]) else "f32"
        for name in layers.by_name
    }
    reply = pb.QuantizeReply()
    if others := [name for name, precision in precisions.items() if precision != table.get(name)]:
        reply.warnings.append(
            f"{len(others)} layer(s) such as {others[0]!r} differ from the first signature's, so"
            " they stay in f32"
        )
    return _finish(reply, request, quantizer.graph(precisions), blobs)


def _finish(
    reply: pb.QuantizeReply, request: pb.QuantizeRequest, graph: Graph, blobs: BlobStore
) -> pb.QuantizeReply:
    reply.module.CopyFrom(serial.save(graph, blobs))
    if request.HasField("sample"):
        reply.sample.CopyFrom(recorded(graph, request.sample, blobs, request.measure_noise))
    return reply


def _first_choice(
    quantizer: Quantizer, options: QuantizeOptions
) -> tuple[dict[str, str], dict[str, str]]:
    """Each layer's precision before any search, and the reason for it."""
    names, table = quantizer.layers.by_name, options.layer_precisions
    for name in sorted(table.keys() - names.keys()):
        near = difflib.get_close_matches(name, names, 1)
        raise InputError(
            f"the model has no layer {name!r} with weights",
            f"did you mean {near[0]!r}?" if near else "--save-table lists the layers",
        )
    precisions, reasons = {}, {}
    for name in names:
        wanted = table.get(name, options.precision)
        obstacle = quantizer.obstacle(name, wanted)
        if obstacle and name in table:
            raise InputError(f"layer {name!r} cannot be {wanted}: {obstacle}", "give it f32")
        precisions[name] = quantizer.promoted(name) if obstacle else wanted
        reasons[name] = obstacle or ("as the table says" if name in table else "as requested")
    return precisions, reasons


def score(request: pb.ScoreRequest, blobs: BlobStore) -> Accuracy:
    return accuracy_of(serial.load(request.module, blobs), read_examples(blobs, request.examples))

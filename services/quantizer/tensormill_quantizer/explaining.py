"""This module writes what the report says of each layer that has weights."""

from collections.abc import Iterable, Mapping

import numpy as np

from tensormill.checks.scoring import closeness
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.store.arrays import get_arrays
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example
from tensormill.targets.threads import side_by_side
from tensormill.tensors import Array, Tensors
from tensormill.v1.report_pb2 import LayerReport
from tensormill.v1.stages_pb2 import Sample
from tensormill_quantizer.layers import Product
from tensormill_quantizer.rewriting import Activation, Quantizer
from tensormill_quantizer.statistics import Statistics

_BARS, _SEEN_BARS = 16, 48
# A larger result is compared on evenly spaced elements. The number is prime, to suit no shape.
_COMPARED_ELEMENTS = 65521
# Validation data is far outside a range if this share of it is beyond half as much again.
_FAR, _FAR_SHARE = 1.5, 0.001
# Data that spans less of a range than this has only a handful of levels.
_SLIVER = 1 / 25


def describe(
    quantizer: Quantizer, precisions: Mapping[str, str], examples: Iterable[Example]
) -> dict[str, LayerReport]:
    layers = quantizer.layers
    graph, ends = quantizer.draft(precisions)
    last = {name: ops[-1] for name, ops in layers.by_name.items()}

    def compared(example: Example) -> Tensors:
        theirs = _results(layers.graph, {op: name for name, op in last.items()}, example.inputs)
        ours = _results(graph, {ends[op]: name for name, op in last.items()}, example.inputs)
        alike = (name for name in ours.keys() & theirs if ours[name].size == theirs[name].size)
        return {name: closeness(ours[name][None], theirs[name][None])[0] for name in alike}

    found = list(side_by_side(compared, examples))
    reports = {}
    for name, op in last.items():
        report = reports[name] = LayerReport(
            name=name,
            op=op.source.op if op.source else "",
            precision=precisions[name],
            adjustable=True,
        )
        if figures := [sample[name] for sample in found if name in sample]:
            report.cosine, report.sqnr_db, _ = np.median(figures, 0)
        if (product := layers.products.get(op)) and precisions[name] == "int8":
            _add_range(report, quantizer, product)
    return reports


def from_sketches(graph: Graph, floats: Sample, made: Sample, blobs: BlobStore) -> dict[str, float]:
    """Return each layer's SQNR against float, from two graphs' sketches of one sample."""
    if not (floats.HasField("sketches") and floats.inputs == made.inputs):
        return {}
    theirs, ours = (get_arrays(blobs, sample.sketches) for sample in (floats, made))
    exact = (x for x in graph.floats if x.operands and x.source and x.source.exact)
    last = {x.layer: x.tensor for x in exact if x.tensor in theirs and x.tensor in ours}
    return {
        layer: closeness(ours[name][None], theirs[name][None])[0, 1]
        for layer, name in last.items()
        if ours[name].shape == theirs[name].shape
    }


def _results(graph: Graph, names: Mapping[Value, str], inputs: Tensors) -> Tensors:
    results = {}

    def observe(value: Value, _: list[Array], result: Array) -> Array:
        if value in names and result.size:
            count = min(result.size, _COMPARED_ELEMENTS)
            results[names[value]] = result.reshape(-1)[np.arange(count) * result.size // count]
        return result

    evaluate(graph, inputs, observe)
    return results


def _add_range(report: LayerReport, quantizer: Quantizer, product: Product) -> None:
    grid = quantizer.grid(product)
    seen = quantizer.statistics[product.x, product.axis].whole
    values, counts = seen.histogram()
    report.low, report.high = low, high = grid.ends
    half = grid.steps.max() / 2
    report.clipped = counts[(values < low - half) | (values > high + half)].sum() / counts.sum()
    bars = np.histogram(values.clip(low, high), _BARS, (low, high), weights=counts)[0]
    report.histogram.extend(np.round(bars / counts.sum(), 6))
    report.seen.low, report.seen.high = seen.ends
    report.seen.shares.extend(float(f"{share:.3g}") for share in seen.shares(_SEEN_BARS))


def unlike_data(
    quantizer: Quantizer, precisions: Mapping[str, str], validation: Mapping[Activation, Statistics]
) -> str:
    """Say how the validation data does not suit the calibrated ranges, or return nothing."""
    far: dict[str, list[tuple[str, float, float, float, float]]] = {}
    for op, product in quantizer.layers.products.items():
        if precisions[op.layer] == "int8" and (found := validation.get((product.x, product.axis))):
            (low, high), (values, counts) = quantizer.grid(product).ends, found.whole.histogram()
            margin, (least, most) = (_FAR - 1) * (high - low), found.whole.ends
            outside = counts[~((values >= low - margin) & (values <= high + margin))].sum()
            if outside > _FAR_SHARE * counts.sum():
                far.setdefault("falls far outside", []).append((op.layer, low, high, least, most))
            elif 0 < most - least < _SLIVER * (high - low):
                far.setdefault("fills only a sliver of", []).append(
                    (op.layer, low, high, least, most)
                )
    if not far:
        return ""
    how, layers = next(iter(far.items()))
    name, low, high, least, most = layers[0]
    return (
        f"the validation data {how} the calibrated ranges at {len(layers)} layer(s): the input of"
        f" {name!r} runs from {least:.3g} to {most:.3g}, and its range is {low:.3g} to {high:.3g}"
    )

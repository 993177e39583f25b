"""Runs a graph in the evaluator to learn what to expect of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tensormill.checks.compare import TOLERANCE, deviation, tolerance
from tensormill.checks.jitter import jitter
from tensormill.checks.sketch import sketch
from tensormill.checks.slack import slack
from tensormill.ir import top
from tensormill.ir.evaluator import evaluate
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.store.arrays import get_arrays, put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Array, Tensors
from tensormill.v1.stages_pb2 import Deviation, Sample


@dataclass(frozen=True)
class Reference:
    graph: Graph
    inputs: Mapping[str, Array]
    outputs: Tensors
    # By source tensor, in the order of computing.
    sketches: Tensors
    # The quantized tensors, by name.
    levels: Tensors

    @classmethod
    def of(cls, graph: Graph, inputs: Mapping[str, Array]) -> "Reference":
        sketches: Tensors = {}
        levels: Tensors = {}

        def observe(value: Value, operands: list[Array], result: Array) -> Array:
            if value.source and value.source.exact and not value.is_constant:
                sketches[value.source.name] = sketch(result)
                if top.is_levels(value):
                    levels[value.source.name] = result
            return result

        return cls(graph, inputs, evaluate(graph, inputs, observe), sketches, levels)

    @cached_property
    def tolerances(self) -> dict[str, float]:
        """For each output, that of the narrowest float type on the way to it."""
        found: dict[Value, float] = {}
        for value in self.graph.values:
            own = TOLERANCE if value.is_constant else tolerance(value.dtype)
            found[value] = max([own, *(found[operand] for operand in value.operands)])
        return {name: found[value] for name, value in self.graph.outputs.items()}

    @cached_property
    def noise(self) -> dict[str, Deviation]:
        """How far each output moves when every inexact result is nudged.

        The nudges are made one way and then the other, so that a near tie flips in one of the
        two runs.
        """
        runs = [evaluate(self.graph, self.inputs, jitter(self.graph, sign)) for sign in (1, -1)]
        noise = {}
        for name, expected in self.outputs.items():
            first, second = (deviation(run[name], expected, self.tolerances[name]) for run in runs)
            worst = max(first.worst, second.worst)
            noise[name] = Deviation(worst=worst, share=first.share + second.share)
        return noise

    def record(self, sample: Sample, blobs: BlobStore, measure_noise: bool = False) -> Sample:
        """The sample, with this graph's results in place of an earlier graph's."""
        result = Sample()
        result.CopyFrom(sample)
        result.outputs.CopyFrom(put_arrays(blobs, self.outputs))
        result.sketches.CopyFrom(put_arrays(blobs, self.sketches))
        result.tolerances.update(self.tolerances)
        for name, found in self.noise.items() if measure_noise else ():
            result.noise[name].CopyFrom(found)
        result.ClearField("levels")
        result.ClearField("slack")
        if allowed := slack(self.graph):
            result.slack.update(allowed)
            result.levels.CopyFrom(put_arrays(blobs, {name: self.levels[name] for name in allowed}))
        return result


def recorded(graph: Graph, sample: Sample, blobs: BlobStore, measure_noise: bool) -> Sample:
    return Reference.of(graph, get_arrays(blobs, sample.inputs)).record(
        sample, blobs, measure_noise
    )

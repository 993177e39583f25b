"""Finds the cheapest layers to keep in float, so that the rest meet the gates."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from tensormill.checks import scoring
from tensormill.ir.work import macs
from tensormill.store.examples import Example
from tensormill.v1.quantization_pb2 import Gates
from tensormill.v1.report_pb2 import Accuracy
from tensormill_quantizer.rewriting import Quantizer
from tensormill_quantizer.running import accuracy_of

# How many calibration samples a trial is judged on: with no gate, and with one.
_SAMPLES_FOR_THE_AIM, _SAMPLES_FOR_A_GATE = 8, 256
# Ranking takes a run for each layer and sample. It gets about this many multiply-accumulates.
_RANKING_MACS, _MOST_RANKING_SAMPLES = 1e12, 16
_MOST_RETURNS = 4


@dataclass
class Outcome:
    precisions: dict[str, str]
    accuracy: Accuracy
    sensitivities: dict[str, float] = field(default_factory=dict)
    promoted: frozenset[str] = frozenset()
    # Why the gates could not be met, if they could not.
    shortfall: str = ""


@dataclass(frozen=True)
class Search:
    quantizer: Quantizer
    # Gives at most that many examples, spread over the calibration data.
    examples: Callable[[int], Iterable[Example]]
    gates: Gates
    min_share: float

    def run(self, start: Mapping[str, str], free: list[str]) -> Outcome:
        """Only the layers in `free` may be promoted."""
        count = _SAMPLES_FOR_A_GATE if self.gates.ListFields() else _SAMPLES_FOR_THE_AIM

        wider = cache(self.quantizer.promoted)

        def without(promoted: frozenset[str]) -> dict[str, str]:
            return dict(start) | {name: wider(name) for name in promoted}

        @cache
        def trial(promoted: frozenset[str]) -> Accuracy:
            return accuracy_of(self.quantizer.graph(without(promoted)), self.examples(count))

        def is_enough(promoted: Iterable[str]) -> bool:
            return self._passes(trial(frozenset(promoted)))

        if is_enough([]) or not free:
            return Outcome(dict(start), trial(frozenset()))
        layers = self.quantizer.layers.by_name
        costs = {name: sum(map(macs, layers[name])) for name in start if start[name] != "f32"}
        harm = self._sensitivities(start, free)
        total = sum(map(macs, self.quantizer.layers.graph.values))
        # A table has no arithmetic, but its size is a cost too.
        floor = total / 100 / len(costs) + 1
        order = _affordable(
            sorted(free, key=lambda n: -harm[n] / (costs[n] + floor)),
            costs,
            sum(costs.values()) - self.min_share * total,
        )
        if len(order) == len(costs):
            order.pop()

        shortfall = ""
        if is_enough(order):
            order = order[
                : bisect_left(range(len(order)), True, 1, key=lambda n: is_enough(order[:n]))
            ]
            # A later choice may have made an earlier one needless.
            for name in sorted(order[:-1], key=lambda name: -costs[name])[:_MOST_RETURNS]:
                if is_enough(fewer := [other for other in order if other != name]):
                    order = fewer
        else:
            share = sum(cost for name, cost in costs.items() if name not in order) / (total or 1)
            shortfall = (
                f"the search kept {len(order)} of {len(costs)} layers in float, which leaves"
                f" {share:.0%} of the work quantized, and it may not go below {self.min_share:.0%}"
            )
        promoted = frozenset(order)
        return Outcome(without(promoted), trial(promoted), harm, promoted, shortfall)

    def _passes(self, accuracy: Accuracy) -> bool:
        gates = Gates()
        gates.CopyFrom(self.gates)
        if gates.HasField("max_drop") and accuracy.predictions and not accuracy.labelled:
            # A prediction that stays the same cannot have become wrong.
            gates.min_agreement = max(gates.min_agreement, 1 - gates.max_drop)
            gates.ClearField("max_drop")
        accuracy.data = "calibration"
        return all(gate.passed for gate in scoring.judge(accuracy, gates))

    def _sensitivities(self, start: Mapping[str, str], free: list[str]) -> dict[str, float]:
        work = sum(map(macs, self.quantizer.layers.graph.values)) * len(free)
        count = int(min(max(_RANKING_MACS / (work + 1), 2), _MOST_RANKING_SAMPLES))

        def alone(name: str) -> float:
            found = accuracy_of(self.quantizer.graph({name: start[name]}), self.examples(count))
            return 1 - min(output.mean_cosine for output in found.outputs)

        return {name: alone(name) for name in free}


def _affordable(names: list[str], costs: Mapping[str, int], budget: float) -> list[str]:
    """In the same order, without those that would overspend."""
    kept = []
    for name in names:
        if costs[name] <= budget:
            kept.append(name)
            budget -= costs[name]
    return kept

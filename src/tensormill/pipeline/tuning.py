"""This module times the candidates for each kernel, in the model itself, and keeps the best.

A round builds the whole model with every kernel's next candidate. So one check covers them all,
and each is timed with the caches as its neighbours leave them.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from tensormill.checks.compare import NOT_MADE, PASSED
from tensormill.v1 import stages_pb2 as pb

Choices = dict[str, str]
# A smaller gain may be noise.
WORTH_IT = 0.97
# Each round leaves a bundle in the store.
_MAX_ROUNDS = 64


@dataclass
class Tuner:
    build: Callable[[Choices], pb.Blob]
    # Gives a reply for each signature, from the baseline and a candidate.
    measure: Callable[[pb.Blob, pb.Blob], Sequence[pb.TuneReply]]
    # That of the first timing. Those of any other are ignored.
    device: str = ""
    rounds: int = 0
    warnings: list[str] = field(default_factory=list)

    def tune(self, tunables: Sequence[pb.Tunable], start: Choices, seconds: float) -> Choices:
        """Return the choices that beat those of `start`, twice."""
        deadline, baseline = time.monotonic() + seconds, self.build(start)
        others = (
            [(x.key, name) for name in x.candidates if name != start.get(x.key, x.chosen)]
            for x in tunables
        )
        best: dict[str, tuple[float, str]] = {}
        for picks in zip_longest(*others):
            trial: Choices = dict(filter(None, picks))
            if (ratios := self._ratios(baseline, start, trial)) is None:
                break
            self.rounds += 1
            for key, ratio in ratios.items():
                best[key] = min(best.get(key, (ratio, trial[key])), (ratio, trial[key]))
            if time.monotonic() > deadline or self.rounds == _MAX_ROUNDS:
                break
        winners = {key: name for key, (ratio, name) in best.items() if ratio < WORTH_IT}
        again = (winners and self._ratios(baseline, start, winners)) or {}
        return {key: winners[key] for key, ratio in again.items() if ratio < WORTH_IT}

    def _ratios(self, baseline: pb.Blob, start: Choices, trial: Choices) -> dict[str, float] | None:
        """Return each trial kernel's time against the baseline, or None if nothing can run it."""
        ratios: dict[str, float] = {}
        for reply in self.measure(baseline, self.build(start | trial)):
            if reply.comparison.verdict == NOT_MADE:
                self.warnings.append(f"tuning stopped: {reply.comparison.detail}")
                return None
            if reply.comparison.verdict != PASSED:
                self.warnings.append(
                    f"tuning dropped a round that did not pass its check: {reply.comparison.detail}"
                )
                return {}
            self.device = self.device or reply.device
            if reply.device == self.device:
                ratios |= {key: ratio for key, ratio in reply.ratios.items() if key in trial}
        return ratios

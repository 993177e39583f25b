"""This module picks each kernel's candidate: a recorded one, the user's, or a tuned one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tensormill.pipeline.plan import Plan
from tensormill.pipeline.tuning import Choices, Tuner
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Report


class Records(Protocol):
    """This keeps the choices that tuning made, by target, device and key."""

    def get(self, target: str) -> Mapping[str, str]:
        """Return the choices for a device that could run the target now."""

    def put(self, target: str, device: str, choices: Mapping[str, str]) -> None: ...


class Generate(Protocol):
    def __call__(self, choices: Choices, only_tunables: bool = False) -> pb.CodegenReply: ...


@dataclass(frozen=True)
class Chooser:
    plan: Plan
    generate: Generate
    measure: Callable[[pb.TuneRequest], pb.TuneReply]
    # For each signature.
    samples: Sequence[pb.Sample | None]
    records: Records | None
    report: Report

    def recorded(self) -> Choices:
        """Return only the records that this model uses, since they go into the cache key."""
        if not (self.records and (kept := self.records.get(self.plan.spec.target))):
            return {}
        tunables = self.generate({}, only_tunables=True).tunables
        return {x.key: kept[x.key] for x in tunables if kept.get(x.key) in x.candidates[1:]}

    def choose(self) -> Choices:
        spec, choices = self.plan.spec, self.recorded()
        if used := len(choices.keys() - spec.choices.keys()):
            self.report.notes.append(f"{used} kernel(s) are as earlier tuning chose them")
        if not (spec.choices or spec.tune):
            return choices
        tunables = self.generate({}, only_tunables=True).tunables
        self.plan.check_choices(tunables)
        choices |= spec.choices
        return choices | self._tune(tunables, choices) if spec.tune else choices

    def _tune(self, tunables: Sequence[pb.Tunable], start: Choices) -> Choices:
        if not tunables or None in self.samples:
            cause = "there are no inputs to run it on" if tunables else "no kernel has candidates"
            self.report.warnings.append(f"nothing was tuned: {cause}")
            return {}
        tuner = Tuner(
            lambda choices: self.generate(choices).bundle,
            lambda old, new: [
                self.measure(pb.TuneRequest(baseline=old, candidate=new, sample=sample))
                for sample in self.samples
            ],
        )
        better = tuner.tune(tunables, start, self.plan.spec.tune)
        self.report.warnings.extend(dict.fromkeys(tuner.warnings))
        if tuner.device:
            self.report.notes.append(
                f"tuning made {tuner.rounds} round(s) on {tuner.device}, and improved"
                f" {len(better)} of {len(tunables)} kernels"
            )
        if better and self.records:
            self.records.put(self.plan.spec.target, tuner.device, better)
        return better

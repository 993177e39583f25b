"""This module has a bundle run on a device, to check it, score it and time it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol

from tensormill.checks.compare import FAILED, NOT_MADE, PASSED
from tensormill.checks.scoring import judge
from tensormill.pipeline import reporting, stages
from tensormill.pipeline.plan import Plan
from tensormill.pipeline.stages import NOT_RUN, Reply, Request, Stage
from tensormill.tensors import format_shapes
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Accuracy, Comparison, Race, Report, SizeTiming

# A simulator can take seconds for each.
_SIMULATED_EXAMPLES = 8
_END_TO_END = "its loops are long, so the binary was compared with the model's own engine directly"
NOT_INSTALLED = "ONNX Runtime is not installed on the worker"


def not_run(reason: str) -> pb.EvaluateReply:
    """Return the reply of the evaluate stage where nothing can run the binary."""
    skipped = Comparison(name="binary", verdict=NOT_MADE, detail=reason)
    return pb.EvaluateReply(ran_on=NOT_RUN, comparison=skipped)


class NeedsEvaluator(Exception):
    """Comparing the binary with the source model alone has not settled that it is right."""


@dataclass(frozen=True)
class Made:
    """This pairs the name of a stage that made a module with its reply."""

    stage: str
    reply: pb.ModuleReply

    @property
    def sample(self) -> pb.Sample | None:
        return self.reply.sample if self.reply.HasField("sample") else None


def _other_sizes(made: Sequence[Made]) -> Sequence[pb.Sample]:
    return next((x.reply.other_sizes for x in made[::-1] if x.reply.other_sizes), ())


class Run(Protocol):
    def __call__(
        self,
        stage: Stage[Request, Reply],
        request: Request,
        instead: Callable[[str], Reply] | None = None,
    ) -> Reply: ...


@dataclass(frozen=True)
class Evaluation:
    plan: Plan
    run: Run
    report: Report
    bundle: pb.Blob
    # The code to run, if the bundle has several processors'.
    level: str = ""

    @property
    def _where(self) -> str:
        return self.level and f"on {self.level}, "

    def _request(self, **fields: Any) -> pb.EvaluateRequest:
        return pb.EvaluateRequest(bundle=self.bundle, level=self.level, **fields)

    def compare_levels(self, levels: Sequence[str], every: list[list[Made]]) -> None:
        """Compare each other level that a device can run, as this one has been."""
        own = next(x for x in self.report.comparisons if x.name == "binary")
        first = Comparison(verdict=own.verdict, detail=own.detail)
        for level in levels:
            other = replace(self, level=level)
            found = first if level == self.level else other._compare_signatures(every)
            self.report.levels.add(name=level, verdict=found.verdict, detail=found.detail)

    def _compare_signatures(self, every: list[list[Made]]) -> Comparison:
        worst = Comparison(verdict=PASSED)
        for signature, made in enumerate(every):
            evaluated = self.evaluate(made[-1], None, untimed=True)
            if evaluated.comparison.verdict != PASSED:
                worst = evaluated.comparison
            if evaluated.ran_on == NOT_RUN:
                break
            where = self._where + reporting.place_of(self.plan, signature)
            reporting.add_comparison(self.report, evaluated.comparison, where)
            self.compare_other_sizes(signature, made)
        return worst

    def compare_other_sizes(self, signature: int, made: list[Made]) -> None:
        """Compare a binary of open sizes at some that are not typical.

        Outputs that equal the source engine's settle it. Otherwise the evaluator is needed.
        """
        others, compared = _other_sizes(made), self.report.compared_sizes
        compared.extend([x.shapes for x in others if x.shapes not in compared])
        quick = [x for x in others if x.HasField("source_outputs") and not self.plan.quantizes]
        running = self._request(other_sizes=quick)
        matched = list(compress(quick, self.run(stages.EVALUATE, running).matched if quick else ()))
        for other in (other for other in others if other not in matched):
            sample, found = other, list[Comparison]()
            for step in made[-1 - self.plan.quantizes :]:
                reply = self.run(
                    stages.SAMPLE, pb.SampleRequest(module=step.reply.module, sample=sample)
                )
                if reply.comparison.verdict == FAILED and reply.HasField("sample"):
                    found += self._by_layers(signature, made[0], other)
                elif reply.HasField("comparison"):
                    found.append(reply.comparison)
                sample = pb.Sample(inputs=other.inputs)
            if reply.HasField("sample") and not any(x.verdict == FAILED for x in found):
                reply.module.CopyFrom(made[-1].reply.module)
                found.append(self.evaluate(Made("", reply), None, untimed=True).comparison)
                # As where the device has too little room.
                if found[-1].verdict == NOT_MADE and other.shapes in compared:
                    compared.remove(other.shapes)
            for comparison in (x for x in found if x.verdict == FAILED):
                reporting.add_comparison(
                    self.report, comparison, f"{self._where}with {other.shapes}, "
                )

    def time_other_sizes(self, made: list[Made]) -> None:
        """Add the latency at the typical sizes, and at each of those that were compared."""
        report = self.report
        if others := [x for x in _other_sizes(made) if x.shapes in report.compared_sizes]:
            samples = (pb.Sample(inputs=x.inputs, shapes=x.shapes) for x in others)
            # It only informs, so its failure does not fail the build.
            request = self._request(timed_sizes=samples)
            timed = self.run(stages.EVALUATE, request, lambda _: pb.EvaluateReply()).sizes
            typical = SizeTiming(
                shapes=format_shapes((x.name, x.shape) for x in report.inputs),
                elements=sum(math.prod(x.shape) for x in report.inputs),
                seconds=report.latency_seconds,
            )
            report.sizes.extend(
                sorted([typical, *timed], key=lambda x: x.elements) if timed else ()
            )

    def _by_layers(self, signature: int, imported: Made, sample: pb.Sample) -> list[Comparison]:
        """Make the first two comparisons on a sample, where they can look into a mismatch."""
        importing = self.plan.importing(signature)
        importing.inputs.CopyFrom(sample.inputs)
        importing.ClearField("expected")
        again = self.run(stages.IMPORT, importing)
        optimizing = pb.OptimizeRequest(module=imported.reply.module, sample=again.sample)
        return [again.comparison, self.run(stages.OPTIMIZE, optimizing).comparison]

    def evaluate(
        self, last: Made, examples: pb.Examples | None, untimed: bool = False
    ) -> pb.EvaluateReply:
        unchecked = not_run(
            "there are no inputs to run it on" if self.plan.verify else "verification is off"
        )
        if last.sample is None and examples is None:
            return unchecked
        running = self._request(sample=last.sample, examples=examples, untimed=untimed)
        if self.plan.target.is_simulated and not self.plan.gates.ListFields():
            running.most_examples = _SIMULATED_EXAMPLES
        evaluated = self.run(stages.EVALUATE, running)
        comparison = evaluated.comparison
        if evaluated.ran_on == NOT_RUN and self.level:
            return evaluated
        if last.reply.sample.end_to_end:
            if comparison.verdict != PASSED:
                raise NeedsEvaluator
            for name in "import", "optimize":
                settled = Comparison(name=name, verdict=PASSED, detail=_END_TO_END)
                reporting.add_comparison(self.report, settled)
        if not evaluated.HasField("comparison"):
            comparison.CopyFrom(unchecked.comparison)
        if evaluated.HasField("observed"):
            rechecking = pb.RecheckRequest(
                module=last.reply.module, sample=last.sample, observed=evaluated.observed
            )
            comparison.CopyFrom(self.run(stages.RECHECK, rechecking))
        if comparison.verdict == PASSED and self.plan.target.unchecked:
            comparison.verdict, comparison.detail = NOT_MADE, self.plan.target.unchecked
        return evaluated

    def accuracy(
        self,
        role: str,
        last: Made,
        examples: pb.Examples | None,
        evaluated: pb.EvaluateReply,
    ) -> Accuracy:
        """Return one signature's accuracy: the binary's, or else the evaluator's."""
        accuracy, by = evaluated.accuracy, "binary"
        if not (evaluated.HasField("accuracy") and self.plan.scores_on_device):
            scoring = pb.ScoreRequest(module=last.reply.module, examples=examples)
            accuracy, by = self.run(stages.SCORE, scoring), "evaluator"
        elif (
            self.plan.target.is_simulated
            and not self.plan.gates.ListFields()
            and any(gate.floor for gate in judge(accuracy, self.plan.gates))
        ):  # a few samples are too few to fail a build on
            running = self._request(examples=examples)
            again = self.run(stages.EVALUATE, running)
            accuracy = again.accuracy if again.HasField("accuracy") else accuracy
        accuracy.data, accuracy.measured_by = role, by
        return accuracy

    def measure(
        self, lasts: Sequence[Made], examples: Sequence[pb.Examples | None]
    ) -> pb.MeasureReply:
        """Run the bundle beside any baseline, and time it for any gate on its latency."""
        request, reply = self.plan.measuring(self.bundle), pb.MeasureReply()
        if not (request.HasField("baseline") or request.max_seconds):
            return reply
        if self.report.ran_on == NOT_RUN or any(x.sample is None for x in lasts):
            reply.detail = "the binary was not run"
        else:
            request.inputs.extend(x.reply.sample.inputs for x in lasts)
            request.examples.chunks.extend(x for own in examples if own for x in own.chunks)
            reply = self.run(stages.MEASURE, request)
        if request.HasField("baseline"):
            reporting.add_baseline(self.report, request.baseline, reply)
        return reply

    def race(self, imported: Made, last: Made, is_possible: bool) -> Race:
        """Race the binary against ONNX Runtime.

        That only informs, so ONNX Runtime's failure does not fail the build.
        """
        if not imported.reply.HasField("source"):
            return Race(detail="ONNX Runtime cannot run the model, or it is not ONNX")
        if not is_possible:
            return Race(detail=NOT_INSTALLED)
        request = pb.RaceRequest(
            bundle=self.bundle,
            source=imported.reply.source,
            inputs=last.reply.sample.inputs,
            source_inputs=imported.reply.sample.inputs,
        )
        return self.run(stages.RACE, request, lambda cause: Race(detail=cause))

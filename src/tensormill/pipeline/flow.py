"""The pipeline: which stages run, and in what order."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tensormill import targets
from tensormill.checks.compare import FAILED, LOST, NOT_MADE
from tensormill.checks.scoring import DEFAULT_COSINE
from tensormill.errors import Error, InputError
from tensormill.pipeline import reporting, stages
from tensormill.pipeline.choosing import Chooser, Records
from tensormill.pipeline.failures import is_of_the_call
from tensormill.pipeline.plan import Plan
from tensormill.pipeline.stages import NOT_RUN, Executor, Reply, Request, Result, Stage
from tensormill.pipeline.tuning import Choices
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Comparison, Race, Report, StageTime

# Told a stage's name when it starts, and also its time so far when it ends.
Progress = Callable[[str, StageTime | None], None]
# A simulator can take seconds for each.
_SIMULATED_EXAMPLES = 8
NOT_INSTALLED = "ONNX Runtime is not installed on the worker"


def not_run(reason: str) -> pb.EvaluateReply:
    """The reply of the evaluate stage where nothing can run the binary."""
    skipped = Comparison(name="binary", verdict=NOT_MADE, detail=reason)
    return pb.EvaluateReply(ran_on=NOT_RUN, comparison=skipped)


@dataclass(frozen=True)
class _Made:
    """A stage that made a module, with what it was asked and what it answered."""

    stage: Stage[Any, Any]
    request: Any
    reply: Any

    @property
    def sample(self) -> pb.Sample | None:
        return self.reply.sample if self.reply.HasField("sample") else None


@dataclass
class Pipeline:
    """One build."""

    execute: Executor
    progress: Progress
    records: Records | None = None
    report: Report = field(default_factory=Report)
    # Once it is made, even if it then proves unusable.
    bundle: pb.Blob = field(default_factory=pb.Blob)

    def build(self, plan: Plan) -> pb.Blob:
        """Make the bundle and fill in `report`. Raises a `ReportedError` if it is unusable."""
        plan.check()
        spec, report = plan.spec, self.report
        report.target, report.precision, report.ran_on = spec.target, spec.precision, NOT_RUN
        report.notes.extend(filter(None, [plan.target.caveat]))
        if unused := plan.unused_options():
            report.warnings.append(f"{spec.target} has no use for {', '.join(unused)}")
        every = [self._prepare(plan, signature) for signature in range(len(plan.shapes))]
        self._note_samples(plan, [each[0] for each in every])
        floats = list(made := every[0])
        data = self._read_data(plan, floats[-1].reply.module)
        quantized = pb.QuantizeReply()
        if plan.needs_ranges or (plan.quantizes and not plan.target.vendor_quantizes):
            made.append(self._quantize(plan, floats[-1], data))
            quantized = made[-1].reply
            for other in every[1:]:
                other.append(self._quantize_alike(other[-1], made[-1]))
        choices = self._chooser(plan, every, spec.precision).choose()
        generated = self._generate(plan, every, spec.precision, choices)
        self.bundle = generated.bundle
        reporting.add_bundle(report, generated, quantized.layers)

        role = next(reversed(data), "")
        must_score = bool(role) and (plan.verify or bool(plan.gates.ListFields()))
        examples = data[role].examples if must_score else None
        evaluated = self._evaluate(plan, generated.bundle, made[-1], examples)
        reporting.add_evaluation(report, evaluated)
        if report.ran_on == NOT_RUN and plan.target.tested == targets.NEVER_RUN:
            report.warnings.append(
                f"this binary is compiled and not run, and tensormill's own code for {spec.target}"
                " has never been run on a chip: have a worker with one check it before you use it"
            )
        for signature, other in enumerate(every[1:], 1):
            found = self._evaluate(plan, generated.bundle, other[-1], None)
            reporting.add_signature(report, plan, signature, found)
        is_timed = report.HasField("latency_seconds") and not plan.target.is_simulated
        if plan.quantizes and is_timed:
            choices = self._chooser(plan, [floats], "f32").recorded()
            bundle = self._generate(plan, [floats], "f32", choices).bundle
            timing = pb.EvaluateRequest(bundle=bundle, sample=floats[-1].sample)
            reporting.add_float_timing(report, bundle, self.run(stages.EVALUATE, timing))
        if plan.race and is_timed:
            report.race.CopyFrom(self._race(made[0], made[-1], evaluated.can_race))

        if evaluated.HasField("accuracy") and plan.scores_on_device:
            accuracy, by = evaluated.accuracy, "binary"
        elif must_score and plan.quantizes and plan.target.vendor_quantizes:
            reporting.add_unmeasured(report, plan)
            return generated.bundle
        elif must_score:
            scoring = pb.ScoreRequest(module=made[-1].reply.module, examples=examples)
            accuracy, by = self.run(stages.SCORE, scoring), "evaluator"
        elif quantized.HasField("accuracy"):
            accuracy, by, role = quantized.accuracy, "evaluator", "calibration"
        else:
            self._warn_of_the_one_sample(plan)
            return generated.bundle
        accuracy.data, accuracy.measured_by = role, by
        reporting.add_accuracy(report, accuracy, plan, quantized.shortfall)
        return generated.bundle

    def run(
        self,
        stage: Stage[Request, Reply],
        request: Request,
        instead: Callable[[str], Reply] | None = None,
    ) -> Reply:
        """One stage, timed. If it fails, `instead` can make a reply of the cause."""
        name = stage.part_of or stage.name
        self.progress(name, None)
        start = time.perf_counter()
        try:
            result = self.execute(stage, request)
        except Error as error:
            if instead is None or not is_of_the_call(error):
                raise
            result = Result(instead(str(error).partition("\n")[0]))
        timing = next((t for t in self.report.stages if t.name == name), None)
        timing = timing or self.report.stages.add(name=name, cached=True)
        timing.seconds += time.perf_counter() - start
        timing.cached &= result.cached
        self.progress(name, timing)
        return result.reply

    def _make(self, stage: Stage[Any, Any], request: Any, where: str = "") -> _Made:
        made = _Made(stage, request, self.run(stage, request))
        self.report.notes.extend([n for n in made.reply.notes if n not in self.report.notes])
        for name in "comparison", "export_comparison":
            if isinstance(made.reply, pb.ModuleReply) and made.reply.HasField(name):
                reporting.add_comparison(self.report, getattr(made.reply, name), where)
        return made

    def _note_samples(self, plan: Plan, imported: list[_Made]) -> None:
        samples = [each.sample for each in imported if each.sample]
        if samples:
            self.report.sample = "seeded" if samples[0].seeded else "given"
        if (
            plan.spec.inputs
            and plan.spec.more_shapes
            and samples
            and all(s.seeded for s in samples)
        ):
            raise InputError(
                "the inputs, or a PyTorch module's example, have none of the shapes",
                "give inputs of one of them, or submit the module again with these shapes",
            )

    def _prepare(self, plan: Plan, signature: int) -> list[_Made]:
        """The float model, as each stage leaves it."""
        where = reporting.place_of(plan, signature)
        imported = self._make(stages.IMPORT, plan.importing(signature), where)
        optimizing = pb.OptimizeRequest(module=imported.reply.module, sample=imported.sample)
        made = [imported, self._make(stages.OPTIMIZE, optimizing, where)]
        if (images := plan.spec.preprocess).fuse:
            module = made[-1].reply.module
            fusing = pb.FuseRequest(module=module, preprocessing=images, verify=plan.verify)
            made.append(self._make(stages.FUSE, fusing))
        return made

    def _read_data(self, plan: Plan, module: pb.Module) -> dict[str, pb.CalibrateReply]:
        """By role. The last is what the gates are judged on."""
        roles = ["calibration", "validation"]
        if not plan.quantizes:
            if plan.spec.validation or not plan.gates.ListFields():
                roles.remove("calibration")
            if plan.spec.calibration or plan.spec.layer_precisions:
                self.report.notes.append("nothing is quantized, since the precision is f32")
        found = {}
        for role in roles:
            if data := plan.data(role):
                every_tensor = plan.needs_ranges and role == "calibration"
                request = pb.CalibrateRequest(module=module, data=data, every_tensor=every_tensor)
                found[role] = self.run(stages.CALIBRATE, request)
                self.report.notes.extend(found[role].notes)
        return found

    def _quantize(self, plan: Plan, last: _Made, data: dict[str, pb.CalibrateReply]) -> _Made:
        request = pb.QuantizeRequest(
            module=last.reply.module,
            sample=last.sample,
            options=plan.quantizing(),
            gates=plan.gates,
        )
        if calibration := data.get("calibration"):
            request.examples.CopyFrom(calibration.examples)
            request.statistics.CopyFrom(calibration.statistics)
        if validation := data.get("validation"):
            request.validation_statistics.CopyFrom(validation.statistics)
        made = self._make(stages.QUANTIZE, request)
        self.report.warnings.extend(made.reply.warnings)
        return made

    def _quantize_alike(self, last: _Made, first: _Made) -> _Made:
        """Another signature takes the first one's ranges and precisions."""
        request = pb.QuantizeRequest(
            module=last.reply.module,
            sample=last.sample,
            options=first.request.options,
            statistics=first.request.statistics if first.request.HasField("statistics") else None,
            calibrated=first.request.module,
        )
        request.options.layer_precisions.update({x.name: x.precision for x in first.reply.layers})
        made = self._make(stages.QUANTIZE, request)
        self.report.warnings.extend(made.reply.warnings)
        return made

    def _generate(
        self,
        plan: Plan,
        every: list[list[_Made]],
        precision: str,
        choices: Choices,
        only_tunables: bool = False,
    ) -> pb.CodegenReply:
        modules = [{each.stage.name: each.reply.module for each in made} for made in every]
        request = plan.generating(modules, precision, choices)
        request.only_tunables = only_tunables
        if plan.needs_ranges:
            request.options.ranges.extend(every[0][-1].reply.ranges)
        return self.run(stages.CODEGEN, request)

    def _chooser(self, plan: Plan, every: list[list[_Made]], precision: str) -> Chooser:
        return Chooser(
            plan,
            partial(self._generate, plan, every, precision),
            partial(self.run, stages.TUNE),
            [made[-1].sample for made in every],
            self.records if plan.uses_records else None,
            self.report,
        )

    def _evaluate(
        self, plan: Plan, bundle: pb.Blob, last: _Made, examples: pb.Examples | None
    ) -> pb.EvaluateReply:
        unchecked = not_run(
            "there are no inputs to run it on" if plan.verify else "verification is off"
        )
        if last.sample is None and examples is None:
            return unchecked
        running = pb.EvaluateRequest(bundle=bundle, sample=last.sample, examples=examples)
        if plan.target.is_simulated and not plan.gates.ListFields():
            running.most_examples = _SIMULATED_EXAMPLES
        evaluated = self.run(stages.EVALUATE, running)
        if not evaluated.HasField("comparison"):
            evaluated.comparison.CopyFrom(unchecked.comparison)
        if evaluated.comparison.verdict == FAILED and last.sample is not None:
            last.request.measure_noise = True
            running.sample.CopyFrom(self.run(last.stage, last.request).sample)
            again = self.run(stages.EVALUATE, running)
            return evaluated if again.comparison.verdict == NOT_MADE else again
        return evaluated

    def _race(self, imported: _Made, last: _Made, is_possible: bool) -> Race:
        """It only informs, so ONNX Runtime's failure does not fail the build."""
        if not imported.reply.HasField("source"):
            return Race(detail="ONNX Runtime cannot run the model")
        if not is_possible:
            return Race(detail=NOT_INSTALLED)
        request = pb.RaceRequest(
            bundle=self.bundle,
            source=imported.reply.source,
            inputs=last.reply.sample.inputs,
            source_inputs=imported.reply.sample.inputs,
        )
        return self.run(stages.RACE, request, lambda cause: Race(detail=cause))

    def _warn_of_the_one_sample(self, plan: Plan) -> None:
        for output in self.report.outputs if plan.quantizes else ():
            if output.max_error == LOST:
                self.report.warnings.append(
                    f"output {output.name!r} has NaN or infinity where the float model has numbers,"
                    " as when a value is beyond f16's 65,504: use another precision"
                )
            elif output.HasField("cosine") and output.cosine < DEFAULT_COSINE:
                self.report.warnings.append(
                    f"output {output.name!r} has a cosine of {output.cosine:.4f} on one sample:"
                    " measure it on real data with --validation"
                )

"""The pipeline: which stages run, in what order, and the report that they add up to."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tensormill.checks.compare import FAILED, NOT_MADE
from tensormill.errors import MismatchError
from tensormill.messages import to_dict
from tensormill.pipeline import stages
from tensormill.pipeline.stages import Executor, Reply, Request, Stage
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Comparison, Difference, LayerReport, Report, StageTime

# Told a stage's name when it starts, and also its time when it ends.
Progress = Callable[[str, StageTime | None], None]

_OUR_FAULT = "this is a fault in tensormill: please report it with the model"
_WINOGRAD = "for inputs with infinities or extreme outliers, compile with --no-winograd"
_MISMATCHES = {
    "import": (
        "the imported model disagrees with ONNX Runtime",
        "either tensormill's importer or ONNX Runtime is wrong there. Check that layer against"
        " your framework: if ONNX Runtime is wrong, compile with --no-verify; if not, please"
        " report it",
    ),
    "optimize": ("optimizing changed the model's results", _OUR_FAULT),
    "binary": ("the binary disagrees with the optimized model", _OUR_FAULT),
}


def not_run(reason: str) -> pb.EvaluateReply:
    """The reply of the evaluate stage where nothing can run the binary."""
    skipped = Comparison(name="binary", verdict=NOT_MADE, detail=reason)
    return pb.EvaluateReply(ran_on="not-run", comparison=skipped)


@dataclass
class Pipeline:
    """One build."""

    execute: Executor
    progress: Progress
    report: Report = field(default_factory=Report)

    def build(self, source: pb.ImportRequest, wanted: pb.CodegenRequest) -> pb.Blob:
        """Make the bundle and fill in `report`. Raises `MismatchError` if a comparison fails.

        `wanted` lacks only its modules.
        """
        report = self.report
        report.target, report.precision, report.ran_on = wanted.target, wanted.precision, "not-run"

        imported = self.run(stages.IMPORT, source)
        self._accept(imported)
        sample = imported.sample if imported.HasField("sample") else None
        optimizing = pb.OptimizeRequest(module=imported.module, sample=sample)
        optimized = self.run(stages.OPTIMIZE, optimizing)
        self._accept(optimized)

        modules = [
            pb.StageModule(stage=stages.IMPORT.name, module=imported.module),
            pb.StageModule(stage=stages.OPTIMIZE.name, module=optimized.module),
        ]
        request = pb.CodegenRequest(modules=modules)
        request.MergeFrom(wanted)
        generated = self.run(stages.CODEGEN, request)
        self._describe(generated)

        if sample is None:
            reason = "there are no inputs to run it on" if source.verify else "verification is off"
            self._record(not_run(reason))
            return generated.bundle
        report.sample = "seeded" if sample.seeded else "given"
        running = pb.EvaluateRequest(bundle=generated.bundle, sample=optimized.sample)
        evaluated = self.run(stages.EVALUATE, running)
        if evaluated.comparison.verdict == FAILED:
            optimizing.measure_noise = True
            running.sample.CopyFrom(self.run(stages.OPTIMIZE, optimizing).sample)
            again = self.run(stages.EVALUATE, running)
            evaluated = evaluated if again.comparison.verdict == NOT_MADE else again
        self._record(evaluated)
        return generated.bundle

    def run(self, stage: Stage[Request, Reply], request: Request) -> Reply:
        """One stage, timed."""
        self.progress(stage.name, None)
        start = time.perf_counter()
        result = self.execute(stage, request)
        timing = next((t for t in self.report.stages if t.name == stage.name), None)
        timing = timing or self.report.stages.add(name=stage.name, cached=True)
        timing.seconds += time.perf_counter() - start
        timing.cached &= result.cached
        self.progress(stage.name, timing)
        return result.reply

    def _accept(self, reply: pb.ModuleReply) -> None:
        self.report.notes.extend(reply.notes)
        self._judge(reply.comparison)

    def _judge(self, comparison: Comparison) -> None:
        self.report.comparisons.append(comparison)
        if comparison.verdict == FAILED:
            cause, next_step = _MISMATCHES[comparison.name]
            if any(layer.kernel.startswith("winograd") for layer in self.report.layers):
                next_step = f"{_WINOGRAD}; if that does not help, {next_step}"
            raise MismatchError(f"{cause}: {comparison.detail}", next_step, to_dict(self.report))

    def _describe(self, generated: pb.CodegenReply) -> None:
        report, signature = self.report, generated.manifest.signatures[0]
        report.bundle_bytes, report.arena_bytes = generated.bundle.size, signature.arena_bytes
        report.inputs.extend(signature.inputs)
        report.outputs.extend(Difference(name=output.name) for output in signature.outputs)
        for layer in signature.layers:
            asked = layer.precision == report.precision
            report.layers.append(
                LayerReport(
                    name=layer.name,
                    op=layer.op,
                    kernel=layer.kernel,
                    fused=layer.fused,
                    precision=layer.precision,
                    why="as requested" if asked else "the source model's type",
                )
            )

    def _record(self, evaluated: pb.EvaluateReply) -> None:
        report = self.report
        report.ran_on, report.device = evaluated.ran_on, evaluated.device
        if evaluated.HasField("latency_seconds"):
            report.latency_seconds = evaluated.latency_seconds
        for output, measured in zip(report.outputs, evaluated.outputs):
            output.CopyFrom(measured)
        for layer, result in zip(report.layers, evaluated.layers):
            layer.seconds = result.seconds
            if result.HasField("error"):
                layer.error = result.error
        self._judge(evaluated.comparison)

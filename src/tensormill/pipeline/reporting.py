"""Adds up the stages' replies to a report, and raises if that shows a build to be unusable."""

from collections.abc import Sequence

from tensormill.checks import scoring
from tensormill.checks.compare import FAILED, INCONCLUSIVE, NOT_MADE, PASSED
from tensormill.errors import AccuracyError, MismatchError
from tensormill.messages import to_dict
from tensormill.pipeline.plan import Plan
from tensormill.tensors import format_shapes
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.report_pb2 import Accuracy, Comparison, Difference, LayerReport, Report

_OUR_FAULT = "this is a fault in tensormill: please report it with the model"
_WINOGRAD = "for inputs with infinities or extreme outliers, compile with --no-winograd"
_MISMATCHES = {
    "import": (
        "the imported model disagrees with ONNX Runtime",
        "either tensormill's importer or ONNX Runtime is wrong there. Check that layer against"
        " your framework: if ONNX Runtime is wrong, compile with --no-verify; if not, please"
        " report it",
    ),
    "export": (
        "the imported model disagrees with the outputs of its framework",
        "the export to ONNX has changed the model, or the model is random or keeps state. Check"
        " that it gives the same outputs twice. To go on regardless, compile with --no-verify",
    ),
    "optimize": ("optimizing changed the model's results", _OUR_FAULT),
    "binary": ("the binary disagrees with the optimized model", _OUR_FAULT),
}
_PRODUCTS = {"conv", "matmul", "int_conv", "int_matmul"}
_BLAMED_LAYERS = 3
_VERDICTS = (PASSED, INCONCLUSIVE, NOT_MADE, FAILED)


def place_of(plan: Plan, signature: int) -> str:
    """Words for a signature, if there are others."""
    shapes = ((name, shape.dims) for name, shape in sorted(plan.shapes[signature].items()))
    return f"with {format_shapes(shapes)}, " if plan.spec.more_shapes else ""


def add_comparison(report: Report, comparison: Comparison, where: str = "") -> None:
    """Of several signatures, the worst verdict stands."""
    comparison.detail = comparison.detail and where + comparison.detail
    earlier = next((each for each in report.comparisons if each.name == comparison.name), None)
    if earlier is None:
        report.comparisons.append(comparison)
    elif _VERDICTS.index(comparison.verdict) > _VERDICTS.index(earlier.verdict):
        earlier.CopyFrom(comparison)
    if comparison.verdict == FAILED:
        cause, next_step = _MISMATCHES[comparison.name]
        if any(layer.kernel.startswith(("winograd", "strassen")) for layer in report.layers):
            next_step = f"{_WINOGRAD}; if that does not help, {next_step}"
        raise MismatchError(f"{cause}: {comparison.detail}", next_step, to_dict(report))


def add_bundle(report: Report, generated: pb.CodegenReply, chosen: Sequence[LayerReport]) -> None:
    """`chosen` are the quantizer's layers. One that has no kernel to itself comes last."""
    signature, by_name = generated.manifest.signatures[0], {layer.name: layer for layer in chosen}
    report.bundle_bytes, report.arena_bytes = generated.bundle.size, signature.arena_bytes
    report.constants_bytes = signature.constants_bytes
    report.int8_mac_fraction = signature.int8_mac_fraction
    report.choices.update({each.key: each.chosen for each in generated.tunables})
    report.inputs.extend(signature.inputs)
    for each in generated.manifest.signatures if len(generated.manifest.signatures) > 1 else ():
        report.signatures.add(inputs=each.inputs, arena_bytes=each.arena_bytes)
    report.outputs.extend(Difference(name=output.name) for output in signature.outputs)
    report.fallbacks.extend(signature.fallbacks)
    report.notes.extend(signature.notes)
    if products := [each for each in signature.fallbacks if each.macs]:
        report.warnings.append(
            f"{len(products)} product(s) run on the CPU, such as {products[0].name!r}:"
            f" {products[0].reason}"
        )
    if signature.parts and all(layer.on_cpu for layer in signature.layers):
        advice = ": try --precision int8" * (report.precision == "f32")
        report.warnings.append(f"{report.target} runs none of the model, and the CPU all{advice}")
    if signature.HasField("estimate"):
        report.simulation.CopyFrom(signature.estimate)
    if signature.HasField("fpga_estimate"):
        report.fpga_estimate.CopyFrom(design := signature.fpga_estimate)
        if design.dsps > design.dsp_budget or design.brams > design.bram_budget:
            report.warnings.append(
                f"the design is over its budget, with an estimated {design.dsps:,} DSP slices and"
                f" {design.brams:,} block RAMs: choose a larger part, int8 or smaller schedules"
            )
    for layer in signature.layers:
        why = "the source model's type"
        if layer.precision == report.precision:
            why = "as requested"
        elif layer.precision == "f32":
            why = "only a product with one constant matrix or filter is quantized"
        elif chosen and layer.precision in ("uint8", "int32"):
            why = "it works on a quantized tensor"
        row = report.layers.add(
            name=layer.name,
            op=layer.op,
            kernel=layer.kernel,
            fused=layer.fused,
            precision=layer.precision,
            why=why,
            tunable=layer.tunable,
            on_cpu=layer.on_cpu,
            macs=layer.macs,
        )
        if layer.main in by_name and _PRODUCTS & set(layer.fused):
            row.MergeFrom(by_name[layer.main])
    merged = {layer.name for layer in report.layers if layer.adjustable}
    report.layers.extend(layer for layer in chosen if layer.name not in merged)


def add_evaluation(report: Report, evaluated: pb.EvaluateReply) -> None:
    report.ran_on, report.device = evaluated.ran_on, evaluated.device
    if evaluated.HasField("latency_seconds"):
        report.latency_seconds = evaluated.latency_seconds
        for first in report.signatures[:1]:
            first.latency_seconds = evaluated.latency_seconds
    if evaluated.HasField("simulation"):
        report.simulation.CopyFrom(evaluated.simulation)
    for output, measured in zip(report.outputs, evaluated.outputs):
        output.CopyFrom(measured)
    for output, found in zip(report.outputs, evaluated.accuracy.outputs):
        output.cosine, output.sqnr_db = found.median_cosine, found.median_sqnr_db
        output.max_error = found.max_error
    for layer, result in zip(report.layers, evaluated.layers):
        if evaluated.HasField("latency_seconds"):
            layer.seconds = result.seconds
        if result.HasField("error"):
            layer.error = result.error
    add_comparison(report, evaluated.comparison)


def add_signature(report: Report, plan: Plan, signature: int, evaluated: pb.EvaluateReply) -> None:
    if evaluated.HasField("latency_seconds"):
        report.signatures[signature].latency_seconds = evaluated.latency_seconds
    add_comparison(report, evaluated.comparison, place_of(plan, signature))


def add_float_timing(report: Report, bundle: pb.Blob, evaluated: pb.EvaluateReply) -> None:
    report.float_bundle_bytes = bundle.size
    if evaluated.HasField("latency_seconds") and evaluated.device == report.device:
        report.float_latency_seconds = evaluated.latency_seconds
        ratio = report.latency_seconds / max(evaluated.latency_seconds, 1e-12)
        if report.precision == "int8" and ratio > 1:
            report.warnings.append(
                f"int8 takes {ratio:.2f} times as long as f32 on this device: unless the size"
                " matters, use f32"
            )


def add_unmeasured(report: Report, plan: Plan) -> None:
    """The evaluator cannot stand in for a binary that the vendor's compiler has quantized."""
    cause = "the accuracy was not measured, since no device ran the binary"
    next_step = f"build where a worker or the machine itself runs {report.target}"
    if plan.gates.ListFields():
        raise AccuracyError(cause, next_step, to_dict(report))
    report.warnings.append(f"{cause}: {next_step}")


def add_accuracy(report: Report, accuracy: Accuracy, plan: Plan, shortfall: str) -> None:
    """`shortfall` is what the quantizer's search has to say, if it failed."""
    gates, least = plan.gates, plan.quantizing().min_int8_share
    table = plan.spec.layer_precisions
    if set(table.values()) - {"int8"} and not plan.spec.HasField("min_int8_share"):
        least = 0  # the table has chosen the share
    if not any(
        _PRODUCTS & set(layer.fused) or layer.kernel == "attention" for layer in report.layers
    ):
        least = 0  # there is no such work
    report.accuracy.CopyFrom(accuracy)
    report.accuracy.gates.extend(judged := scoring.judge(accuracy, gates))
    if accuracy.labelled and scoring.is_chance(accuracy):
        report.warnings.append(
            f"the float model's top-1 is {accuracy.float_top1:.1%}, no better than chance: check"
            " the labels and the preprocessing"
        )
    missed = scoring.misses(judged)
    cause = missed and f"on {accuracy.samples} {accuracy.data} samples, {missed}"
    if report.precision == "int8" and not any(
        x.precision == "int8" for x in report.layers if x.adjustable or _PRODUCTS & set(x.fused)
    ):
        cause = "nothing in the model could be quantized to int8"
        next_step = "the report says why for each layer. Compile with --precision f32"
    elif report.precision == "int8" and report.int8_mac_fraction < least - 1e-9 and not missed:
        share = report.int8_mac_fraction
        cause = f"only {share:.1%} of the work is in int8, and the least is {least:.0%}"
        next_step = "the report says why for each layer. To accept it, lower --min-int8-share"
    elif plan.target.vendor_quantizes:
        next_step = "try another --method or --precision f16, or keep layers in float with --on-cpu"
    elif shortfall:
        next_step = (
            f"{shortfall}. Try a looser gate, another --method, a lower --min-int8-share, or"
            " --precision f16"
        )
    elif fixed := sum(precision != "f32" for precision in table.values()):
        next_step = (
            f"the table keeps the search from {fixed} layer(s): give the worst f32, or no precision"
        )
    elif report.precision != "int8":
        next_step = "give --calibration, so that the search can keep the worst layers in f32"
    else:
        next_step = (
            "calibrate on more data that is like the validation data, or keep the worst layers"
            " in f32 with --save-table and --table"
        )
    if cause and (blame := _worst_layers(report)) and missed:
        cause += f". {blame}"
    if cause and gates.ListFields():
        raise AccuracyError(cause, next_step, to_dict(report))
    if cause:
        report.warnings.append(f"{cause}: {next_step}")


def _worst_layers(report: Report) -> str:
    layers = [x for x in report.layers if x.adjustable and x.precision != "f32"]
    ranked = [x for x in report.layers if x.HasField("sensitivity")]
    if ranked:
        worst = sorted({x.name: x for x in ranked}.values(), key=lambda x: -x.sensitivity)
        named = (f"{x.name!r} (alone, it costs {x.sensitivity:.2g} of cosine)" for x in worst)
    else:
        worst = sorted((x for x in layers if x.HasField("cosine")), key=lambda x: x.cosine)
        named = (f"{x.name!r} (cosine {x.cosine:.4f})" for x in worst)
    listed = ", ".join(list(named)[:_BLAMED_LAYERS])
    return listed and f"The worst layers are {listed}"

"""This module shows a build's report on the terminal."""

from tensormill.checks.compare import COMPARED, PASSED
from tensormill.cli.display import Data, note, say, table, tensor_rows, warn
from tensormill.errors import printable
from tensormill.report import figures

_SLOWEST_LAYERS = 5


def remarks(report: Data, verify: bool) -> None:
    """Print the choices made for the user, and each requested comparison that did not pass."""
    for text in report["notes"]:
        note(text)
    for text in report["warnings"]:
        warn(text)
    for comparison in report["comparisons"]:
        if verify and comparison["verdict"] != PASSED:
            what = f"{COMPARED[comparison['name']]}: {comparison['verdict'].replace('-', ' ')}"
            warn(f"{what}: {comparison['detail']}")


def show(report: Data, output: str) -> None:
    size = figures.size(report["bundle_bytes"])
    say(f"Wrote {output}: {report['target']}, {report['precision']}, {size}", "bold green")
    if "language" in report:
        _language(report)
        return
    for signature in report.get("signatures") or [{"inputs": report["inputs"]}]:
        took = signature.get("latency_seconds")
        table(
            f"Inputs, for a run of {figures.duration(took)}" if took else "Inputs",
            tensor_rows(signature["inputs"]),
        )
    if "accuracy" in report:
        _accuracy(report["accuracy"])
    table(
        "Outputs",
        (
            (o["name"], f"cosine {o['cosine']:.7f}", f"largest error {o['max_error']:.1e}")
            if "cosine" in o
            else (o["name"], "not compared", "")
            for o in report["outputs"]
            if "accuracy" not in report
        ),
    )
    _comparisons(report)
    if others := report.get("compared_sizes"):
        table("The binary was also compared at", ([shapes] for shapes in others))
    if latency := report.get("latency_seconds"):
        layers = sorted(report["layers"], key=lambda x: -x.get("seconds", 0))[:_SLOWEST_LAYERS]
        place = "one thread" if report["target"].startswith("cpu") else printable(report["device"])
        place += f" as {report['level']}" * bool(report["level"])
        place += f" ({report['ran_on']})" * (report["ran_on"] != "hardware")
        kernels = [kernel for layer in report["layers"] for kernel in layer["kernels"]]
        if kernels and all(x.get("on_cpu") for x in kernels):
            place = "the CPU"
        elif on_cpu := sum(x.get("seconds", 0) for x in kernels if x.get("on_cpu")):
            place += f", of which {figures.duration(min(on_cpu, latency))} is measured on the CPU"
        table(
            f"One run takes {figures.duration(latency)} on {place}."
            f" The slowest of {len(report['layers'])} layer(s):",
            (
                (figures.duration(x.get("seconds", 0)), x["op"], x["kernel"], x["name"])
                for x in layers
            ),
        )
    if "simulation" in report:
        _simulation(report["simulation"])
    if "fpga_estimate" in report:
        _fpga_estimate(report["fpga_estimate"])
    if count := len(fallbacks := report.get("fallbacks", [])):
        heaviest = sorted(fallbacks, key=lambda fallback: -fallback["macs"])[:_SLOWEST_LAYERS]
        title = f"{count} node(s) run on the CPU{', such as' * (count > len(heaviest))}:"
        table(title, ((x["op"], x["name"], x["reason"]) for x in heaviest))
    if "speedup" in (race := report.get("race", {})):
        say(f"It is {race['speedup']:.2f} times as fast as ONNX Runtime is on the source model.")
    if "float_latency_seconds" in report:
        took, size = figures.duration(report["float_latency_seconds"]), report["float_bundle_bytes"]
        built = f"as {report['level']} alone" if report["level"] else "for the same target"
        say(f"In f32 {built} it takes {took}, and is {figures.size(size)}.")
    if report["int8_mac_fraction"]:
        say(f"{report['int8_mac_fraction']:.1%} of the multiply-accumulates are in int8.")


def against_the_baseline(report: Data) -> None:
    if "baseline" in report:
        rows = [("", "this build", "baseline"), *figures.beside_the_baseline(report)]
        table("Against the baseline", rows)
    if report.get("gates"):
        rows_of_gates = figures.gate_rows({"gates": report["gates"]})
        table("Gates", [("", "limit", "found", ""), *rows_of_gates])


def _comparisons(report: Data) -> None:
    table(
        f"Comparisons, on {report['sample']} inputs" if report["sample"] else "Comparisons",
        ((COMPARED[c["name"]], c["verdict"].replace("-", " ")) for c in report["comparisons"]),
    )


def _language(report: Data) -> None:
    _comparisons(report)
    table("The language model", figures.language_rows(report))


def _simulation(run: Data) -> None:
    took, least = figures.duration(run["cycles"] / run["clock_mhz"] / 1e6), run["roofline_cycles"]
    moved = [figures.size(run[f"dram_{way}_bytes"]) for way in ("read", "written")]
    rows = [
        ("cycles", f"{run['cycles']:,}, or {took} at {run['clock_mhz']:g} MHz"),
        *[("cycle model", f"{run['modelled_cycles']:,} cycles")] * bool(run["modelled_cycles"]),
        *[("roofline", f"{least:,} cycles")] * bool(least),
        ("utilization", figures.percent(run["utilization"])),
        ("off the chip", f"{moved[0]} read, {moved[1]} written"),
    ]
    by = f"Estimated by {run['estimated_by']}" if run["estimated_by"] else "Simulated"
    table(f"{'Counted by the logic' if run['modelled_cycles'] else by}, for {run['chip']}", rows)
    if routed := run.get("routed"):
        table(
            f"The chip, as recorded from a routing by {routed['tools']}",
            figures.routed_rows(routed),
        )


def _fpga_estimate(found: Data) -> None:
    took = figures.duration(found["cycles"] / found["clock_mhz"] / 1e6)
    rows = [
        ("cycles", f"{found['cycles']:,}, or {took} at {found['clock_mhz']:g} MHz"),
        ("DSP slices", f"{found['dsps']:,}, with a budget of {found['dsp_budget']:,}"),
        ("block RAMs", f"{found['brams']:,}, with a budget of {found['bram_budget']:,}"),
    ]
    table(f"Estimated, and not synthesized, for {found['part']}", rows)


def _accuracy(found: Data) -> None:
    rows = [
        (o["name"], f"median cosine {o['median_cosine']:.6f}, worst {o['worst_cosine']:.6f}")
        for o in found["outputs"]
    ]
    if "agreement" in found:
        rows.append(("agreement", f"{found['agreement']:.1%} of {found['predictions']}"))
    if "top1" in found:
        both = f"{found['top1']:.1%} of {found['labelled']}, and {found['float_top1']:.1%} in float"
        rows.append(("top-1", both))
    gates = {gate["name"]: gate["limit"] for gate in found["gates"] if gate["given"]}
    rows += [(name, f"{limit:g}, met") for name, limit in gates.items()]
    by = "the binary" if found["measured_by"] == "binary" else "the evaluator, not the binary,"
    table(f"Against float: {by} on {found['samples']} {found['data']} sample(s)", rows)

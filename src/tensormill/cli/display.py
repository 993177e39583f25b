"""What the commands print. Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from json import dumps
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensormill import figures
from tensormill.checks.compare import COMPARED, PASSED
from tensormill.errors import printable
from tensormill.messages import to_dict
from tensormill.pipeline.flow import Progress
from tensormill.tensors import Tensors, format_shape
from tensormill.v1.report_pb2 import StageTime

Data = Mapping[str, Any]
_SLOWEST_LAYERS = 5


def _say(text: str = "", style: str = "", prefix: str = "", stderr: bool = False) -> None:
    body = "\n".join(map(printable, text.split("\n")))
    line = Text.assemble((prefix, style), body) if prefix else Text(body, style)
    Console(stderr=stderr).print(line, soft_wrap=True)


def table(title: str, rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    if title and cells:
        _say(title, "bold")
    lines = ("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths)) for row in cells)
    if cells:
        _say("\n".join(("  " * bool(title) + line).rstrip() for line in lines))


def _took(timing: Data) -> str:
    return "cached" if timing["cached"] else f"{timing['seconds']:.1f} s"


def _tensor_rows(specs: Iterable[Data]) -> list[tuple[str, str, str]]:
    def sizes(spec: Data) -> Iterator[str]:
        for axis, size in enumerate(spec["shape"]):
            yield f"(up to {size})" if axis == spec.get("bounded_axis") else size

    return [(spec["name"], spec["dtype"], format_shape(sizes(spec))) for spec in specs]


def json(data: object) -> None:
    print(dumps(data, indent=2, allow_nan=False))


def error(problem: Exception) -> None:
    _say(str(problem), "bold red", "error: ", stderr=True)


def note(text: str) -> None:
    _say(text, "cyan", "note: ", stderr=True)


def warn(text: str) -> None:
    _say(text, "yellow", "warning: ", stderr=True)


@contextmanager
def progress(at_first: str = "reading the model") -> Iterator[Progress]:
    """A line for each stage that ends, and on a terminal, a spinner for the one under way."""
    console = Console(stderr=True)
    spinner = console.status(at_first)

    shown: dict[str, float] = {}

    def tell(name: str, timing: StageTime | None) -> None:
        """A stage can run several times. Only a repeat that took a while gets another line."""
        if timing is None:
            spinner.update(name)
            return
        if name not in shown:
            console.print(Text(f"{printable(name):<10}{_took(to_dict(timing))}", "dim"))
        elif (more := timing.seconds - shown[name]) >= 1 and not timing.cached:
            console.print(Text(f"{printable(name):<10}{more:.1f} s more", "dim"))
        shown[name] = timing.seconds

    if sys.stderr.isatty():
        spinner.start()
    try:
        yield tell
    finally:
        spinner.stop()


def remarks(report: Data, verify: bool) -> None:
    """The choices made for the user, and each comparison that was asked for and did not pass."""
    for text in report["notes"]:
        note(text)
    for text in report["warnings"]:
        warn(text)
    for comparison in report["comparisons"]:
        if verify and comparison["verdict"] != PASSED:
            what = f"{COMPARED[comparison['name']]}: {comparison['verdict'].replace('-', ' ')}"
            warn(f"{what}: {comparison['detail']}")


def summary(report: Data, output: str) -> None:
    size = figures.size(report["bundle_bytes"])
    _say(f"Wrote {output}: {report['target']}, {report['precision']}, {size}", "bold green")
    for each in report.get("signatures") or [{"inputs": report["inputs"]}]:
        took = each.get("latency_seconds")
        table(
            f"Inputs, for a run of {figures.duration(took)}" if took else "Inputs",
            _tensor_rows(each["inputs"]),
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
    table(
        f"Comparisons, on {report['sample']} inputs" if report["sample"] else "Comparisons",
        ((COMPARED[c["name"]], c["verdict"].replace("-", " ")) for c in report["comparisons"]),
    )
    if latency := report.get("latency_seconds"):
        layers = sorted(report["layers"], key=lambda x: -x.get("seconds", 0))[:_SLOWEST_LAYERS]
        place = "one thread" if report["target"].startswith("cpu") else printable(report["device"])
        place += f" ({report['ran_on']})" * (report["ran_on"] != "hardware")
        if on_cpu := sum(x.get("seconds", 0) for x in report["layers"] if x.get("on_cpu")):
            place += f", of which {figures.duration(on_cpu)} is measured on the CPU"
        table(
            f"One run takes {figures.duration(latency)} on {place}."
            f" The slowest of {len(report['layers'])} layers:",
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
        heaviest = sorted(fallbacks, key=lambda each: -each["macs"])[:_SLOWEST_LAYERS]
        title = f"{count} node(s) run on the CPU{', such as' * (count > len(heaviest))}:"
        table(title, ((x["op"], x["name"], x["reason"]) for x in heaviest))
    if "speedup" in (race := report.get("race", {})):
        _say(f"It is {race['speedup']:.2f} times as fast as ONNX Runtime is on the source model.")
    if "float_latency_seconds" in report:
        took, size = (
            figures.duration(report["float_latency_seconds"]),
            figures.size(report["float_bundle_bytes"]),
        )
        _say(f"In f32 it takes {took}, and is {size}.")
    if report["int8_mac_fraction"]:
        _say(f"{report['int8_mac_fraction']:.1%} of the multiply-accumulates are in int8.")


def _simulation(run: Data) -> None:
    took, least = figures.duration(run["cycles"] / run["clock_mhz"] / 1e6), run["roofline_cycles"]
    moved = [figures.size(run[f"dram_{way}_bytes"]) for way in ("read", "written")]
    rows = [
        ("cycles", f"{run['cycles']:,}, or {took} at {run['clock_mhz']:g} MHz"),
        *[("roofline", f"{least:,} cycles")] * bool(least),
        ("utilization", figures.percent(run["utilization"])),
        ("off the chip", f"{moved[0]} read, {moved[1]} written"),
    ]
    by = f"Estimated by {run['estimated_by']}" if run["estimated_by"] else "Simulated"
    table(f"{by}, for {run['chip']}", rows)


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


def written(arrays: Tensors, output: str) -> None:
    table(f"Wrote {output}", ((n, a.dtype, format_shape(a.shape)) for n, a in arrays.items()))


def timings(result: Data) -> None:
    rows = [(name, figures.duration(seconds)) for name, seconds in result["seconds"].items()]
    table(f"One run on {result['threads']} thread(s)", rows)
    if "speedup" in result:
        _say(f"tensormill is {result['speedup']:.2f} times as fast as ONNX Runtime")


def findings(reply: Data) -> None:
    for text in reply["notes"]:
        note(text)
    if count := reply["checked_by_name"]:
        unsure = (
            f"only the operator's name was checked for {count} node(s) whose shapes are unknown"
        )
        next_step = (
            "check again once these are dealt with" if reply["unsupported"] else "give --shape"
        )
        warn(f"{unsure}: {next_step}")
    table("", ((node["op"], node["name"], node["reason"]) for node in reply["unsupported"]))
    if not reply["unsupported"]:
        _say(f"No unsupported node among {reply['nodes']}", "green")


def manifest(data: Data) -> None:
    _say(f"{data['target']}, {data['precision']}, bundle format {data['format_version']}", "bold")
    for signature in data["signatures"]:
        table("Inputs", _tensor_rows(signature["inputs"]))
        table("Outputs", _tensor_rows(signature["outputs"]))
        arena = figures.size(signature["arena_bytes"])
        _say(f"{len(signature['layers'])} layers, in an arena of {arena}")
    table("Built with", data["toolchain"].items())
    _say(f"Stages for --stage: {', '.join(listing['stage'] for listing in data['listings'])}")


def targets(described: Sequence[Data]) -> None:
    header = ("TARGET", "PROCESSOR", "PRECISIONS", "RUNS HERE", "TOOLCHAIN", "TESTED")
    rows = [
        (
            t["name"],
            t["summary"],
            ", ".join(t["precisions"]),
            "yes" if t["runs_here"] else "no",
            "" if not t["toolchain"] else "installed" if t["installed"] else "not installed",
            t["tested"],
        )
        for t in described
    ]
    table("", [header, *rows])
    _say("A family's name alone is its best target with hardware here, or else its first.")
    for name in dict.fromkeys(t["toolchain"] for t in described if not t["installed"]):
        _say(f"To compile for {name}: tensormill toolchain install {name}")


def _moment(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def jobs(listed: Sequence[Data]) -> None:
    rows = [
        (
            job["id"],
            job["state"],
            _moment(job["created"]),
            job["kind"].lower(),
            job["spec"]["target"],
            job["spec"]["name"],
        )
        for job in listed
    ]
    if rows:
        table("", [("JOB", "STATE", "SUBMITTED", "KIND", "TARGET", "NAME"), *rows])
    else:
        note("there are no such jobs")


def job(data: Data) -> None:
    spec, latency = data["spec"], data.get("latency_seconds")
    facts = {
        "name": spec["name"],
        "target": f"{spec['target']}, {spec['precision']}",
        "runs the bundle of" if data["kind"] == "RUN" else "re-runs": data["parent"],
        "submitted": _moment(data["created"]),
        "ended": _moment(data["finished"]) if "finished" in data else "",
        **{timing["name"]: _took(timing) for timing in data["stages"]},
        "now": data["message"] if "finished" not in data else "",
        "ran on": data["device"],
        "one run": figures.duration(latency) if latency else "",
    }
    table(f"Job {data['id']}: {data['state']}", (fact for fact in facts.items() if fact[1]))
    if data["error"]:
        _say(data["error"], "red" if data["state"] == "FAILED" else "")

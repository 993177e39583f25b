"""This module prints for the commands.

Results go to standard output, and all else to standard error.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from json import dumps
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensormill.common.messages import from_dict, to_dict
from tensormill.errors import printable
from tensormill.pipeline.flow import Progress
from tensormill.report import figures
from tensormill.runtime.engine import info_of
from tensormill.tensors import Tensors, describe_shape, format_shape
from tensormill.v1.bundle_pb2 import Language, TensorSpec
from tensormill.v1.report_pb2 import StageTime

Data = Mapping[str, Any]
# More tensors that differ only in a number, as a cache's do, share one row.
_LISTED = 3


def say(text: str = "", style: str = "", prefix: str = "", stderr: bool = False) -> None:
    body = "\n".join(map(printable, text.split("\n")))
    line = Text.assemble((prefix, style), body) if prefix else Text(body, style)
    Console(stderr=stderr).print(line, soft_wrap=True)


def stream(text: str) -> None:
    """Print a piece of generated text at once. On a terminal, it cannot hold control codes."""
    if sys.stdout.isatty():
        text = "".join(c if c in "\n\t" else printable(c) for c in text)
    print(text, end="", flush=True)


def table(title: str, rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    if title and cells:
        say(title, "bold")
    lines = ("  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths)) for row in cells)
    if cells:
        say("\n".join(("  " * bool(title) + line).rstrip() for line in lines))


def _took(timing: Data) -> str:
    return "cached" if timing["cached"] else f"{timing['seconds']:.1f} s"


def tensor_rows(specs: Iterable[Data]) -> list[tuple[str, str, str]]:
    def sizes(spec: Data) -> str:
        return describe_shape(info_of(from_dict(TensorSpec, dict(spec), "a tensor")))

    alike: dict[tuple[str, str, str], list[str]] = {}
    for spec in specs:
        key = re.sub(r"\d+", "", spec["name"]), spec["dtype"], sizes(spec)
        alike.setdefault(key, []).append(spec["name"])
    return [
        (name, dtype, shape)
        for (_, dtype, shape), names in alike.items()
        for name in (names if len(names) <= _LISTED else [f"{names[0]} to {names[-1]}"])
    ]


def generation(language: Language) -> None:
    takes = "a chat" if language.chat_template else "a text"
    takes = "speech" if language.HasField("speech") else takes
    names = "context", "temperature", "top_k", "top_p", "repetition_penalty"
    rows = [(name, f"{getattr(language, name):.8g}") for name in names]
    table("Generating", [("takes", takes if language.tokenizer else "only tokens"), *rows])


def json(data: object) -> None:
    print(dumps(data, indent=2, allow_nan=False))


def error(problem: Exception) -> None:
    say(str(problem), "bold red", "error: ", stderr=True)


def note(text: str) -> None:
    say(text, "cyan", "note: ", stderr=True)


def warn(text: str) -> None:
    say(text, "yellow", "warning: ", stderr=True)


@contextmanager
def progress(at_first: str = "reading the model") -> Iterator[Progress]:
    """Show a line for each stage that ends, and on a terminal, a spinner for the one under way."""
    console = Console(stderr=True)
    spinner = console.status(at_first)

    shown: dict[str, float] = {}

    def tell(name: str, timing: StageTime | None) -> None:
        """Show a stage's start or end.

        A stage can run several times. Only a repeat that took a while gets another line.
        """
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


def written(arrays: Tensors, output: str) -> None:
    table(f"Wrote {output}", ((n, a.dtype, format_shape(a.shape)) for n, a in arrays.items()))


def timings(result: Data) -> None:
    rows = [(name, figures.duration(seconds)) for name, seconds in result["seconds"].items()]
    table(f"One run on {result['threads']} thread(s) of {result['device']}", rows)
    if "speedup" in result:
        times = f"{result['speedup']:.2f} times"
        other = "the baseline" if "baseline" in result["seconds"] else "ONNX Runtime"
        say(f"tensormill is {times} as fast as {other}, by the median of the rounds' ratios")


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
        say(f"No unsupported node among {reply['nodes']}", "green")


def manifest(data: Data) -> None:
    say(f"{data['target']}, {data['precision']}, bundle format {data['format_version']}", "bold")
    for signature in data["signatures"]:
        table("Inputs", tensor_rows(signature["inputs"]))
        table("Outputs", tensor_rows(signature["outputs"]))
        arena = figures.size(signature["arena_bytes"])
        say(f"{len(signature['layers'])} layers, in an arena of {arena}")
    table("Built with", data["toolchain"].items())
    say(f"Stages for --stage: {', '.join(listing['stage'] for listing in data['listings'])}")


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
    say("A family's name alone is its best target with hardware here, or else its first.")
    for name in dict.fromkeys(t["toolchain"] for t in described if not t["installed"]):
        say(f"To compile for {name}: tensormill toolchain install {name}")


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
        say(data["error"], "red" if data["state"] == "FAILED" else "")

"""This module writes the report as one file, which fetches nothing."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from tensormill.common.files import PathLike, output_file
from tensormill.common.messages import from_dict
from tensormill.common.versions import product_version
from tensormill.report import accuracy, rendering, timeline
from tensormill.report.speed import Speed
from tensormill.v1.report_pb2 import Report


def write_report(path: PathLike, title: str, report: Mapping[str, Any], error: str = "") -> None:
    """Write the report's page. The report is empty for a build that failed before it had one."""
    page = render(title, from_dict(Report, report, "the report", strict=False), error)
    with output_file(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def render(title: str, report: Report, error: str) -> str:
    style, script = (
        (files("tensormill.report") / "static" / name).read_text("utf-8")
        for name in ("report.css", "report.js")
    )
    return _template().render(
        title=title or "Build report",
        report=report,
        error=error,
        verdict=accuracy.verdict_on(report, bool(error)),
        errors=accuracy.Errors(report),
        speed=Speed(report),
        lanes=timeline.one_after_another(report.stages),
        csv=f"data:text/csv;base64,{base64.b64encode(accuracy.layers_csv(report)).decode()}",
        version=product_version(),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}",
    )


@cache
def _template() -> jinja2.Template:
    return rendering.environment().get_template("standalone.html")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

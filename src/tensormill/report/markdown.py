"""This module sums a build up in Markdown, for a pull request."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensormill.common.files import PathLike, output_file
from tensormill.errors import printable
from tensormill.report import figures


def _text(words: str) -> str:
    """Escape text, so that a name from a model is no link, mention, tag or table cell."""
    # An underscore between letters is plain, and so is a colon that starts no emoji or address.
    marks = r"[!-$&(*/<>@\[-^`|~]|(?<![^\W_])_|_(?![^\W_])|:(?=\S*:|/)"
    return re.sub(marks, lambda x: f"&#{ord(x[0])};", printable(words))


def _table(*rows: tuple[str, ...]) -> Iterator[str]:
    if len(rows) > 1:
        heading, *body = ([*map(_text, row)] for row in rows)
        yield from (f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))
        yield ""


def write_summary(path: PathLike, title: str, report: Mapping[str, Any], error: str = "") -> None:
    """Write the summary of a build. The report is empty if it failed before there was one."""
    lines = [f"### {_text(title or 'The model')}: {'failed' if error else 'passed'}", ""]
    if error:
        cause = error.partition("\nTraceback")[0].splitlines()
        lines += [*(f"> {_text(line.strip())}  " for line in cause), ""]
    if report.get("bundle_bytes"):
        columns = 2 + ("baseline" in report)
        rows = [("", "This build", "Baseline"), *figures.beside_the_baseline(report)]
        lines += _table(*(row[:columns] for row in rows))
        lines += _table(("Gate", "Limit", "Found", "Result"), *figures.gate_rows(report))
        lines.append(_text(figures.checked(report)))
    with output_file(path) as file:
        file.write(("\n".join(lines).rstrip() + "\n").encode())

"""This module reads and writes each layer's precision, as a CSV that a user can edit."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensormill.common.files import PathLike, output_file
from tensormill.common.text_files import read_text, rows_of, split_header
from tensormill.errors import InputError

FORMAT_VERSION = 1
# The `why` of a layer that the search has kept in f32.
BY_THE_SEARCH = "the search found it too sensitive"
_TITLE = "# tensormill precision table, format"
_COLUMNS = ("precision", "op", "cosine", "sensitivity", "why")
# A spreadsheet would run a name that starts so, or turn it into a number or a date.
_NEEDS_A_GUARD = re.compile(r"""^[-=+@'"#\s\d.]|\s'*$""")


def write_table(path: PathLike, report: Mapping[str, Any]) -> None:
    with output_file(path) as file:
        file.write(table_of(x for x in report["layers"] if x.get("adjustable")))


def table_of(layers: Iterable[Mapping[str, Any]]) -> bytes:
    title = f"{_TITLE} {FORMAT_VERSION}".replace(",", ":")
    return layers_as_csv({x["name"]: x for x in layers}.values(), _COLUMNS, title)


def layers_as_csv(
    layers: Iterable[Mapping[str, Any]], columns: Sequence[str], title: str = ""
) -> bytes:
    """Write the layers as a CSV in which a spreadsheet takes no name for a formula."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows([*[[title]] * bool(title), ["layer", *columns]])
    # Where the separator is a semicolon or a tab, a name with one must still be one cell.
    quoting = csv.writer(text, quoting=csv.QUOTE_ALL)
    for layer in layers:
        cells = [layer.get(column, "") for column in ("name", *columns)]
        row = [f"{x:.6g}" if isinstance(x, float) else _guarded(x) for x in cells]
        row[1:] = (re.sub(r"[;\t\r\n]", " ", cell) for cell in row[1:])
        (quoting if re.search(r"[;\t]", row[0]) else writer).writerow(row)
    return text.getvalue().encode("utf-8-sig")


def _guarded(text: str) -> str:
    return f"'{text}'" if _NEEDS_A_GUARD.search(text) else text


def _unguarded(cell: str) -> str:
    """Remove the quote marks that guard a cell.

    A spreadsheet may have taken the first for its own.
    """
    inner = cell[:-1].removeprefix("'")
    return inner if cell.endswith("'") and _NEEDS_A_GUARD.search(inner) else cell


def read_table(path: PathLike) -> dict[str, str]:
    """Read precisions by layer. A row with none is left to the search."""
    label = f"the table {str(path)!r}"
    rows = rows_of(read_text(path, "table"), label, ["layer"])
    for _, cells in rows:
        found = re.match(r"# tensormill precision table\W+format (\d{1,9})", cells[0])
        if found and int(found[1]) > FORMAT_VERSION:
            raise InputError(f"{label} has format {found[1]}", "upgrade tensormill")
    rows = [(line, cells) for line, cells in rows if not cells[0].startswith("#")]
    header, rows = split_header(rows, ["layer"])
    if "layer" not in header or "precision" not in header:
        raise InputError(
            f"{label} has no columns 'layer' and 'precision'",
            "start from one that --save-table wrote",
        )
    table: dict[str, str] = {}
    for line, cells in rows:
        row = dict(zip(header, cells))
        if "precision" not in row:
            raise InputError(
                f"line {line} of {label} is cut short", "give it a layer and a precision"
            )
        name, precision = _unguarded(row.get("layer", "")), row["precision"].lower()
        if precision not in ("", "auto") and table.setdefault(name, precision) != precision:
            raise InputError(
                f"line {line} of {label} gives {name!r} a second precision", "keep one"
            )
    return table

"""Text and tables, as editors and spreadsheets save them."""

import codecs
import csv
import io
import tomllib
import unicodedata
from collections.abc import Container
from typing import Any

from tensormill.errors import InputError
from tensormill.files import PathLike, open_file, refuse_lfs_pointer

Rows = list[tuple[int, list[str]]]
MAX_TEXT_BYTES = 256 << 20
# UTF-32's marks start as UTF-16's do, so they come first.
_MARKS = [
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
]
_DELIMITERS, _SNIFFED_LINES = ",;\t", 20


def decode(data: bytes, label: str) -> str:
    """With every line ending as "\\n"."""
    refuse_lfs_pointer(data[:64], label)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{label} is over {MAX_TEXT_BYTES >> 20} MiB", "give a part of it")
    encodings = [name for marks, name in _MARKS if data.startswith(marks)]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding).lstrip("\ufeff").rstrip("\0\x1a")
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{label} is not text", "save it as UTF-8 text, or from a spreadsheet as CSV")


def read_text(path: PathLike, what: str) -> str:
    with open_file(path, what) as file:
        return decode(file.read(MAX_TEXT_BYTES + 1), f"{what} {str(path)!r}")


def read_toml(path: PathLike, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, what).replace("\N{NO-BREAK SPACE}", " "))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "write lines of key = value, with text in straight quotes and / in paths"
        if "twice" in str(error):
            advice = "give a table once, or for a list of them, write [[name]]"
        raise InputError(f"the {what} {str(path)!r} is not TOML: {error}", advice) from None


def comparable(name: str) -> str:
    """macOS spells accents in file names in another way than editors do."""
    return unicodedata.normalize("NFC", name.strip())


def rows_of(text: str, label: str, column: str = "") -> Rows:
    """The line number and the cells of each row that has any.

    The delimiter is found out, and first of all from a header that has this column.
    """
    lines = text.split("\n")
    if lines[0].strip('"').lower().startswith("sep="):  # as Excel may write
        lines[0] = ""
    head = [line[:4096] for line in lines[:_SNIFFED_LINES] if line.strip(_DELIMITERS + " ")]

    def support(delimiter: str) -> tuple[bool, int, bool]:
        """How many lines agree on a number of cells. A comma is the likeliest to be mere text."""
        split = [next(csv.reader([line], delimiter=delimiter)) for line in head]
        widths = [len(cells) for cells in split if len(cells) > 1]
        named = any(
            cell.strip().lower() == column for cells in split[:3] if column for cell in cells
        )
        return named, max(map(widths.count, widths), default=0), delimiter != ","

    delimiter, first = max(_DELIMITERS, key=support), "".join(head[:1])
    if not support(delimiter)[1]:
        delimiter = ","
    # In tab-separated sentences a quotation mark is just that, unless the first row has them too.
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and '"' not in first else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO("\n".join(lines)),
        delimiter=delimiter,
        quoting=quoting,
        skipinitialspace=True,
        strict=False,
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(
            f"line {reader.line_num} of {label}: {error}", "check its quotes"
        ) from None
    rows = [(line, cells) for line, cells in rows if any(cells)]
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(line, cells[margin:]) for line, cells in rows]


def split_header(rows: Rows, names: Container[str]) -> tuple[list[str], Rows]:
    """The first row that has one of these names, in lower case, and the rows below it.

    Titles above it are dropped. With no such row, the header is empty.
    """
    for index, (_, cells) in enumerate(rows[:_SNIFFED_LINES]):
        if any(cell.lower() in names for cell in cells):
            return [cell.lower() for cell in cells], rows[index + 1 :]
    return [], rows

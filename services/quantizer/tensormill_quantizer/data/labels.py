"""This module finds the class of each file: from a table, or from the folder that it is in."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from tensormill.common.text_files import comparable, rows_of, split_header
from tensormill.errors import InputError
from tensormill.store.examples import UNLABELLED
from tensormill_quantizer.data.archives import Member

_FILE_COLUMNS = ("file", "filename", "file_name", "path", "filepath", "image", "name", "id")
_NOT_CLASSES = {"", "train", "val", "valid", "validation", "test", "dev"}
CLASS_COLUMNS = ("label", "class", "target", "category", "class_id", "labels")


def number_of(text: str) -> int | None:
    """Parse a class number. A spreadsheet may write 10 as 10.0 or 1E+01. -1 is no label."""
    if not re.fullmatch(r"-1|\+?\d{1,9}([.,]\d*)?([eE]\+?0?\d)?", text):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


def numbered(names: Iterable[str], classes: int | None) -> dict[str, int] | None:
    """Number the classes.

    Names count in sorted order, which says nothing unless every class is among them.
    """
    numbers = {name: number_of(name) for name in sorted(set(names))}
    if None not in numbers.values():
        return {name: number or 0 for name, number in numbers.items()}
    return {name: i for i, name in enumerate(numbers)} if len(numbers) == classes else None


def numbered_or_refused(cells: dict[int, str], classes: int | None, label: str) -> dict[str, int]:
    """Number the classes in `cells`, which are by line, or refuse the first bad line."""
    numbers = numbered(cells.values(), classes)
    for line, cell in cells.items():
        if (number_of(cell) is None) if numbers is None else numbers[cell] >= (classes or 1 << 62):
            raise InputError(
                f"line {line} of {label} has the class {cell[:80]!r}",
                f"give numbers from 0{f' to {classes - 1}' if classes else ''}, or a name for every"
                " one of the model's classes",
            )
    return numbers or {}


class Labels:
    """This gives each file its class. `classes` is how many the model has, if that is known."""

    def __init__(self, files: Sequence[Member], table: Member | None, classes: int | None) -> None:
        self.notes: list[str] = []
        self._numbers = (
            self._from_table(files, table, classes) if table else self._from_folders(files, classes)
        )

    def of(self, member: Member) -> int:
        return self._numbers.get(member.path, UNLABELLED)

    def _from_folders(
        self, files: Sequence[Member], classes: int | None
    ) -> dict[PurePosixPath, int]:
        folders = {member.path: member.path.parent.name for member in files}
        names = set(folders.values())
        if len(names) < 2 or {name.lower() for name in names} & _NOT_CLASSES:
            return {}
        numbers = numbered(folders.values(), classes)
        if numbers is None or max(numbers.values()) >= (classes or 1 << 62):
            self.notes.append("its folders are not the model's classes, so it has no labels")
            return {}
        if number_of(first := min(numbers)) is None:
            self.notes.append(f"its folders are the classes in sorted order, so {first!r} is 0")
        return {path: numbers[name] for path, name in folders.items()}

    def _from_table(
        self, files: Sequence[Member], table: Member, classes: int | None
    ) -> dict[PurePosixPath, int]:
        columns = (*CLASS_COLUMNS, *_FILE_COLUMNS[:4])
        rows = rows_of(table.text(), table.label, columns)
        header, rows = split_header([x for x in rows if not x[1][0].startswith("# ")], columns)
        name_at = next((header.index(name) for name in _FILE_COLUMNS if name in header), None)
        class_at = next((header.index(name) for name in CLASS_COLUMNS if name in header), None)
        name_at = int(class_at == 0) if name_at is None else name_at
        class_at = int(name_at == 0) if class_at is None else class_at

        index = _by_ending(files)
        lines: dict[PurePosixPath, int] = {}
        cells: dict[int, str] = {}
        for line, row in rows:
            if len(row) <= max(name_at, class_at) or not row[class_at]:
                raise InputError(
                    f"line {line} of {table.label} lacks a file or a class", "give both"
                )
            if path := _find(index, row[name_at], f"line {line} of {table.label}"):
                cells[line] = row[class_at]
                if cells[lines.setdefault(path, line)] != cells[line]:
                    raise InputError(
                        f"line {line} of {table.label} gives {str(path)!r} a second class",
                        "keep one",
                    )
        if not lines:
            raise InputError(
                f"{table.label} names none of the files, such as {str(files[0].path)!r}",
                "give it the columns file and label",
            )
        if unlabelled := len(files) - len(lines):
            self.notes.append(f"{unlabelled} of its {len(files)} files have no label")
        numbers = numbered_or_refused(cells, classes, table.label)
        return {path: numbers[cells[line]] for path, line in lines.items()}


def _folded(name: str) -> tuple[str, ...]:
    return PurePosixPath(comparable(name).replace("\\", "/").casefold()).parts


def _by_ending(files: Sequence[Member]) -> dict[tuple[str, ...], list[PurePosixPath]]:
    index: dict[tuple[str, ...], list[PurePosixPath]] = {}
    for member in files:
        parts = _folded(str(member.path))
        for ending in {*(parts[i:] for i in range(len(parts))), _folded(member.path.stem)}:
            index.setdefault(ending, []).append(member.path)
    return index


def _find(
    index: dict[tuple[str, ...], list[PurePosixPath]], name: str, where: str
) -> PurePosixPath | None:
    """Find the file that a table names.

    The table and the archive may start their paths from different folders.
    """
    parts = _folded(name)
    for start in range(len(parts)):
        # With folders left out, only a file that has no more of its own can be meant.
        found = [
            p
            for p in index.get(parts[start:], [])
            if not start or len(p.parts) == len(parts) - start
        ]
        exact = [path for path in found if str(path) == comparable(name)]
        if len(exact or found) > 1:
            raise InputError(f"{where} could mean {len(found)} files", "give its folder too")
        if found:
            return (exact or found)[0]
    return None

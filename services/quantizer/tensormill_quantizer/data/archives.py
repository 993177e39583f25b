"""This module reads the files in a zip or a tar.

Nothing is unpacked by name, so no name can reach the disk.
"""

import bz2
import gzip
import lzma
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tensormill.common import limits
from tensormill.common.files import ZIP_ERRORS, ZIP_STARTS, refuse_lfs_pointer
from tensormill.common.text_files import MAX_TEXT_BYTES, comparable, decode
from tensormill.errors import InputError
from tensormill.inputs.datasets import is_stray, require_few

_DAMAGE = (*ZIP_ERRORS, tarfile.TarError)
_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# For a file that was uploaded alone, with no name to tell its kind.
_SUFFIXES = {b"\x93NUMPY": ".npy", b"\xff\xd8\xff": ".jpg", b"\x89PNG": ".png"}


@dataclass(frozen=True)
class Member:
    path: PurePosixPath
    # For errors.
    label: str
    _open: Callable[[], Any]

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file. Whatever goes wrong while it is read is the file's fault."""
        try:
            with self._open() as file:
                refuse_lfs_pointer(file.read(64), self.label)
                file.seek(0)
                yield file
        except _DAMAGE as error:
            raise damaged(self.label, error) from None

    def text(self) -> str:
        with self.open() as file:
            return decode(file.read(MAX_TEXT_BYTES + 1), self.label)


def damaged(label: str, cause: object) -> InputError:
    return InputError(f"{label} cannot be read: {cause}", "remove it, or save it again")


def members_of_zip(archive: zipfile.ZipFile, label: str) -> list[Member]:
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    _require_capacity(label, len(entries), sum(entry.file_size for entry in entries))
    return _members([(_name(entry), partial(archive.open, entry)) for entry in entries], label)


@contextmanager
def opened(path: Path, name: str, label: str) -> Iterator[list[Member]]:
    """Open an archive or a single file, and give its members in the order of their names."""
    with path.open("rb") as file:
        head = file.read(512)
    refuse_lfs_pointer(head, label)
    with ExitStack() as stack:
        try:
            if head.startswith(ZIP_STARTS) or name.lower().endswith((".zip", ".npz")):
                found = members_of_zip(stack.enter_context(zipfile.ZipFile(path)), label)
            elif head[257:262] == b"ustar" or head.startswith(tuple(_COMPRESSED)):
                found = _members_of_tar(_plain(path, head, label, stack), label, stack)
            else:
                suffix = next((s for mark, s in _SUFFIXES.items() if head.startswith(mark)), ".txt")
                alone = PurePosixPath(name if PurePosixPath(name).suffix else f"data{suffix}")
                found = [Member(alone, label, partial(path.open, "rb"))] if head else []
        except _DAMAGE as error:
            raise damaged(label, error) from None
        yield found


def _name(entry: zipfile.ZipInfo) -> str:
    """Decode an entry's name. macOS writes UTF-8 names without the flag that says so."""
    try:
        return (
            entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return entry.filename


def _plain(path: Path, head: bytes, label: str, stack: ExitStack) -> IO[bytes]:
    """Return the tar uncompressed, since a compressed one can only be read in its own order."""
    expand = next((how for mark, how in _COMPRESSED.items() if head.startswith(mark)), None)
    if expand is None:
        return stack.enter_context(path.open("rb"))
    plain = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with expand(path) as file:
        while chunk := file.read(1 << 20):
            plain.write(chunk)
            _require_capacity(label, 0, plain.tell())
    plain.seek(0)
    return plain


def _members_of_tar(file: IO[bytes], label: str, stack: ExitStack) -> list[Member]:
    archive = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))  # noqa: SIM115
    entries = [entry for entry in archive if entry.isfile() or entry.islnk()]
    _require_capacity(label, len(entries), sum(entry.size for entry in entries))
    names = (entry.name.encode(errors="backslashreplace").decode() for entry in entries)
    return _members([(n, partial(archive.extractfile, e)) for n, e in zip(names, entries)], label)


def _require_capacity(label: str, files: int, size: int) -> None:
    require_few(label, files // 2)  # macOS adds a hidden file beside each
    if size > limits.MAX_DATA_BYTES:
        raise InputError(
            f"{label} unpacks to over {limits.MAX_DATA_BYTES >> 30} GiB", "give a part"
        )


def _members(entries: list[tuple[str, Callable[[], Any]]], label: str) -> list[Member]:
    named = [(PurePosixPath(comparable(name).replace("\\", "/")), how) for name, how in entries]
    kept = sorted((item for item in named if not is_stray(item[0])), key=lambda item: item[0].parts)
    return [Member(path, f"{str(path)!r} in {label}", how) for path, how in kept]

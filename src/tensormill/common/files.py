"""This module reads and writes users' files, with clear errors and no partial output."""

import ctypes
import lzma
import os
import secrets
import stat
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensormill.common import limits
from tensormill.errors import InputError
from tensormill.tensors import Array, Tensors

PathLike = str | os.PathLike[str]
ZIP_STARTS = b"PK\3\4", b"PK\5\6"
# What a damaged archive can raise while it is read.
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    tokenize.TokenError,  # from the header of an .npy
    SyntaxError,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def _require_path(path: object, what: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"the {what} is a {type(path).__name__}", "give the path of a file")


def open_file(path: PathLike, what: str) -> BinaryIO:
    _require_path(path, what)
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise InputError(f"{what} {str(path)!r} is not a file", "give the path of the file")
        return Path(path).open("rb")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {what} {str(path)!r}: {cause}", "check the path") from None


def refuse_lfs_pointer(head: bytes, label: str) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{label} is a Git LFS pointer, not the file that it points to",
            "fetch the file with `git lfs pull`",
        )


def make_private(path: Path) -> None:
    """Take away what a file or a folder allows to anyone but its owner."""
    if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
        path.chmod(mode & ~0o077)


def private_folder(folder: Path, may_be_shared: bool = False) -> Path:
    """Make the folder if it is missing, and keep other users out of it.

    With `may_be_shared`, a folder such as /tmp or another user's volume stays as it is, and it is
    for the caller to make what it puts there private.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    found = folder.stat()
    if not (may_be_shared and (found.st_mode & stat.S_ISVTX or found.st_uid != os.geteuid())):
        make_private(folder)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # a file that was private stays so
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Refuse an output path before any work is spent on it."""
    _require_path(path, "output")
    target = Path(path)
    if str(path).endswith("/") or os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise InputError(f"output {str(path)!r} is a folder", "give a file name")
    if not os.path.isdir(target.parent):  # noqa: PTH112
        raise InputError(
            f"cannot write {str(path)!r}: there is no folder {str(target.parent)!r}",
            "create the folder first",
        )
    if not os.access(target, os.F_OK) and not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {str(path)!r}: its folder is read-only", "choose another")


@contextmanager
def output_file(path: PathLike) -> Iterator[BinaryIO]:
    check_writable(path)
    try:
        target = Path(path)
        # A device or a pipe, such as /dev/null, must be written to and not replaced.
        special = target.exists() and not target.is_file()
        with target.open("wb") if special else replacing(target.resolve()) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"cannot write {str(path)!r}: {error.strerror}",
            "check the folder's permissions and free space",
        ) from None


def read_npz(path: PathLike, label: str = "") -> Tensors:
    """Read the arrays of an .npz. `label` names the file in errors, in place of its path."""
    label = label or repr(str(path))
    with open_file(path, "inputs file") as file:
        head = file.read(64)
        refuse_lfs_pointer(head, label)
        try:
            if head.startswith(b"\x93NUMPY"):
                raise ValueError("it is an .npy file, whose array has no name")
            with zipfile.ZipFile(file) as archive:
                return {
                    member.filename.removesuffix(".npy"): _read_array(archive, member)
                    for member in archive.infolist()
                    if member.filename.endswith(".npy")
                    and not member.filename.startswith("__MACOSX/")
                }
        except (*ZIP_ERRORS, MemoryError) as error:
            raise InputError(
                f"{label} is not an .npz file of numeric arrays: {error}",
                "save the inputs by name: numpy.savez(path, input_name=array)",
            ) from None


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if member.file_size > limits.MAX_TENSOR_BYTES + 4096:
        raise ValueError(f"{member.filename!r} is over {limits.MAX_TENSOR_BYTES >> 30} GiB")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def write_npz(path: PathLike, arrays: Mapping[str, Array]) -> None:
    with output_file(path) as file:
        pack_npz(file, arrays)


def pack_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it cannot save an output called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def memory_file(name: str) -> int:
    """Return the descriptor of a new file that is in no folder.

    `os.memfd_create` is missing from a Python that is built for old systems, as conda's is.
    """
    libc, close_on_exec = ctypes.CDLL(None, use_errno=True), 1
    if (descriptor := libc.memfd_create(name.encode(), close_on_exec)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)

"""This module brings a user's calibration and validation data into a blob store."""

import io
import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import length_hint
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tensormill.common import limits
from tensormill.common.files import ZIP_STARTS, PathLike, open_file, pack_npz
from tensormill.errors import InputError
from tensormill.store.blobs import Sink
from tensormill.tensors import numeric_arrays

Dataset = PathLike | Iterable[Mapping[str, Any]] | Mapping[str, Any]
_STRAYS = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__")


def is_stray(path: PurePosixPath) -> bool:
    """Return whether a file is of the kind that file managers leave in folders and archives."""
    parts = [part for part in path.parts if part != ".."]
    return any(part.startswith(".") or part.lower() in _STRAYS for part in parts)


def store_dataset(role: str, data: Dataset, blobs: Sink) -> str:
    """Store a dataset, and return its digest.

    Whatever is not an archive yet becomes a zip with no timestamps.
    """
    if isinstance(data, Mapping):
        return blobs.write(lambda file: pack_npz(file, numeric_arrays(data))).sha256
    if not isinstance(data, str | os.PathLike):
        return blobs.write(partial(_pack_samples, role, data)).sha256
    if os.path.isdir(data):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return blobs.write(partial(_pack_files, role, list(_files_in(Path(data))))).sha256
    with open_file(data, f"{role} data") as file:
        is_zip = file.read(4) in ZIP_STARTS
        if is_zip or Path(data).suffix.lower() in (".zip", ".npz") or _is_tar(data):
            return blobs.put(file).sha256
    return blobs.write(partial(_pack_files, role, [(Path(data).name, Path(data))])).sha256


def _is_tar(path: PathLike) -> bool:
    try:
        return tarfile.is_tarfile(path)
    except (EOFError, OSError):
        return True  # the calibrate stage says what is wrong with it


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    def refuse(error: OSError) -> None:
        raise InputError(
            f"cannot read {error.filename!r}: {error.strerror}", "check its permissions"
        )

    seen, count = set(), 0
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_stray(PurePosixPath(name)))
        for name in sorted(name for name in files if not is_stray(PurePosixPath(name))):
            require_few(repr(str(folder)), count := count + 1)
            yield Path(parent, name).relative_to(folder).as_posix(), Path(parent, name)


def require_few(label: str, samples: int) -> None:
    if samples > limits.MAX_SAMPLES:
        raise InputError(
            f"{label} has over {limits.MAX_SAMPLES} files or samples",
            "give a part of it: a few hundred samples calibrate a model",
        )


def _pack_files(role: str, files: list[tuple[str, Path]], out: BinaryIO) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        for name, path in files:
            entry = zipfile.ZipInfo(name.encode(errors="backslashreplace").decode())
            with (
                open_file(path, f"{role} file") as file,
                archive.open(entry, "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(file, member, 1 << 20)


def _pack_samples(role: str, samples: Iterable[Mapping[str, Any]], out: BinaryIO) -> None:
    if not isinstance(samples, Iterable) or hasattr(samples, "shape"):
        raise InputError(
            f"{role} is a {type(samples).__name__}", "give a path, or a list of {input name: array}"
        )
    require_few(f"the {role} data", length_hint(samples))
    with zipfile.ZipFile(out, "w") as archive:
        for index, sample in enumerate(samples):
            require_few(f"the {role} data", index + 1)
            if not isinstance(sample, Mapping):
                raise InputError(
                    f"{role} sample {index} is a {type(sample).__name__}",
                    "give each sample as {input name: array}",
                )
            pack_npz(packed := io.BytesIO(), numeric_arrays(sample))
            archive.writestr(zipfile.ZipInfo(f"sample {index:06}.npz"), packed.getbuffer())

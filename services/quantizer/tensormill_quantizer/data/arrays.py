"""This module reads samples from .npy and .npz files.

A file holds one, or many on a leading axis.
"""

import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO

import numpy as np

from tensormill.checks.scoring import batch_size
from tensormill.common import limits
from tensormill.errors import InputError
from tensormill.inputs.datasets import require_few
from tensormill.store.examples import UNLABELLED
from tensormill.tensors import (
    I64,
    Array,
    Ints,
    TensorInfo,
    as_array,
    format_ranges,
    format_shape,
    is_float,
    quoted,
)
from tensormill_quantizer.data.archives import Member, damaged, members_of_zip
from tensormill_quantizer.data.labels import Labels
from tensormill_quantizer.data.rows import Rows, sized

SUFFIXES = (".npy", ".npz")
_LABEL_KEYS = ("labels", "label")


@dataclass(frozen=True)
class _File:
    """This holds the arrays of one or more samples, by input, while they can be read."""

    members: dict[str, Member]
    classes: Member | None
    # The class of its folder, or of its row in a table.
    number: int


def read_arrays(
    members: Sequence[Member],
    inputs: Sequence[TensorInfo],
    others: Sequence[Sequence[TensorInfo]],
    labels: Labels,
    label: str,
    name: str,
) -> Iterator[Rows]:
    """Yield the samples that fit `inputs`. The headers are read first, to refuse a fault early."""
    require_few(label, len(members))
    files, total = partial(_files, members, inputs, labels, label, name), 0
    for file in files():
        with _opened(file) as streams:
            require_few(label, total := total + _cut(streams, inputs, others)[0])
    for file in files():
        with _opened(file) as streams:
            own = [sized(info, streams[info.name].shape) for info in inputs]
            yield from _stacked(streams, file, own, *_cut(streams, inputs, others))


def _files(
    members: Sequence[Member],
    inputs: Sequence[TensorInfo],
    labels: Labels,
    label: str,
    name: str,
) -> Iterator[_File]:
    """Yield the files of samples.

    An archive counts as an .npz too if its files are named for the inputs, or if it has no name.
    """
    plain = [member for member in members if member.suffix == ".npy"]
    keys, is_npz = {_key(member) for member in plain}, not name or name.lower().endswith(".npz")
    could_be_samples = len(inputs) == 1 and not is_npz
    if plain and (not could_be_samples or keys & {*_LABEL_KEYS, inputs[0].name}):
        whole = _of_npz(plain, inputs, label, UNLABELLED)
        others = (x for x in members if x not in (*whole.members.values(), whole.classes))
        if left := next((x for x in others if could_be_samples or x.suffix == ".npz"), None):
            raise InputError(
                f"{label} has an array for each input, and also {str(left.path)!r}",
                "keep either those arrays or the files of samples, or rename the arrays",
            )
        yield whole
        return
    for member in members:
        if member.suffix == ".npy":
            yield _File({inputs[0].name: member}, None, labels.of(member))
        else:
            with member.open() as file, zipfile.ZipFile(file) as archive:
                inner = members_of_zip(archive, member.label)
                yield _of_npz(inner, inputs, member.label, labels.of(member))


def _key(member: Member) -> str:
    return str(member.path)[: -len(".npy")]


def _of_npz(
    members: Sequence[Member], inputs: Sequence[TensorInfo], label: str, number: int
) -> _File:
    by_key = {_key(member): member for member in members}
    names = {str(PurePosixPath(info.name)): info.name for info in inputs}
    classes = next((by_key.pop(key) for key in _LABEL_KEYS if key in by_key.keys() - names), None)
    if len(inputs) == len(by_key) == 1:  # such as numpy.savez's "arr_0"
        by_key = dict(zip(names, by_key.values()))
    if missing := [name for key, name in names.items() if key not in by_key]:
        raise InputError(
            f"{label} has no array {quoted(missing)}, only {quoted(list(by_key)[:10])}",
            f"save one for each input: {quoted(names.values())}",
        )
    return _File({name: by_key[key] for key, name in names.items()}, classes, number)


@contextmanager
def _opened(file: _File) -> Iterator[dict[str, "_Stream"]]:
    with ExitStack() as stack:
        yield {name: _Stream(x, stack.enter_context(x.open())) for name, x in file.members.items()}


def _cut(
    streams: dict[str, "_Stream"],
    inputs: Sequence[TensorInfo],
    others: Sequence[Sequence[TensorInfo]] = (),
) -> tuple[int, bool]:
    """Return the way of `_cuts` that suits every input. A file for other shapes has no parts."""
    inputs = [sized(info, streams[info.name].shape) for info in inputs]
    try:
        batch = batch_size(info.shape for info in inputs)
        if batch == 1:  # else rows are joined into batches, which takes one from each input
            inputs = [x for x in inputs if not _is_shared(streams[x.name], x, batch)] or inputs
        ways = [_cuts(streams[info.name], info, batch) for info in inputs]
        for way in ways[0]:
            if all(way in input_ways for input_ways in ways):
                return way
        counts = ", ".join(f"{way[0][0]} in {info.name!r}" for way, info in zip(ways, inputs))
        raise InputError(
            f"{streams[inputs[0].name].label} and its partners have different numbers of samples:"
            f" {counts}",
            "give every input the same number",
        )
    except InputError:
        for other in others:
            with suppress(InputError):
                return 0, _cut(streams, other)[1]
        raise


def _is_shared(stream: "_Stream", info: TensorInfo, batch: int) -> bool:
    """Tell whether an array is one value for all samples, of an input that has no batch axis."""
    return stream.shape == info.shape and info.shape[:1] != (batch,)


def _stacked(
    streams: dict[str, "_Stream"],
    file: _File,
    inputs: Sequence[TensorInfo],
    count: int,
    whole: bool,
) -> Iterator[Rows]:
    if not count:
        return
    batch = batch_size(info.shape for info in inputs)
    per_sample = batch if whole else 1
    shared = {
        x.name: streams[x.name].take(x.shape)
        for x in inputs
        if _is_shared(streams[x.name], x, batch)
    }
    numbers = np.full(count * per_sample, file.number, I64)
    numbers = _classes(file.classes, count, per_sample) if file.classes else numbers
    for index in range(count):
        where = f"sample {index} of " * (count > 1)
        arrays = {
            info.name: _fitted(
                shared[info.name]
                if info.name in shared
                else streams[info.name].take(info.shape if whole else (1, *info.shape[1:])),
                info,
                where + streams[info.name].label,
            )
            for info in inputs
        }
        label = where + streams[inputs[0].name].label
        yield Rows(label, arrays, numbers.reshape(count, -1)[index])


def _cuts(stream: "_Stream", info: TensorInfo, batch: int) -> list[tuple[int, bool]]:
    """Return the ways to cut it: into how many parts, and whether each is a sample or a row."""
    shape, wanted, ways = stream.shape, info.shape, []
    if shape == wanted:
        ways.append((1, True))
    if shape and shape[1:] == wanted:
        ways.append((shape[0], True))
    if wanted[:1] == (batch,):
        if shape == wanted[1:]:
            ways.append((1, False))
        if shape and shape[1:] in (wanted[1:], (1, *wanted[1:])):
            ways.append((shape[0], False))
        elif len(shape) > 1 and shape[2:] == wanted[1:]:  # batches of another size
            ways.append((shape[0] * shape[1], False))
    if not ways:
        raise InputError(
            f"{stream.label} has shape {format_shape(shape)}, but input {info.name!r} takes"
            f" {format_ranges(axis.range for axis in info.axes)}",
            "stack the samples on a new first axis or on the batch axis, or compile with --shape",
        )
    if not ways[0][0]:
        raise InputError(f"{stream.label} holds no samples", "save it again, with some")
    return [(count, whole or batch == 1) for count, whole in ways]


def _fitted(array: Array, info: TensorInfo, label: str) -> Array:
    with np.errstate(all="ignore"):
        fitted = array.astype(info.dtype)
    if is_float(info.dtype) and not np.isfinite(fitted).all():
        raise InputError(f"{label} holds NaN or infinity", "remove that sample, or mend it")
    if not is_float(info.dtype) and not np.array_equal(fitted, array):
        raise InputError(
            f"{label} has values that input {info.name!r} cannot hold as {info.dtype}",
            "save it with the input's type",
        )
    return fitted


def _classes(member: Member, samples: int, per_sample: int) -> Array:
    """Read a class for each row, or for each whole sample, as when the first axis is time."""
    with member.open() as file:
        stream = _Stream(member, file)
        if (count := math.prod(stream.shape)) not in (samples, samples * per_sample):
            raise InputError(
                f"{member.label} has {count} labels for {samples * per_sample} samples",
                "give one class number for each",
            )
        return _fitted(stream.take((count,)), TensorInfo("labels", I64, (count,)), member.label)


class _Stream:
    """A stream reads an .npy file, a part at a time."""

    def __init__(self, member: Member, file: IO[bytes]) -> None:
        self.label, self._file = member.label, file
        npy = np.lib.format
        read = (
            npy.read_array_header_1_0
            if npy.read_magic(file) == (1, 0)
            else npy.read_array_header_2_0
        )
        self.shape, by_columns, self._dtype = read(file)
        if self._dtype.kind not in "biuf" and self._dtype.str != "|V2":
            raise InputError(f"{self.label} holds {self._dtype}", "save it as an array of numbers")
        if by_columns:  # no sample lies in one piece
            if math.prod(self.shape) * self._dtype.itemsize > limits.MAX_TENSOR_BYTES:
                raise damaged(self.label, "it is very large, and in Fortran order")
            self._file = io.BytesIO(self.take(self.shape[::-1]).T.astype(self._dtype).tobytes())

    def take(self, shape: Ints) -> Array:
        size = math.prod(shape) * self._dtype.itemsize
        if len(data := self._file.read(size)) < size:
            raise damaged(self.label, "it is cut short")
        return as_array(self.label, np.frombuffer(data, self._dtype).reshape(shape))

"""This module finds out what kind of data an archive holds, and reads it."""

import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

from tensormill.errors import InputError
from tensormill.inputs.datasets import require_few
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import UNLABELLED
from tensormill.tensors import TensorInfo, format_shapes, is_float
from tensormill.v1.stages_pb2 import Blob, Data
from tensormill_quantizer.data import archives, arrays, images, texts
from tensormill_quantizer.data.archives import Member
from tensormill_quantizer.data.labels import Labels
from tensormill_quantizer.data.rows import Rows, batches, one_row

_LABELS, _TOKENIZER = ("labels.csv", "labels.tsv"), "tokenizer.json"
_NOT_DATA = ("readme", "license", "licence", "vocab", "merges")


def label_of(data: Data) -> str:
    return f"the {data.role} data" + f" {data.name!r}" * bool(data.name)


def is_data(member: Member) -> bool:
    is_text = member.suffix not in (*images.SUFFIXES, *arrays.SUFFIXES)
    return not (is_text and member.path.stem.lower() in _NOT_DATA)


def read_samples(
    data: Data,
    inputs: Sequence[TensorInfo],
    classes: int | None,
    blobs: BlobStore,
    notes: list[str],
    others: Sequence[Sequence[TensorInfo]] = (),
    lengths: Container[str] = (),
) -> Iterator[Rows]:
    """Yield at least one sample with the shapes and types of the model's inputs.

    `others` are the inputs of the bundle's other signatures, whose arrays are passed over.
    `lengths` name the open axes that are known not to be a batch.
    """
    label = label_of(data)
    if not inputs:
        raise InputError("the model has no inputs", f"leave out {label}")
    count, inputs = 0, one_row(inputs, lengths)

    def note(text: str) -> None:
        if (line := f"{label}: {text}") not in notes:
            notes.append(line)

    with archives.opened(blobs.path(data.content.sha256), data.name, label) as members:
        for sample in batches(
            _rows(data, members, inputs, others, classes, blobs, label, notes), inputs, note
        ):
            wrong = (sample.classes < UNLABELLED) | (sample.classes >= (classes or math.inf))
            if wrong.any():
                raise InputError(
                    f"{sample.label} has the class {sample.classes[wrong][0]}",
                    f"number the model's {classes or ''} classes from 0",
                )
            count += 1
            yield sample
    if others and not count:
        raise InputError(
            f"{label} has no samples for {format_shapes((x.name, x.shape) for x in inputs)}",
            "give some for each set of shapes, as files in one folder or as a list of samples, or"
            " leave that set out",
        )
    if not count:
        raise InputError(
            f"{label} has no samples",
            "give an .npz, or a folder or archive of .npy, .npz, image or text files",
        )


def _rows(
    data: Data,
    members: list[Member],
    inputs: Sequence[TensorInfo],
    other_inputs: Sequence[Sequence[TensorInfo]],
    classes: int | None,
    blobs: BlobStore,
    label: str,
    notes: list[str],
) -> Iterator[Rows]:
    def beside(blob: Blob, what: str, *names: str) -> Member | None:
        if blob.sha256:
            return Member(
                PurePosixPath(names[0]), what, partial(blobs.path(blob.sha256).open, "rb")
            )
        return next((member for member in members if member.path.name.lower() in names), None)

    table = beside(data.labels, "the labels file", *_LABELS)
    tokenizer = beside(data.tokenizer, "the tokenizer file", _TOKENIZER)
    others = [m for m in members if m not in (table, tokenizer) and is_data(m)]
    found = {kind: [m for m in others if m.suffix in kind.SUFFIXES] for kind in (arrays, images)}
    kind, files = max(found.items(), key=lambda item: len(item[1]))
    if not files:
        kind, files = texts, [member for member in others if member.suffix in texts.SUFFIXES]
    if not files:
        return
    skipped = [member for member in others if member.suffix not in kind.SUFFIXES]
    tables = [member for member in skipped if member.suffix in (".csv", ".tsv")]
    labels = Labels(files, table, classes)
    if tables and not table:
        labels.notes.append(f"to use {str(tables[0].path)!r} for labels, give it as --labels")
    elif skipped:
        labels.notes.append(
            f"{len(skipped)} file(s) were skipped, such as {str(skipped[0].path)!r}"
        )
    how = data.preprocessing
    has_arithmetic = how.mean or how.std or how.HasField("scale")
    if kind is arrays and has_arithmetic and not how.fuse:
        labels.notes.append("arrays are taken as they are: --mean and --std are for images")
    if kind is images and not has_arithmetic and is_float(inputs[0].dtype):
        labels.notes.append(
            "pixels are scaled to 0..1 by their bit depth, unless they are floats; give --mean and"
            " --std, or --pixel-scale, if the model needs them"
        )
    notes.extend(f"{label}: {note}" for note in labels.notes)

    if kind is images:
        require_few(label, len(files))
        yield from images.read_images(files, inputs, labels, how)
    elif kind is arrays:
        yield from arrays.read_arrays(files, inputs, other_inputs, labels, label, data.name)
    elif tokenizer is None:
        raise InputError(f"{label} is text", "give the model's tokenizer.json with --tokenizer")
    else:
        yield from texts.read_texts(files, inputs, labels, tokenizer, classes, label)

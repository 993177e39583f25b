"""Finds out what kind of data an archive holds, and reads it."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

from tensormill import limits
from tensormill.datasets import too_many
from tensormill.errors import InputError
from tensormill.store.blobs import BlobStore
from tensormill.tensors import TensorInfo, is_float
from tensormill.v1.stages_pb2 import Blob, Data
from tensormill_quantizer.data import archives, arrays, images, texts
from tensormill_quantizer.data.archives import Member
from tensormill_quantizer.data.labels import Labels
from tensormill_quantizer.data.rows import Rows, batches

_LABELS, _TOKENIZER = ("labels.csv", "labels.tsv"), "tokenizer.json"
_NOT_DATA = ("readme", "license", "licence", "vocab", "merges")


def read_samples(
    data: Data,
    inputs: Sequence[TensorInfo],
    classes: int | None,
    blobs: BlobStore,
    notes: list[str],
) -> Iterator[Rows]:
    """Each has the shapes and types of the model's inputs. There is at least one."""
    label = f"the {data.role} data" + f" {data.name!r}" * bool(data.name)
    if not inputs:
        raise InputError("the model has no inputs", f"leave out {label}")
    count = 0
    with archives.opened(blobs.path(data.content.sha256), data.name, label) as members:
        for sample in batches(_rows(data, members, inputs, classes, blobs, label, notes), inputs):
            if (count := count + 1) > limits.MAX_SAMPLES:
                raise too_many(label)
            yield sample
    if not count:
        raise InputError(
            f"{label} has no samples",
            "give an .npz, or a folder or archive of .npy, .npz, image or text files",
        )


def _rows(
    data: Data,
    members: list[Member],
    inputs: Sequence[TensorInfo],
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
    others = [
        m for m in members if m not in (table, tokenizer) and m.path.stem.lower() not in _NOT_DATA
    ]
    kinds = (
        [images, arrays]
        if any(is_float(i.dtype) or i.dtype == "uint8" for i in inputs)
        else [arrays, texts]
    )
    for kind in (*kinds, images, texts):
        if files := [member for member in others if member.suffix in kind.SUFFIXES]:
            break
    else:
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
    if (
        kind is images
        and not (how.mean or how.std or how.HasField("scale"))
        and is_float(inputs[0].dtype)
    ):
        labels.notes.append(
            "pixels were scaled to 0..1; give --mean and --std if the model needs them"
        )
    notes.extend(f"{label}: {note}" for note in labels.notes)

    if kind is images:
        yield from images.read_images(files, inputs, labels, how)
    elif kind is arrays:
        yield from arrays.read_arrays(files, inputs, labels, label)
    elif tokenizer is None:
        raise InputError(f"{label} is text", "give the model's tokenizer.json with --tokenizer")
    else:
        yield from texts.read_texts(files, inputs, labels, tokenizer, classes)

"""This module reads samples from a text file's lines, or the rows of a table's text column."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tensormill.common.text_files import rows_of, split_header
from tensormill.errors import InputError
from tensormill.inputs.datasets import require_few
from tensormill.store.examples import UNLABELLED
from tensormill.tensors import TensorInfo, format_shape
from tensormill_quantizer.data.archives import Member, damaged
from tensormill_quantizer.data.labels import CLASS_COLUMNS, Labels, numbered, numbered_or_refused
from tensormill_quantizer.data.rows import Rows

SUFFIXES = (".txt", ".csv", ".tsv")
_TEXT_COLUMNS = ("sentence", "text", "sentence1", "question", "review")
_PADS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>")
# By a word in an input's name. The first that is found counts.
_FIELDS = {
    "mask": "attention_mask",
    "type": "type_ids",
    "segment": "type_ids",
    "position": "positions",
    "": "ids",
}


def read_texts(
    members: Sequence[Member],
    inputs: Sequence[TensorInfo],
    labels: Labels,
    tokenizer_file: Member,
    classes: int | None,
    label: str,
) -> Iterator[Rows]:
    fields = [
        next(f for word, f in _FIELDS.items() if word in info.name.lower()) for info in inputs
    ]
    if (
        len({info.shape for info in inputs}) != 1
        or len(inputs[0].shape) != 2
        or fields.count("ids") != 1
    ):
        shapes = ", ".join(f"{info.name!r} of {format_shape(info.shape)}" for info in inputs)
        raise InputError(
            f"the model does not take token ids and their masks, but {shapes}",
            "give the data as arrays, in an .npz",
        )
    (batch, _), lengths = inputs[0].shape, inputs[0].axes[1].range
    tokenizers = cache(partial(_tokenizer, tokenizer_file))

    def encode(text: str | tuple[str, str], least: int, most: int) -> Any:
        tokenizer = tokenizers(least, most)
        try:
            return tokenizer.encode(*text) if isinstance(text, tuple) else tokenizer.encode(text)
        except Exception as error:  # the library has no class of its own
            raise damaged(tokenizer_file.label, error) from None

    total, least, most = 0, lengths[0], lengths[-1]
    for member in members:
        require_few(label, total := total + len(_texts(member, UNLABELLED, classes)))
    texts = ((x, *item) for x in members for item in _texts(x, labels.of(x), classes))
    while rows := list(islice(texts, batch)):
        encoded = [encode(text, least, most) for _, _, text, _ in rows]
        length = min(max(len(tokens.ids) for tokens in encoded), most)
        for (member, line, text, number), tokens in zip(rows, encoded):
            tokens = tokens if len(tokens.ids) >= length else encode(text, length, length)
            arrays = {
                info.name: np.array([getattr(tokens, field, range(length))[:length]], info.dtype)
                for info, field in zip(inputs, fields)
            }
            yield Rows.one(f"line {line} of {member.label}", arrays, number)


def _tokenizer(member: Member, least: int, most: int) -> Tokenizer:
    """Load a tokenizer that pads to `least` tokens, and cuts to `most`."""
    text = member.text()
    try:
        tokenizer = Tokenizer.from_str(text)
        ids = (id for id in map(tokenizer.token_to_id, _PADS) if id is not None)
        padding = tokenizer.padding or {"pad_id": next(ids, 0)}
        tokenizer.enable_padding(**padding | {"length": least, "pad_to_multiple_of": None})
        tokenizer.enable_truncation(most)
        return tokenizer
    except Exception as error:
        raise damaged(member.label, error) from None


def whole_text(member: Member) -> str:
    """Return a file's lines, or those of its column of text, as one text."""
    found = (text for _, text, _ in _texts(member, UNLABELLED, None))
    return "\n".join(text if isinstance(text, str) else " ".join(text) for text in found)


def _has_header(text: str) -> bool:
    """Tell whether plain text is a table, as a spreadsheet saves one with tabs."""
    cells = {cell.strip(' "\r').lower() for cell in re.split("[,;\t]", text.partition("\n")[0])}
    return bool(cells & {*_TEXT_COLUMNS} and cells & {*CLASS_COLUMNS, "sentence2"})


def _texts(
    member: Member, number: int, classes: int | None
) -> list[tuple[int, str | tuple[str, str], int]]:
    content = member.text()
    if member.suffix == ".txt" and not _has_header(content):
        lines = enumerate(content.split("\n"), 1)
        return [(line, text.strip(), number) for line, text in lines if text.strip()]
    header, rows = split_header(rows_of(content, member.label, _TEXT_COLUMNS), _TEXT_COLUMNS)
    text_at = next((header.index(name) for name in _TEXT_COLUMNS if name in header), None)
    class_at = next((header.index(name) for name in CLASS_COLUMNS if name in header), None)
    pair_at = header.index("sentence2") if "sentence2" in header else None
    if text_at is None:
        raise InputError(f"{member.label} has no column of text", "call it 'text' in the first row")
    for line, row in rows:
        if len(row) <= max(text_at, pair_at or 0, class_at or 0) or any(row[len(header) :]):
            raise InputError(
                f"line {line} of {member.label} has {len(row)} cells, not {len(header)}",
                "put quotation marks around a text that has the delimiter in it",
            )
    cells = {} if class_at is None else {line: row[class_at] for line, row in rows}
    if classes is None and numbered(cells.values(), None) is None:
        cells = {}  # a model with no classes has no use for their names
    numbers = numbered_or_refused(cells, classes, member.label)
    return [
        (
            line,
            row[text_at] if pair_at is None else (row[text_at], row[pair_at]),
            numbers[cells[line]] if cells else number,
        )
        for line, row in rows
        if row[text_at]
    ]

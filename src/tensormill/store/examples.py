"""This module stores samples with their float outputs, in blobs small enough to map singly."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tensormill.store.arrays import get_arrays, put_arrays
from tensormill.store.blobs import BlobStore
from tensormill.tensors import Array, Tensors
from tensormill.v1.stages_pb2 import Examples

_CHUNK_BYTES = 16 << 20
UNLABELLED = -1


@dataclass(frozen=True)
class Example:
    inputs: Tensors
    outputs: Tensors
    # A class or `UNLABELLED` for each prediction.
    labels: Array
    # How many rows at the end only fill up the batch. They have no labels.
    filler: int


def write_examples(blobs: BlobStore, examples: Iterable[Example]) -> Examples:
    written, count = Examples(), 0
    pending: Tensors = {}
    size = 0

    def flush() -> None:
        written.chunks.add(blob=put_arrays(blobs, pending), count=count)
        pending.clear()

    for example in examples:
        facts = {"labels": example.labels, "filler": np.array(example.filler)}
        parts = {"in": example.inputs, "out": example.outputs, "facts": facts}
        for part, arrays in parts.items():
            # The position keeps the order, which the blob does not.
            for position, (name, array) in enumerate(arrays.items()):
                pending[f"{count}/{part}/{position}/{name}"] = array
                size += array.nbytes + len(name) + 100
        count += 1
        if size >= _CHUNK_BYTES:
            flush()
            count = size = 0
    if count:
        flush()
    return written


def count_of(examples: Examples) -> int:
    return sum(chunk.count for chunk in examples.chunks)


def spread_over(examples: Examples, most: int) -> set[int]:
    """Return the positions of at most `most` examples, spread over them all."""
    return {index * count_of(examples) // most for index in range(most)}


def read_examples(
    blobs: BlobStore, examples: Examples, wanted: Container[int] | None = None
) -> Iterator[Example]:
    """Yield all the examples, or those at the `wanted` positions."""
    first = 0
    for chunk in examples.chunks:
        picks = [i for i in range(chunk.count) if wanted is None or first + i in wanted]
        first += chunk.count
        arrays = get_arrays(blobs, chunk.blob) if picks else {}
        parts: dict[tuple[int, str], Tensors] = {}
        for key in sorted(arrays, key=lambda key: int(key.split("/")[2])):
            index, part, _, name = key.split("/", 3)
            parts.setdefault((int(index), part), {})[name] = arrays[key]
        for i in picks:
            labels, filler = parts[i, "facts"].values()
            yield Example(parts.get((i, "in"), {}), parts[i, "out"], labels, int(filler))

"""The signatures of one bundle get the same ranges, so that they can share their weights.

The ranges cover each one's statistics, so their order does not matter.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from tensormill.ir import serial
from tensormill.store.arrays import get_arrays, raw_bytes
from tensormill.store.blobs import BlobStore
from tensormill.store.examples import Example, read_examples, spread_over
from tensormill.tensors import Array
from tensormill.v1 import stages_pb2 as pb
from tensormill_quantizer.layers import Layers
from tensormill_quantizer.rewriting import Activation, Quantizer
from tensormill_quantizer.statistics import Seen, Statistics, from_arrays


@dataclass(frozen=True)
class Signature:
    request: pb.QuantizeRequest.Signature
    quantizer: Quantizer
    blobs: BlobStore

    def examples(self, most: int) -> Iterator[Example]:
        """Return at most that many calibration samples, spread over them all."""
        examples = self.request.examples
        return read_examples(self.blobs, examples, spread_over(examples, most))

    def validation(self) -> dict[Activation, Statistics]:
        return _statistics(self.quantizer.layers, self.request.validation_statistics, self.blobs)


def signatures_of(request: pb.QuantizeRequest, blobs: BlobStore) -> list[Signature]:
    every = [Layers(serial.load(signature.module, blobs)) for signature in request.signatures]
    places = [*map(_places, every)]
    found: dict[Hashable, list[Statistics]] = {}
    for signature, layers, place in zip(request.signatures, every, places):
        for activation, statistics in _statistics(layers, signature.statistics, blobs).items():
            found.setdefault(place[activation], []).append(statistics)
    seen = {place: Seen.across(parts) for place, parts in found.items()}
    held: dict[Hashable, Array] = {}

    def intern(array: Array) -> Array:
        if len(every) == 1:
            return array
        key = array.dtype, array.shape, hashlib.sha256(raw_bytes(array)).digest()
        return held.setdefault(key, array)

    def quantizer(layers: Layers, place: dict[Activation, Hashable]) -> Quantizer:
        own = {x: seen[key] for x, key in place.items() if key in seen}
        return Quantizer(layers, own, request.options, intern)

    quantizers = map(quantizer, every, places)
    return [
        Signature(signature, made, blobs) for signature, made in zip(request.signatures, quantizers)
    ]


def layer_names(signatures: Sequence[Signature]) -> list[str]:
    return [
        *{name: None for signature in signatures for name in signature.quantizer.layers.by_name}
    ]


def promoted(signatures: Sequence[Signature], name: str) -> str:
    """Return the precision for a layer that is not to have the one asked for."""
    found = {signature.quantizer.promoted(name) for signature in signatures}
    return "f32" if len(found) > 1 else found.pop()


def _statistics(layers: Layers, blob: pb.Blob, blobs: BlobStore) -> dict[Activation, Statistics]:
    found = from_arrays(get_arrays(blobs, blob)) if blob.sha256 else {}
    return {x: found[number] for number, x in enumerate(layers.watched) if number in found}


def _places(layers: Layers) -> dict[Activation, Hashable]:
    """Name each activation in a way that holds for every signature."""
    counts: Counter[Hashable] = Counter()
    found: dict[Activation, Hashable] = {}
    for (x, axis), reader in layers.watched.items():
        counts[key := (reader.layer, x.shape[axis])] += 1
        found[x, axis] = key, counts[key]
    return found

"""This module defines what a family of targets supplies to run its bundles."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tensormill.errors import InputError
from tensormill.targets import Device
from tensormill.tensors import Axis, Signature, TensorInfo, Tensors, dtype_named
from tensormill.v1.bundle_pb2 import Manifest, TensorSpec

# Told a layer's number and the address of its result, which it may change, while that is valid.
LayerObserver = Callable[[int, int], None]


class Placed(int):
    """This is a result's address, with the layout that it has in a run of open sizes."""

    shape: Sequence[int]
    strides: Sequence[int]

    def __new__(cls, address: int, shape: Sequence[int], strides: Sequence[int]) -> "Placed":
        placed = super().__new__(cls, address)
        placed.shape, placed.strides = shape, strides
        return placed


class CannotRun(InputError):
    """This machine has no device for a bundle."""

    def __init__(self, label: str, target: str, reason: str, next_step: str) -> None:
        super().__init__(f"cannot run {label} ({target}) here: {reason}", next_step)
        self.reason = reason


class Engine(Protocol):
    """An engine runs a bundle.

    Its constructor takes that and a number of threads, and raises `CannotRun`.
    """

    device: Device
    signatures: list[Signature]

    def run(self, signature: int, inputs: Tensors) -> Tensors:
        """Run once. The inputs are contiguous, and in the signature's order."""

    def profile(
        self, signature: int, inputs: Tensors, observe: LayerObserver | None
    ) -> tuple[Tensors, list[float]]:
        """Run once, and return the outputs, and the seconds that each layer took."""


def signatures_of(manifest: Manifest) -> list[Signature]:
    return [
        Signature([*map(info_of, x.inputs)], [*map(info_of, x.outputs)])
        for x in manifest.signatures
    ]


def info_of(spec: TensorSpec) -> TensorInfo:
    axis = spec.bounded_axis if spec.HasField("bounded_axis") else None
    axes = tuple(Axis(x.name, range(x.least, x.most + 1)) for x in spec.axes)
    return TensorInfo(spec.name, dtype_named(spec.dtype), tuple(spec.shape), axis, axes)


def spec_of(info: TensorInfo) -> TensorSpec:
    spec = TensorSpec(
        name=info.name, dtype=info.dtype.name, shape=info.shape, bounded_axis=info.bounded_axis
    )
    for name, sizes in info.axes if info.is_open else ():
        spec.axes.add(name=name, least=sizes.start, most=sizes.stop - 1)
    return spec

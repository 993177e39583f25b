"""`tensormill.load`."""

import ctypes
import math
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from tensormill import limits
from tensormill.errors import Error, InputError
from tensormill.files import PathLike
from tensormill.runtime import host, library
from tensormill.runtime.bundle import Bundle
from tensormill.runtime.library import Library
from tensormill.tensors import (
    Array,
    Signature,
    TensorInfo,
    Tensors,
    as_array,
    fit_inputs,
    format_shapes,
)

# Told a layer's number and the address of its result, while that is valid.
LayerObserver = Callable[[int, int], None]


def load(path: PathLike, threads: int | None = None) -> "Model":
    """Load a bundle. That runs its code, so load only bundles that you trust.

    Args:
        path: A `.mill` file.
        threads: How many threads share one run. By default, one for each processor that this
            process may use.

    Raises:
        InputError: The bundle is damaged, too new, or for another processor.
    """
    if threads is None:
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0]
        threads = min(len(usable), limits.MAX_THREADS)
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= limits.MAX_THREADS:
        raise InputError(f"threads is {threads!r}", f"give a number from 1 to {limits.MAX_THREADS}")
    with Bundle(path) as bundle:
        return Model(bundle, int(threads))


def obstacle(bundle: Bundle) -> str | None:
    """Why this machine cannot run the bundle, if it cannot."""
    reasons = (host.obstacle(part.machine, part.features) for part in bundle.manifest.partitions)
    return next(filter(None, reasons), None)


class Model:
    """A loaded bundle, from `tensormill.load`. Any number of threads may call `run` at once."""

    signatures: list[Signature]
    # Those of the first signature.
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    target: str
    threads: int

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.target, self.threads = bundle.manifest.target, threads
        if reason := obstacle(bundle):
            raise InputError(
                f"cannot run {bundle.label} ({self.target}) here: {reason}",
                "compile the model for this machine, with --target cpu",
            )
        if len(bundle.manifest.partitions) != 1:
            raise InputError(
                f"{bundle.label} has several partitions",
                "upgrade tensormill: this version runs bundles with one",
            )
        partition = bundle.manifest.partitions[0]
        bundle.verify(skip=(partition.weights, partition.binary))
        weights = np.frombuffer(bundle.map(partition.weights), np.uint8)
        if not (binary := bundle.read(partition.binary)).startswith(b"\x7fELF"):
            raise bundle.damaged(f"{partition.binary} is not a shared library")
        self._library = Library(binary)
        self._handle = ctypes.c_void_p()
        # Not at exit, when a daemon thread may still be inside `run`.
        weakref.finalize(self, _release, self._library, self._handle).atexit = False
        # The binary's own signature sizes the buffers, whatever the manifest says.
        own = self._library.signatures
        self.signatures = [Signature(list(each.inputs), list(each.outputs)) for each in own]
        self.inputs, self.outputs = self.signatures[0].inputs, self.signatures[0].outputs
        create = self._library.c.tensormill_create
        self._check(create(weights.ctypes.data, weights.size, threads, ctypes.byref(self._handle)))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled: call tensormill.load in each process")

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        """The outputs by name, as new arrays. The inputs' shapes choose the signature.

        Raises:
            InputError: An input has the wrong name, shape or type, holds an index that is out
                of range, or leads to an integer division by zero.
        """
        return self._call(self._library.c.tensormill_run, inputs)

    def _profile(
        self, inputs: Mapping[str, Any], observe: LayerObserver | None = None
    ) -> tuple[Tensors, list[float]]:
        """The outputs, and the seconds that each layer took."""
        seconds = (ctypes.c_double * self._library.layer_counts[self._choose(inputs)])()
        observer = library.OBSERVER()
        if observe:
            observer = library.OBSERVER(lambda _, layer, address: observe(layer, address))
        outputs = self._call(self._library.c.tensormill_profile, inputs, seconds, observer, None)
        return outputs, list(seconds)

    def _choose(self, inputs: Mapping[str, Any]) -> int:
        """The signature's number. Any fault but that of the shapes is left to `fit_inputs`."""
        every = self._library.signatures
        names = [info.name for info in every[0].inputs] if len(every) > 1 else []
        if not (names and isinstance(inputs, Mapping) and inputs.keys() == set(names)):
            return 0
        given = [(name, as_array(name, inputs[name]).shape) for name in names]
        choices = [[(info.name, info.shape) for info in each.inputs] for each in every]
        if given not in choices:
            raise InputError(
                f"this build has no signature for {format_shapes(given)}",
                f"pad the inputs to one of these: {'; '.join(map(format_shapes, choices))}",
            )
        return choices.index(given)

    def _call(self, function: Any, inputs: Mapping[str, Any], *extra: object) -> Tensors:
        signature = self._library.signatures[number := self._choose(inputs)]
        arrays = fit_inputs(inputs, signature.inputs)
        outputs = {info.name: np.empty(info.shape, info.dtype) for info in signature.outputs}
        bounded = [info.name for info in signature.outputs if info.bounded_axis is not None]
        shapes = {name: np.empty(x.ndim, np.int64) for name, x in outputs.items() if bounded}
        room = _pointers(shapes) if bounded else None
        self._check(
            function(self._handle, number, _pointers(arrays), _pointers(outputs), room, *extra)
        )
        for name in bounded:
            outputs[name] = _start_of(outputs[name], shapes[name].tolist())
        return outputs

    def _check(self, status: int) -> None:
        if status == library.OK:
            return
        text = self._library.c.tensormill_status_text(status).decode()
        if status in (library.BAD_INDEX, library.ZERO_DIVISOR):
            layer = self._library.c.tensormill_failed_layer().decode()
            raise InputError(f"layer {layer!r}: {text}", "check the inputs that reach that layer")
        if status == library.OUT_OF_MEMORY:
            raise Error(text, "free some memory, or compile for smaller input shapes")
        raise InputError(text, "compile the model again, for this machine")


def _start_of(array: Array, shape: list[int]) -> Array:
    return array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()


def _pointers(arrays: Tensors) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays.values()))


def _release(binary: Library, handle: ctypes.c_void_p) -> None:
    binary.c.tensormill_destroy(handle)
    binary.close()

"""This module runs a CPU bundle through its C interface."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from tensormill.errors import Error, InputError
from tensormill.runtime import library, statuses
from tensormill.runtime.bundle import Bundle, describe_level
from tensormill.runtime.decoders import Decoder, Pair
from tensormill.runtime.engine import CannotRun, LayerObserver, Placed
from tensormill.runtime.library import Library
from tensormill.runtime.open_calls import OpenCall
from tensormill.targets import Device, host
from tensormill.tensors import Array, TensorInfo, Tensors

_NO_OBSERVER = library.LAYOUT_OBSERVER()


class CpuEngine:
    def __init__(self, bundle: Bundle, threads: int, number: int = 0) -> None:
        partition, target = bundle.manifest.partitions[number], bundle.manifest.target
        if reason := host.obstacle(partition.machine, partition.features):
            flag = "--host" if number else "--target"
            advice = f"compile the model for this machine, with {flag} cpu"
            raise CannotRun(bundle.label, target, reason, advice)
        self.device = Device(host.name(), [target])
        bundle.verify(skip=(partition.weights, partition.binary))
        weights = np.frombuffer(bundle.map(partition.weights), np.uint8)
        if not (binary := bundle.read(partition.binary)).startswith(b"\x7fELF"):
            raise bundle.damaged(f"{partition.binary} is not a shared library")
        levels = [x.target for x in bundle.manifest.levels]
        self._library = Library(binary, bundle.level if levels else "")
        self._handle = ctypes.c_void_p()
        # Not at exit, when a daemon thread may still be inside `run`.
        weakref.finalize(self, _release, self._library, self._handle).atexit = False
        if levels:
            if bundle.level not in ("", chosen := self._library.c.tensormill_target().decode()):
                reason = f"its code for {bundle.level} is missing, or this processor cannot run it"
                raise CannotRun(bundle.label, target, reason, f"choose from {', '.join(levels)}")
            bundle.level = chosen
            describe_level(bundle.manifest, chosen)
        # The binary's own signature sizes the buffers, whatever the manifest says.
        self.signatures = self._library.signatures
        self._idle_calls: list[list[OpenCall]] = [[] for _ in self.signatures]
        create = self._library.c.tensormill_create
        self._check(create(weights.ctypes.data, weights.size, threads, ctypes.byref(self._handle)))

    def seed(self, seed: int) -> None:
        if any(self._library.is_open):
            self._library.c.tensormill_seed(self._handle, seed)

    def use_helpers(self, uses: bool) -> bool:
        """Start or stop sharing runs among threads, and tell if the binary has that call."""
        if call := getattr(self._library.c, "tensormill_use_helpers", None):
            call(self._handle, uses)
        return bool(call)

    def decoder(self) -> Decoder:
        """Return the first signature, with the states that the binary has."""
        inputs, outputs = self.signatures[0].inputs, self.signatures[0].outputs
        axis, states = ctypes.c_int32(), {}
        for number, output in enumerate(outputs):
            if (own := self._library.c.tensormill_get_state(number, ctypes.byref(axis))) >= 0:
                states[inputs[own].name] = Pair(output.name, axis.value)
        return Decoder(inputs, outputs, states)

    def run(self, signature: int, inputs: Tensors) -> Tensors:
        if self._library.is_open[signature]:
            return self._call_shaped(signature, inputs, None, _NO_OBSERVER)
        return self._call(self._library.c.tensormill_run, signature, inputs)

    def profile(
        self, signature: int, inputs: Tensors, observe: LayerObserver | None
    ) -> tuple[Tensors, list[float]]:
        seconds = (ctypes.c_double * self._library.layer_counts[signature])()
        if self._library.is_open[signature]:

            def show(_: int, layer: int, address: int, rank: int, shape: Any, strides: Any) -> None:
                if observe:
                    observe(layer, Placed(address or 0, shape[:rank], strides[:rank]))

            shown = library.LAYOUT_OBSERVER(show) if observe else _NO_OBSERVER
            return self._call_shaped(signature, inputs, seconds, shown), list(seconds)
        observer = library.OBSERVER()
        if observe:
            observer = library.OBSERVER(lambda _, layer, address: observe(layer, address))
        outputs = self._call(
            self._library.c.tensormill_profile, signature, inputs, seconds, observer, None
        )
        return outputs, list(seconds)

    def _call(self, function: Any, number: int, arrays: Tensors, *extra: object) -> Tensors:
        signature = self.signatures[number]
        outputs = {info.name: np.empty(info.shape, info.dtype) for info in signature.outputs}
        bounded = [info.name for info in signature.outputs if info.bounded_axis is not None]
        shapes = {name: np.empty(x.ndim, np.int64) for name, x in outputs.items() if bounded}
        shape_pointers = _pointers(shapes) if bounded else None
        self._check(
            function(
                self._handle, number, _pointers(arrays), _pointers(outputs), shape_pointers, *extra
            )
        )
        for name in bounded:
            outputs[name] = _start_of(outputs[name], shapes[name].tolist())
        return outputs

    def _call_shaped(self, number: int, arrays: Tensors, seconds: Any, observer: Any) -> Tensors:
        try:
            call = self._idle_calls[number].pop()
        except IndexError:
            call = OpenCall(arrays, self.signatures[number].outputs)
        call.give(arrays)
        try:
            status = self._library.c.tensormill_profile_shaped(
                self._handle,
                number,
                call.pointers,
                call.shapes,
                call.results,
                seconds,
                observer,
                call.poll,
                None,
            )
        finally:
            outputs = call.take()
        if call.caught:
            raise call.caught[0]
        self._check(status)
        self._idle_calls[number].append(call)
        return outputs

    def _check(self, status: int) -> None:
        if status == statuses.OK:
            return
        if status in statuses.CAUSES:
            raise statuses.failure(self._library.c.tensormill_failed_layer().decode(), status)
        if status == statuses.BAD_SIZE:
            cause = self._library.c.tensormill_failure().decode(errors="replace")
            raise InputError(cause, "check the inputs' shapes, and any values that decide a size")
        text = self._library.c.tensormill_status_text(status).decode()
        if status == statuses.OUT_OF_MEMORY:
            raise Error(text, "free some memory, or use smaller input shapes")
        raise InputError(text, "compile the model again, for this machine")


class CpuSession:
    """This holds a model's states between runs. `outputs` are those that are no states."""

    def __init__(self, engine: CpuEngine, outputs: list[TensorInfo]) -> None:
        self._engine, self._c, self._outputs = engine, engine._library.c, outputs
        self._handle = ctypes.c_void_p()
        engine._check(self._c.tensormill_session_create(engine._handle, ctypes.byref(self._handle)))
        weakref.finalize(self, _end_session, engine, self._handle).atexit = False

    def __len__(self) -> int:
        return int(self._c.tensormill_session_length(self._handle))

    def rewind(self, rows: int) -> None:
        self._engine._check(self._c.tensormill_session_rewind(self._handle, rows))

    def run(self, inputs: Tensors) -> Tensors:
        (call := OpenCall(inputs, self._outputs)).give(inputs)
        try:
            status = self._c.tensormill_session_run(
                self._handle, call.pointers, call.shapes, call.results
            )
        finally:
            outputs = call.take()
        self._engine._check(status)
        return outputs


def _end_session(engine: CpuEngine, handle: ctypes.c_void_p) -> None:
    engine._library.c.tensormill_session_destroy(handle)


def _start_of(array: Array, shape: list[int]) -> Array:
    return array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()


def _pointers(arrays: Tensors) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays.values()))


def _release(binary: Library, handle: ctypes.c_void_p) -> None:
    binary.c.tensormill_destroy(handle)
    binary.close()

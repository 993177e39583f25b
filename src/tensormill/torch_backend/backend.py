"""This module implements `torch.compile(model, backend="tensormill")`, for inference."""

import operator
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from tensormill import api
from tensormill.errors import InputError, UnsupportedError
from tensormill.inputs.pytorch.arrays import to_array, to_tensor
from tensormill.runtime.model import load
from tensormill.targets import host
from tensormill.tensors import OnDevice
from tensormill.torch_backend.dynamic import DynamicAxes
from tensormill.torch_backend.fused import spell_out
from tensormill.torch_backend.layouts import Layouts, exact_copy

_OWN_OPTIONS = ("threads", "freeze")
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def compile_graph(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile a graph, with the options of `tensormill.compile`, `threads` and `freeze`.

    Every `mode` gives the same.
    """
    if not isinstance(freeze := (options or {}).get("freeze", False), bool):
        raise InputError(f"freeze is {freeze!r}", "give True or False")
    spell_out(graph)
    nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
    weights = [
        index
        for index, (node, x) in enumerate(zip(nodes, examples))
        if isinstance(x, torch.nn.Parameter)
        or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    ]
    settings = [index for index, node in enumerate(nodes) if _is_setting(node)]
    compiled = _Compiled(graph, weights, dict(options or {}))
    if not settings:
        return compiled
    return lambda *given: compiled(
        *(_Setting(x) if i in settings else x for i, x in enumerate(given))
    )


class _Setting(float):
    """This is a number that is built in, though PyTorch passes it as a tensor."""

    def item(self) -> float:
        return float(self)


def _is_setting(node: torch.fx.Node) -> bool:
    """Tell whether an argument is a Python float that is more than an operand, as an `eps` is."""
    is_float = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    if not (is_float and all(item.target == "item" for item in node.users)):
        return False
    uses = (use for item in node.users for use in item.users)
    return not all(
        x.target in _ARITHMETIC and isinstance(x.meta.get("example_value"), torch.Tensor)
        for x in uses
    )


class _Frozen(torch.nn.Module):  # type: ignore[misc]
    """This is the graph, with its weights and every argument that is not a tensor built in."""

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        arguments: Sequence[Any],
        inputs: list[int],
        sizes: Mapping[int, tuple[int, int]],
    ) -> None:
        """`sizes` has the arguments that are not built in either: each is an input's axis."""
        super().__init__()
        self._sizes = sizes
        self._graph, self._inputs = [graph.forward], inputs
        self._arguments = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        for index, x in enumerate(arguments):
            if isinstance(x, torch.Tensor) and index not in inputs:
                self.register_buffer(f"weight_{index}", x.detach())

    def call(self, tensors: Sequence[torch.Tensor]) -> Sequence[Any]:
        given: dict[int, Any] = dict(zip(self._inputs, tensors))
        given |= {index: given[x].shape[axis] for index, (x, axis) in self._sizes.items()}
        results: Sequence[Any] = self._graph[0](
            *(given.get(i, getattr(self, f"weight_{i}", x)) for i, x in enumerate(self._arguments))
        )
        return results

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        results = enumerate(self.call(tensors))
        return {f"result_{index}": x for index, x in results if isinstance(x, torch.Tensor)}


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """This function raises on `backward`.

    A gradient would otherwise leave this part out in silence.
    """

    @staticmethod
    def forward(_: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(*_: Any) -> None:
        raise UnsupportedError("tensormill compiles for inference only", "train without it")


class _Variant:
    """A variant is a bundle for one set of shapes, or for all that the graph takes."""

    def __init__(
        self, frozen: _Frozen, inputs: list[torch.Tensor], options: dict[str, Any]
    ) -> None:
        with torch.inference_mode(False), torch.no_grad():
            copies = [*map(exact_copy, inputs)]
            versions = [x._version for x in copies]
            state = [x.clone() for x in frozen.buffers()]
            results = frozen.call(copies)
            changed = [x for x, was in zip(frozen.buffers(), state) if _bytes(x) != _bytes(was)]
            for x, was in zip(frozen.buffers(), state) if changed else ():
                x.copy_(was)
        if changed or versions != [x._version for x in copies]:
            raise UnsupportedError(
                "the model changes a buffer, an input or a tensor from before a graph break"
                " in place",
                "call model.eval(), write y = y + 1 for y += 1, or keep that part out with"
                " torch.compiler.disable",
            )
        self._constants = [None if isinstance(x, torch.Tensor) else x for x in results]
        self._devices = [getattr(x, "device", None) for x in results]
        self._layouts = Layouts(results, [*copies, *frozen.buffers()])
        self._model = None
        is_all_tensors = all(isinstance(x, torch.Tensor | None) for x in results)
        if "shapes" in options and not (is_all_tensors and self._layouts.is_plain):
            raise UnsupportedError("its results have to be laid out for each shape")
        if any(isinstance(x, torch.Tensor) for x in results):
            threads = options.get("threads", min(torch.get_num_threads(), host.processors()))
            settings = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
            if any(x.is_cuda for x in (*copies, *frozen.buffers())):
                settings.setdefault("target", "rocm" if torch.version.hip else "cuda")
            with tempfile.TemporaryDirectory() as folder, torch.inference_mode(False):
                build = api.compile(
                    frozen, example_inputs=tuple(x.clone() for x in copies), **settings
                )
                build.save(path := Path(folder, "model.mill"))
                self._model = load(path, threads)

    @property
    def is_fixed(self) -> bool:
        """Tell whether it takes one set of shapes alone, as where the target cannot do more."""
        return self._model is not None and not any(x.is_open for x in self._model.inputs)

    def run(self, inputs: list[torch.Tensor], weights: list[torch.Tensor]) -> list[Any]:
        shares = self._model and self._model.target.startswith(("cuda", "rocm"))
        arrays = {
            f"input_{index}": _shared(x) if x.is_cuda and shares else to_array(x)
            for index, x in enumerate(inputs)
        }
        outputs = self._model.run(arrays) if self._model else {}
        results = [
            _taken(outputs[name]).to(self._devices[index])
            if (name := f"result_{index}") in outputs
            else constant
            for index, constant in enumerate(self._constants)
        ]
        return self._layouts.applied(results, [*inputs, *weights])


def _shared(x: torch.Tensor) -> torch.Tensor:
    """Return a tensor on a GPU as a bundle reads it in place, which seldom takes a copy."""
    dense = x.detach().resolve_neg().contiguous()
    return dense.clone() if dense.storage_offset() else dense


def _taken(result: Any) -> torch.Tensor:
    return torch.from_dlpack(result) if isinstance(result, OnDevice) else to_tensor(result)


def _bytes(x: torch.Tensor) -> bytes:
    return to_array(x).tobytes()


@dataclass(frozen=True)
class _Built:
    """This holds what has been compiled for one module's weights, as they were."""

    mark: object
    storages: list[weakref.ref[torch.UntypedStorage]]
    variants: dict[object, _Variant | None]

    @property
    def is_alive(self) -> bool:
        """Tell whether the weights still exist. If not, others may lie where they did."""
        return all(storage() is not None for storage in self.storages)


class _Compiled:
    """This class runs a graph.

    It compiles once if PyTorch has made sizes dynamic, and otherwise when it first sees each set of
    shapes. It compiles again when a weight has changed.
    """

    def __init__(
        self, graph: torch.fx.GraphModule, weights: list[int], options: dict[str, Any]
    ) -> None:
        self._graph, self._weights, self._options = graph, weights, options
        # By the addresses of the weights, since PyTorch gives one graph to all modules of a class.
        self._built: dict[object, _Built] = {}
        self._axes = DynamicAxes.of(graph, weights)
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        if {x.device.type for x in tensors.values()} - {"cpu", "cuda"}:
            raise UnsupportedError(
                "a tensor is neither on the CPU nor on a CUDA device", "move the model with .cpu()"
            )
        weights = [tensors[index] for index in self._weights]
        places = sorted(tensors.keys() - set(self._weights))
        inputs = [tensors[index] for index in places]
        shapes = tuple(
            (x.shape, x.stride(), x.dtype) if i in tensors else x for i, x in enumerate(arguments)
        )
        owner = tuple(x.data_ptr() for x in weights)
        watched = [*weights, *self._graph.parameters(), *self._graph.buffers()]
        mark = [_mark(x, self._options.get("freeze", False)) for x in watched]
        with self._lock:
            if not ((own := self._built.get(owner)) and own.is_alive and own.mark == mark):
                self._built = {key: x for key, x in self._built.items() if x.is_alive}
                storages = [weakref.ref(x.untyped_storage()) for x in weights]
                own = self._built[owner] = _Built(mark, storages, {})
            variants, key = own.variants, self._axes and self._axes.key(arguments)
            if self._axes and key and key not in variants:
                variants[key] = None
                with suppress(UnsupportedError):
                    frozen = _Frozen(self._graph, arguments, places, self._axes.sizes)
                    ranges = self._axes.ranges(arguments, places)
                    built = _Variant(frozen, inputs, self._options | {"shapes": ranges})
                    variants[shapes if built.is_fixed else key] = built
            if not (variant := variants.get(key) or variants.get(shapes)):
                frozen = _Frozen(self._graph, arguments, places, {})
                variant = variants[shapes] = _Variant(frozen, inputs, self._options)
        results = variant.run(inputs, weights)
        learning = [x for x in tensors.values() if x.requires_grad and torch.is_grad_enabled()]
        return [
            _NoGradient.apply(x, *learning) if learning and _has_gradient(x) else x for x in results
        ]


def _has_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def _mark(weight: torch.Tensor, is_frozen: bool) -> tuple[object, ...]:
    """Return what differs after any change to a weight.

    PyTorch counts no change that is made through `.data` or NumPy, so every byte is hashed.
    """
    if is_frozen:
        return weight.stride(), 0 if weight.is_inference() else weight._version
    in_memory_order = to_array(weight).ravel("K")
    return weight.stride(), xxhash.xxh3_128_intdigest(in_memory_order.view(np.uint8).data)

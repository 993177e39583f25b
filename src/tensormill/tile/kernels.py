"""This module traces a kernel's function for given input types."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensormill.tile import checking, indices, tracing
from tensormill.tile.language import view_of
from tensormill.tile.printing import to_text
from tensormill.tile.program import INPUT, OUTPUT, Buffer, KernelError, Load, Program
from tensormill.tile.values import Tile, as_dtype, as_shape

MAX_CANDIDATES = 64


@dataclass(frozen=True)
class Tensor:
    """A `Tensor` stands for an input when a kernel is traced."""

    shape: Sequence[int]
    dtype: Any = "float32"


class tune:
    """This marks a setting with candidates for tuning to choose from.

    Until then, it is the first.
    """

    def __init__(self, first: Any, *others: Any) -> None:
        self.candidates = (
            (*first,) if isinstance(first, list | range) and not others else (first, *others)
        )


@dataclass(frozen=True)
class Traced:
    """This is a kernel for certain input types. `tensormill.compile` takes it as a model."""

    candidates: tuple[Program, ...]
    input_names: tuple[str, ...]

    def __str__(self) -> str:
        return to_text(self.candidates)


class Traceable:
    """This wraps a kernel's Python function, and gives a `Traced` for each set of input types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        self._where = tracing.here()
        if any(
            p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._signature.parameters.values()
        ):
            raise tracing.refuse("the kernel has *args or **kwargs", "name each parameter")

    def trace(self, *inputs: Any, **settings: Any) -> Traced:
        """Trace the kernel for inputs with these shapes and types: arrays, or `tile.Tensor`s."""
        try:
            given = self._signature.bind(*inputs, **settings)
        except TypeError as error:
            raise KernelError(
                f"{self._where}: {self._function.__name__} cannot take its arguments: {error}",
                "it needs a parameter for each input, and for each setting or node's attribute",
            ) from None
        given.apply_defaults()
        names = tuple(given.arguments)[: len(inputs)]
        for name, x in zip(names, inputs):
            if not (hasattr(x, "shape") and hasattr(x, "dtype")):
                raise tracing.refuse(f"the input {name!r} is not an array", "give settings by name")
        every = {name: x for name, x in given.arguments.items() if name not in names}
        tuned = {name: x.candidates for name, x in every.items() if isinstance(x, tune)}
        if (count := math.prod(map(len, tuned.values()))) > MAX_CANDIDATES:
            raise tracing.refuse(f"there are {count} candidates", f"give at most {MAX_CANDIDATES}")
        programs = tuple(
            self._program(inputs, every | dict(zip(tuned, chosen)), tuple(tuned))
            for chosen in itertools.product(*tuned.values())
        )
        return Traced(programs, names)

    def _program(
        self, given: Sequence[Any], settings: Mapping[str, Any], tuned: tuple[str, ...]
    ) -> Program:
        with tracing.tracing(is_checked=True) as trace:
            inputs = [
                Buffer(INPUT, as_dtype(x.dtype), as_shape(x.shape), self._where) for x in given
            ]
            result = self._function(*map(view_of, inputs), **settings)
            made = [x for x in trace.buffers if x.space == OUTPUT]
            results = result if isinstance(result, tuple | list) else [result]
            outputs = [_returned(x) for x in results]
        if None in outputs or sorted(map(id, outputs)) != sorted(map(id, made)):
            raise KernelError(
                f"{self._where}: the kernel does not return its outputs",
                "return each tile.output once, whole",
            )
        program = Program(
            self._function.__name__,
            tuple(inputs),
            tuple(filter(None, outputs)),
            trace.grid or (),
            trace.threads,
            tuple(trace.scopes[0].body),
            {name: setting_text(x) for name, x in settings.items()},
            tuned,
            self._where,
        )
        checking.check(program)
        return program


def _returned(x: object) -> Buffer | None:
    if isinstance(x, Tile) and isinstance(x._value, Load):
        whole = view_of(x._value.buffer)
        if whole.shape == x.shape and indices.same(whole.value, x.value):
            return x._value.buffer
    return None


def setting_text(x: object) -> str:
    """Return a setting as text, alike for a Python value and for its ONNX attribute."""
    if isinstance(x, list | tuple):
        return f"[{', '.join(map(setting_text, x))}]"
    if isinstance(x, int | np.integer):
        return str(int(x))
    if isinstance(x, float | np.floating):
        with np.errstate(over="ignore"):
            return str(np.float32(x)).removesuffix(".0")
    if isinstance(x, bytes):
        return x.decode(errors="replace")
    return getattr(x, "__name__", None) or str(x)

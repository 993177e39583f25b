"""`@tile.kernel` makes a kernel that can also be called on arrays."""

import tempfile
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import Any

import tensormill
from tensormill.tensors import Array
from tensormill.tile.kernels import Traceable


class Kernel(Traceable):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        update_wrapper(self, function)

    def __call__(self, *inputs: Any, target: str = "cpu", **settings: Any) -> Any:
        """Compile it for these arrays, check it on them, and give its outputs."""
        traced = self.trace(*inputs, **settings)
        arrays = dict(zip(traced.input_names, inputs))
        with tempfile.TemporaryDirectory() as folder:
            tensormill.compile(traced, target, inputs=arrays).save(
                path := Path(folder, "kernel.mill")
            )
            outputs: list[Array] = list(tensormill.load(path).run(arrays).values())
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function.

    Its leading parameters are its inputs, and the others are settings.
    """
    return Kernel(function)

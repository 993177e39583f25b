"""This package lets you write kernels of your own, for any target.

docs/kernels.md describes the language.

The names here are the public interface. Every submodule is internal.
"""

from tensormill.ir import top as _top
from tensormill.tile.binding import save
from tensormill.tile.decorator import Kernel, kernel
from tensormill.tile.kernels import Tensor, Traced, tune
from tensormill.tile.language import (
    arange,
    ceil_div,
    copy,
    fragment,
    gemm,
    grid,
    loop,
    maximum,
    minimum,
    output,
    partition,
    shared,
    where,
)
from tensormill.tile.language import function as _function
from tensormill.tile.language import reduce as _reduce
from tensormill.tile.program import KernelError
from tensormill.tile.schedules import Axis, Schedule
from tensormill.tile.values import Tile

exp, log, sqrt, erf = map(_function, (_top.Exp, _top.Log, _top.Sqrt, _top.Erf))
sin, cos, tanh, sigmoid = map(_function, (_top.Sin, _top.Cos, _top.Tanh, _top.Sigmoid))
floor, ceil, round, gelu = map(_function, (_top.Floor, _top.Ceil, _top.Round, _top.Gelu))
abs, rsqrt = map(_function, (_top.Abs, lambda x: 1 / _top.Sqrt(x)))
_Axes = int | tuple[int, ...] | None


def sum(x: Tile, axis: _Axes = -1, keepdims: bool = False) -> Tile:
    return _reduce(x, "add", axis, keepdims)


def max(x: Tile, axis: _Axes = -1, keepdims: bool = False) -> Tile:
    return _reduce(x, "max", axis, keepdims)


def min(x: Tile, axis: _Axes = -1, keepdims: bool = False) -> Tile:
    return _reduce(x, "min", axis, keepdims)


__all__ = [
    "Axis",
    "Kernel",
    "KernelError",
    "Schedule",
    "Tensor",
    "Tile",
    "Traced",
    "abs",
    "arange",
    "ceil",
    "ceil_div",
    "copy",
    "cos",
    "erf",
    "exp",
    "floor",
    "fragment",
    "gelu",
    "gemm",
    "grid",
    "kernel",
    "log",
    "loop",
    "max",
    "maximum",
    "min",
    "minimum",
    "output",
    "partition",
    "round",
    "rsqrt",
    "save",
    "shared",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "tanh",
    "tune",
    "where",
]

"""This module holds the refusals that every format's converters share."""

from collections.abc import Sequence

from tensormill.common import limits
from tensormill.errors import UnsupportedError
from tensormill.ir import sizes
from tensormill.ir.contents import Contents
from tensormill.ir.value import Value, require
from tensormill.tensors import Array, Ints


def unless(condition: object, what: str) -> None:
    """Refuse `what` as unsupported, unless the condition holds."""
    if not condition:
        raise UnsupportedError(f"{what} is not supported")


def _unknown(role: str) -> UnsupportedError:
    return UnsupportedError(
        f"its {role} depends on the input data, and must be known when compiling"
    )


def known_array(contents: Contents, x: object, role: str) -> Array:
    """Return the content of an operand that must be the same in every run."""
    if not isinstance(x, Value) or (content := contents.constant(x)) is None:
        raise _unknown(role)
    return content


def axis_of(axis: int, rank: int) -> int:
    if sizes.is_open(axis):
        raise _unknown("axis")
    require(-rank <= axis < rank, f"there is no axis {axis} in rank {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> Ints:
    return tuple(axis_of(axis, rank) for axis in axes)


def check_nesting(depth: int) -> None:
    if depth > limits.MAX_NESTING:
        raise UnsupportedError(
            f"functions or branches nest deeper than the limit of {limits.MAX_NESTING},"
            " or a function calls itself",
            "export the model with its functions inlined",
        )

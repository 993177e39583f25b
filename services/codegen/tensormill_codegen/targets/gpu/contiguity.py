"""This module proves that a run of neighbouring positions reaches neighbouring, aligned elements.

A run is `width` values of one counter, from a multiple of `width`. One instruction can then load or
store all of it. The proof uses only index expressions, so no kernel is written for a layout, and
users' kernels gain too.
"""

import math
from typing import NamedTuple

from tensormill.ir import sizes, top
from tensormill.ir.graph import post_order
from tensormill.ir.value import Value
from tensormill.tile import indices
from tensormill.tile.program import Counter, OpenSize

# The most that a thread moves at once.
WIDEST_BYTES = 16


class _Pattern(NamedTuple):
    """Over a run, the value starts at a multiple of `divisor`, and grows by `step`."""

    step: int
    divisor: int = 1


def _pattern(root: Value, counter: Counter, width: int) -> _Pattern | None:
    found: dict[Value, _Pattern | None] = {counter: _Pattern(1, width)}
    for x in post_order([root], skip=found.__contains__):
        given = [known for operand in x.operands if (known := found[operand])]
        found[x] = _follow(x, given, width) if len(given) == len(x.operands) else None
    return found[root]


def _follow(x: Value, given: list[_Pattern], width: int) -> _Pattern | None:
    if (only := indices.only_value(x)) is not None:
        return _Pattern(0, abs(only))
    if isinstance(x, OpenSize):
        return _Pattern(0, sizes.known_factor(x.of))
    is_uniform = not any(pattern.step for pattern in given)
    if len(given) != 2 or x.operands[0].dtype.itemsize < 4 or x.operands[0].dtype.kind != "i":
        return _Pattern(0) if is_uniform else None
    (a, b), (first, second) = given, map(indices.only_value, x.operands)
    common = math.gcd(a.divisor, b.divisor)
    # Then no multiple of the width falls inside the run, and the other operand is such a multiple.
    is_aligned = common % width == 0 and {a.step, b.step} == {0, 1}
    rises = is_aligned and a.step == 1
    is_natural = indices.bounds(x.operands[0])[0] >= 0 and indices.bounds(x.operands[1])[0] > 0
    match x:
        case top.Add():
            return _Pattern(a.step + b.step, common)
        case top.Sub():
            return _Pattern(a.step - b.step, common)
        case top.Mul() if is_uniform or (first, second) != (None, None):
            step = a.step * (second or 0) + b.step * (first or 0)
            return _Pattern(step, a.divisor * b.divisor)
        case top.Min() | top.Max() | top.Rem() | top.Xor() if is_uniform:
            return _Pattern(0, common)
        case top.Xor() if rises:
            return _Pattern(1, width)
        case top.Rem() if rises and is_natural:
            return _Pattern(1, common)
        case top.Div() if rises and is_natural:
            return _Pattern(0)
        case top.Less() if rises:
            return _Pattern(0)
        case top.LessEqual() if is_aligned and b.step:
            return _Pattern(0)
    return _Pattern(0) if is_uniform else None


def is_uniform(value: Value, counter: Counter, width: int) -> bool:
    """Tell whether the value is the same all along each run."""
    found = _pattern(value, counter, width)
    return width == 1 or bool(found and not found.step)


def widest(address: Value, condition: Value, counter: Counter, element_bytes: int) -> int:
    """Return the longest run that one access can take, if it is made where the condition holds."""
    width = math.gcd(counter.count, WIDEST_BYTES // element_bytes)
    while width > 1:
        found = _pattern(address, counter, width)
        is_contiguous = found and found.step == 1 and found.divisor % width == 0
        if is_contiguous and is_uniform(condition, counter, width):
            break
        width //= 2
    return width

"""This module does arithmetic on indices: their bounds, and the simplifying that those allow."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.graph import post_order, rebuilt
from tensormill.ir.value import Value
from tensormill.runtime.gpu.sizing import LARGEST_SIZE
from tensormill.tensors import BOOL, I32, Array, DType
from tensormill.tile.program import Counter, Load, OpenSize, counts

Bounds = tuple[int, int]
_KNOWN: WeakKeyDictionary[Value, Bounds] = WeakKeyDictionary()
# The indices that come of open sizes. They never wrap, since the runtime limits each tensor.
_OF_SIZES: WeakSet[Value] = WeakSet()


class Affine(NamedTuple):
    """An affine form is a constant plus multiples of numbered expressions."""

    terms: Mapping[int, int]
    constant: int

    def plus(self, other: "Affine", times: int) -> "Affine":
        both = {
            n: self.terms.get(n, 0) + times * other.terms.get(n, 0)
            for n in {**self.terms, **other.terms}
        }
        return Affine({n: x for n, x in both.items() if x}, self.constant + times * other.constant)


_ZERO = Affine({}, 0)


def index(number: int) -> Value:
    return OpenSize(number) if sizes.is_open(number) else top.constant(number, I32)


def _size_bounds(size: int) -> Bounds:
    low, high = sizes.bounds(size)
    return (
        (max(low, -LARGEST_SIZE), min(high, LARGEST_SIZE)) if sizes.is_open(size) else (low, high)
    )


def _limits(dtype: DType) -> Bounds:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return 0, 1


def bounds(value: Value) -> Bounds:
    """Return the least and the greatest that an integer or a boolean can be."""
    for x in post_order([value], skip=_KNOWN.__contains__):
        low, high = limits = _limits(x.dtype)
        whole = all(node.dtype.kind in "biu" for node in (x, *x.operands))
        found = whole and _follow(x, *(_KNOWN[operand] for operand in x.operands))
        if x.symbols or (found and x.dtype == I32 and any(y in _OF_SIZES for y in x.operands)):
            _OF_SIZES.add(x)
            found = found and (max(found[0], low), min(found[1], high))
        # Past its type's limits it wraps, and may be anything.
        _KNOWN[x] = found if found and low <= found[0] and found[1] <= high else limits
    return _KNOWN[value]


def _follow(x: Value, *given: Bounds) -> Bounds | None:
    (a, b), (c, d), (e, f) = (*given, (0, 0), (0, 0), (0, 0))[:3]
    match x:
        case top.Constant():
            return int(x.array), int(x.array)
        case Counter():
            return 0, max(_size_bounds(x.count)[1] - 1, sizes.is_open(x.count))
        case OpenSize():
            return _size_bounds(x.of)
        case top.Add():
            return a + c, b + d
        case top.Sub():
            return a - d, b - c
        case top.Mul():
            return min(products := (a * c, a * d, b * c, b * d)), max(products)
        case top.Div() if a >= 0 and c > 0:
            return a // d, b // c
        case top.Rem() if c > 0:
            return max(min(a, 0), 1 - d), min(max(b, 0), d - 1)
        case top.Min():
            return min(a, c), min(b, d)
        case top.Max():
            return max(a, c), max(b, d)
        case top.Select():
            return min(c, e), max(d, f)
        case top.Less():
            return int(b < c), int(a < d)
        case top.LessEqual():
            return int(b <= c), int(a <= d)
        case top.And() if x.dtype == BOOL:
            return a & c, b & d
        case top.Cast():
            return a, b
        case top.WrapIndex():  # never one value, so that its check stays
            return 0, max(_size_bounds(x.extent)[1] - 1, 1)
    return None


def only_value(value: Value) -> int | None:
    if value.dtype.kind not in "biu":
        return None
    low, high = bounds(value)
    return low if low == high else None


def is_within(value: Value, extent: int) -> bool:
    low, high = bounds(value)
    return low >= 0 and high < sizes.bounds(extent)[0]


def simplified(x: Value) -> Value:
    """Simplify one op, whose operands are simplified already."""
    if isinstance(x, top.Constant | Load):
        return x
    if (only := only_value(x)) is not None:
        return x.lift(only)
    first, second, *_ = *map(only_value, x.operands), None, None
    match x:
        case top.Select() if first is not None:
            return x.operands[1 if first else 2]
        case top.Add() | top.Sub() if second == 0:
            return x.x
        case top.Mul() | top.Div() if second == 1:
            return x.x
        case top.Add() if first == 0:
            return x.y
        case top.And() if x.dtype == BOOL and 1 in (first, second):
            return x.y if first else x.x
        case top.Min() if x.dtype == I32 and bounds(x.x)[1] <= bounds(x.y)[0]:
            return x.x
        case top.Rem() if second and is_within(x.x, second):
            return x.x
    return x


def rewriter(change: Callable[[Value], Value | None]) -> Callable[[Value], Value]:
    """Return a function that applies `change` to each op of an expression, operands first."""
    new: dict[Value, Value] = {}

    def rewrite(root: Value) -> Value:
        for old in post_order([root], skip=new.__contains__):
            value = rebuilt(old, [new[x] for x in old.operands])
            new[old] = change(value) or (value if value is old else simplified(value))
        return new[root]

    return rewrite


def substituted(value: Value, replacements: Mapping[Counter, Value]) -> Value:
    return rewriter(lambda x: replacements.get(x) if isinstance(x, Counter) else None)(value)


def all_of(conditions: Sequence[Value]) -> Value:
    result = top.constant(True, BOOL)
    for condition in conditions:
        result = simplified(result & simplified(condition))
    return result


def is_inside(load: Load) -> Value:
    sides = zip(load.indices, load.buffer.shape)
    return all_of([test for i, extent in sides for test in (i >= 0, i < index(extent))])


def dot(indices: Sequence[Value], strides: Sequence[int], offset: int = 0) -> Value:
    total = index(0)
    for position, stride in zip(indices, strides, strict=True):
        total = simplified(total + simplified(position * index(stride)))
    return simplified(total + index(offset))


def unravel(flat: Value, shape: Sequence[int]) -> list[Value]:
    """Return the row-major coordinates of a flat index.

    The first takes any excess, so that it is outside too.
    """
    coordinates = []
    for size in reversed(shape[1:]):
        divisor = index(sizes.larger(size, 1))
        coordinates.append(simplified(top.Rem(flat, divisor)))
        flat = simplified(flat / divisor)
    return [flat, *reversed(coordinates)]


def slope(root: Value, counter: Counter) -> int | None:
    """Return how far the value moves for each step of the counter, if that is fixed."""
    found: dict[Value, int | None] = {}
    for x in post_order([root]):
        slopes = [found[operand] for operand in x.operands]
        a, b, *_ = *slopes, 0, 0
        found[x] = None
        if all(step == 0 for step in slopes):
            found[x] = int(x is counter)
        elif a is None or b is None:
            continue
        elif isinstance(x, top.Add | top.Sub):
            found[x] = a + b if isinstance(x, top.Add) else a - b
        elif isinstance(x, top.Mul) and (factor := only_value(x.x if b else x.y)):
            found[x] = (a + b) * factor
    return found[root]


def are_distinct(values: Sequence[Value], domain: Sequence[Counter]) -> bool:
    """Return whether it is certain that no two positions have the same indices."""
    told_apart = {counter for counter in domain if counter.count == 1}
    for value in values:
        steps = {x: step for x in domain if x.count > 1 and (step := slope(value, x)) != 0}
        span = 0
        for counter in sorted(steps, key=lambda x: abs(steps[x] or 0)):
            if (step := abs(steps[counter] or 0)) <= span:
                break
            span += step * (counter.count - 1)
        else:
            told_apart |= steps.keys()
    return told_apart == set(domain)


def are_apart(first: Load, second: Load) -> bool:
    """Return whether it is certain that they never reach the same element of one buffer."""
    pairs = zip(map(bounds, first.indices), map(bounds, second.indices))
    return any(a[1] < b[0] or b[1] < a[0] for a, b in pairs)


def is_position(value: Value, counter: Counter) -> bool:
    return value is counter or (counter.count == 1 and only_value(value) == 0)


def are_positions(values: Sequence[Value], domain: Sequence[Counter]) -> bool:
    return len(values) == len(domain) and all(map(is_position, values, domain))


def is_whole(load: Load, domain: Sequence[Counter]) -> bool:
    """Return whether it runs over all of its buffer, in order."""
    return load.buffer.shape == counts(domain) and are_positions(load.indices, domain)


def covers(target: Load) -> bool:
    """Return whether it is certain that its counters take it to every element of its buffer."""
    number, taken = Numbering(), set[Value]()
    for form, extent in zip(map(number.affine, target.indices), target.buffer.shape):
        span = 1
        for n, step in sorted(form.terms.items(), key=lambda term: term[1]):
            if not isinstance(x := number.values[n], Counter) or x in taken or not 0 < step <= span:
                return False
            taken, span = taken | {x}, span + step * (x.count - 1)
        if form.constant > 0 or form.constant + span < extent:
            return False
    return True


class Numbering:
    """This class gives expressions that are written alike the same number."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._found: dict[Value, int] = {}
        # By number: the first that had it.
        self.values: list[Value] = []

    def __call__(self, root: Value) -> int:
        for x in post_order([root], skip=self._found.__contains__):
            if isinstance(x, top.Constant):
                label: object = x.array.tobytes()
            elif isinstance(x, Counter | Load):
                label = x.buffer if isinstance(x, Load) else x
            else:
                label = tuple(x.attributes.values())
            key = x.op, x.dtype, label, *(self._found[operand] for operand in x.operands)
            self._found[x] = self._numbers.setdefault(key, len(self._numbers))
            self.values += [x] * (self._found[x] == len(self.values))
        return self._found[root]

    def affine(self, root: Value, modulus: int = 0) -> Affine:
        """Return an index's affine form.

        With a modulus, it is only right up to multiples of that.
        """
        found: dict[Value, Affine] = {}
        for x in post_order([root]):
            a, b, *_ = *(found[operand] for operand in x.operands), _ZERO, _ZERO
            if (only := only_value(x)) is not None:
                found[x] = Affine({}, only)
            elif isinstance(x, top.Add | top.Sub):
                found[x] = a.plus(b, 1 if isinstance(x, top.Add) else -1)
            elif isinstance(x, top.Mul) and not (a.terms and b.terms):
                found[x] = _ZERO.plus(*(a, b.constant) if a.terms else (b, a.constant))
            elif isinstance(x, top.Rem) and modulus and not (b.terms or b.constant % modulus):
                found[x] = a
            else:
                found[x] = Affine({self(x): 1}, 0)
        return found[root]

    def value_of(self, form: Affine) -> Value:
        return dot([self.values[n] for n in form.terms], [*form.terms.values()], form.constant)


def same(a: Value, b: Value) -> bool:
    return (number := Numbering())(a) == number(b)


def evaluated(roots: Sequence[Value], counters: Mapping[Counter, Array]) -> list[Array]:
    """Evaluate expressions with no loads, for arrays of their counters."""
    known: dict[Value, Array] = {x: np.asarray(array, I32) for x, array in counters.items()}
    with np.errstate(all="ignore"):
        for x in post_order(roots, skip=known.__contains__):
            known[x] = np.asarray(x.evaluate(*(known[operand] for operand in x.operands)))
    return [known[root] for root in roots]

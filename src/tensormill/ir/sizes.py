"""This module defines sizes that are known only at run time, as expressions over symbols.

A `Size` stands in for an `int`, in a shape, an attribute or a stride, and type checkers take it for
one. Arithmetic gives a plain `int` whenever the symbols cancel. Three things differ from an `int`:

- `==` tells whether two sizes are always equal, as far as their normal form shows. So `n == 1` and
  `not n` are false for any `Size`, and the general path must also be right for 0 and 1. `same` asks
  whether they are equal in this run.
- `<` and the like give a `Condition` where the symbols' ranges do not decide. `require` makes a
  check at run time of one, and a kernel can branch on it.
- Anything else that needs the number, such as `range`, `min` or `if`, raises `OpenSizeError`.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

from tensormill.errors import UnsupportedError
from tensormill.tensors import SIZE_FUNCTIONS, Ints, ceil_div

# No size is further from zero than this. A larger number in the data counts as this.
LARGEST = 1 << 60
# How many minima, maxima and quotients in one sum are taken apart, to bound it.
_DEPTH = 3
_LONG_TEXT = 120
Bounds = tuple[int, int]


class OpenSizeError(UnsupportedError):
    """A size that is open is needed while compiling."""


@dataclass(frozen=True)
class Symbol:
    """A symbol is an input's axis, a loop's counter, or a number that the data gives."""

    name: str
    low: int
    high: int
    # What layouts and methods are chosen for.
    typical: int
    # The loop body in which it has a value.
    region: Ints = ()

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    @property
    def size(self) -> int:
        return self.low if self.low == self.high else Size.of({(self,): 1})


@dataclass(frozen=True, eq=False)
class Call:
    """A call is one of `FUNCTIONS` on two sizes, which a sum of products cannot express."""

    function: str
    x: int
    y: int

    def __str__(self) -> str:
        return f"{self.function}({self.x}, {self.y})"

    @cached_property
    def key(self) -> str:
        """Return its text, or a digest of that if it is long."""
        text = f"{self.function}({_key(self.x)}, {_key(self.y)})"
        return text if len(text) < _LONG_TEXT else hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return symbols_in((self.x, self.y))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.key, self.symbols) == (other.key, other.symbols)

    @cached_property
    def bounds(self) -> Bounds:
        (a, b), (c, d) = bounds(self.x), bounds(self.y)
        if self.function == "div":
            ends = [n // m for n in (a, b) for m in (max(c, 1), max(d, 1))]
            return min(ends), max(ends)
        if self.function == "broadcast":
            return min(a, c), max(b, d)
        return (min(a, c), min(b, d)) if self.function == "min" else (max(a, c), max(b, d))

    @property
    def size(self) -> int:
        return Size.of({(self,): 1})


# What random operators draw from: the seed that a model was loaded with, and its runs since.
RANDOM_SYMBOLS = SEED, RUNS = Symbol("seed", 0, LARGEST, 0), Symbol("runs", 0, LARGEST, 0)
Atom = Symbol | Call
Product = tuple[Atom, ...]
Terms = Mapping[Product, int]

if TYPE_CHECKING:
    _Number = int
else:
    _Number = object


def _terms(x: int) -> Terms:
    return x.terms if isinstance(x, Size) else {(): int(x)} if x else {}


def _key(x: int | Atom) -> str:
    return x.key if isinstance(x, Size | Call) else str(x)


def _rank(product: Product) -> tuple[int, list[str]]:
    return -len(product), [*map(_key, product)]


class Size(_Number):
    """A size is a sum of products of atoms, each with a whole coefficient."""

    terms: Terms

    @staticmethod
    def of(terms: Terms) -> int:
        kept = sorted(filter(terms.__getitem__, terms), key=_rank)
        if not any(kept):
            return terms.get((), 0)
        size = Size()
        size.terms = {product: terms[product] for product in kept}
        return size

    def text(self, name: Callable[[Atom], str]) -> str:
        def term(product: Product, factor: int) -> str:
            factors = [str(abs(factor))] * (abs(factor) != 1 or not product)
            return f"{'-' if factor < 0 else '+'} " + "*".join([*factors, *map(name, product)])

        return " ".join(term(*item) for item in self.terms.items()).removeprefix("+ ")

    @cached_property
    def key(self) -> str:
        return self.text(_key)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        atoms = (atom for product in self.terms for atom in product)
        inner = ([x] if isinstance(x, Symbol) else x.symbols for x in atoms)
        return tuple({symbol: None for found in inner for symbol in found})

    @cached_property
    def bounds(self) -> Bounds:
        return _lowest(self, _DEPTH), -_lowest(-self, _DEPTH)

    @property
    def atom(self) -> Atom | None:
        """Return the atom, if the size is no more than that."""
        (product, factor), *others = self.terms.items()
        return product[0] if not others and factor == len(product) == 1 else None

    def __repr__(self) -> str:
        return self.text(str)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and (self is other or self.terms == other.terms)

    def __bool__(self) -> bool:
        return True

    def __add__(self, other: int) -> int:
        if not isinstance(other, Size | Integral):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return Size.of(total)

    def __mul__(self, other: int) -> int:
        if not isinstance(other, Size | Integral):
            return NotImplemented
        total: Counter[Product] = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                total[tuple(sorted(left + right, key=_key))] += a * b
        return Size.of(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return self * -1

    def __sub__(self, other: int) -> int:
        return self + -other if isinstance(other, Size | Integral) else NotImplemented

    def __rsub__(self, other: int) -> int:
        return -self + other

    def __abs__(self) -> int:
        return larger(self, -self)

    def __floordiv__(self, other: int) -> int:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _quotient(other, self)

    def __mod__(self, other: int) -> int:
        return self - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - other // self * self

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __ge__(self, other: int) -> bool:
        return holds(self - other) if isinstance(other, Size | Integral) else NotImplemented

    def __le__(self, other: int) -> bool:
        return holds(other - self) if isinstance(other, Size | Integral) else NotImplemented

    def __gt__(self, other: int) -> bool:
        return holds(self - other - 1) if isinstance(other, Size | Integral) else NotImplemented

    def __lt__(self, other: int) -> bool:
        return holds(other - self - 1) if isinstance(other, Size | Integral) else NotImplemented

    def _refuse(self, *_: object) -> NoReturn:
        raise OpenSizeError(f"the size {self} must be known when compiling")

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = __pow__ = _refuse


@dataclass(frozen=True)
class Condition:
    """A condition holds in the runs in which its slack is not negative."""

    slack: int
    # The two sizes, if it says that they are equal.
    equal: tuple[int, int] | None = None

    def __bool__(self) -> NoReturn:
        names = " and ".join(map(str, symbols_in([self.slack])))
        raise OpenSizeError(f"the size {names} must be known when compiling")

    def __and__(self, other: bool) -> Any:
        return holds(smaller(self.slack, slack_of(other))) if other is not True else self

    def __or__(self, other: bool) -> Any:
        return holds(larger(self.slack, slack_of(other))) if other is not False else self

    __rand__, __ror__ = __and__, __or__


def holds(slack: int, equal: tuple[int, int] | None = None) -> Any:
    """Return whether a size is at least 0: a `bool` if its range decides, or a `Condition`."""
    low, high = bounds(slack)
    return low >= 0 if low >= 0 or high < 0 else Condition(slack, equal)


def slack_of(condition: object) -> int:
    return condition.slack if isinstance(condition, Condition) else 0 if condition else -1


def negation(condition: object) -> Any:
    return holds(-1 - slack_of(condition))


def same(x: int, y: int) -> Any:
    """Return whether two sizes are equal in a run, as `holds` does."""
    return x == y or holds(smaller(x - y, y - x), (x, y))


def surely(condition: object) -> bool:
    return not isinstance(condition, Condition) and bool(condition)


def indicator(condition: object) -> int:
    """Return 1 where a condition holds, and else 0."""
    return clipped(slack_of(condition) + 1, 0, 1)


def is_open(*sizes: object) -> bool:
    return Size in map(type, sizes)


def symbols_in(sizes: Iterable[object]) -> tuple[Symbol, ...]:
    return tuple({s: None for size in sizes if isinstance(size, Size) for s in size.symbols})


def bounds(x: int) -> Bounds:
    return x.bounds if isinstance(x, Size) else (int(x), int(x))


@lru_cache(1 << 14)
def _gap(x: int, y: int) -> Bounds:
    return bounds(x - y)


def smaller(x: int, y: int) -> int:
    low, high = _gap(x, y)
    return x if high <= 0 else y if low >= 0 else Call("min", *sorted((x, y), key=_key)).size


def larger(x: int, y: int) -> int:
    low, high = _gap(x, y)
    return x if low >= 0 else y if high <= 0 else Call("max", *sorted((x, y), key=_key)).size


def clipped(x: int, low: int, high: int) -> int:
    return smaller(larger(x, low), high)


def as_atom(x: int) -> int:
    """Return the same size as one atom, so that its products are not multiplied out."""
    return Call("max", x, x).size if isinstance(x, Size) and not x.atom else x


def is_long(x: int) -> bool:
    return isinstance(x, Size) and len(str(x)) > _LONG_TEXT


def known_factor(x: int) -> int:
    """Return the largest number that surely divides a size."""
    return math.gcd(*_terms(x).values())


def cannot_stretch(size: int, to: int) -> bool:
    """Tell whether broadcasting can only leave an axis as it is, since it is 1 only if `to` is."""
    return surely(size >= 2) or surely((size >= smaller(to, 2)) & (size <= to))


def broadcast(x: int, y: int) -> int:
    """Return the size that two axes broadcast to, if they do."""
    for one, other in (x, y), (y, x):
        if one == other or other == 1 or _has_met(one, other):
            return one
    for one, other in (x, y), (y, x):
        if not is_open(one) or surely((other <= one) & (other >= smaller(one, 1))):
            return one
    return Call("broadcast", *sorted((x, y), key=_key)).size


def _has_met(x: int, y: int) -> bool:
    """Tell whether `x` comes of broadcasting `y` with something."""
    for inner, is_part in (x, any), (y, all):
        if isinstance(inner, Size) and isinstance(call := inner.atom, Call):
            pairs = [(n, y) if inner is x else (x, n) for n in (call.x, call.y)]
            if call.function == "broadcast" and is_part(a == b or _has_met(a, b) for a, b in pairs):
                return True
    return False


def _quotient(x: int, y: int) -> int:
    """Divide, rounding down. An open divisor below 1 counts as 1."""
    if isinstance(y, Size):
        exact = _exact_quotient(x, y)
        return Call("div", x, y).size if exact is None else exact
    if y < 0 or not isinstance(x, Size):
        return _quotient(-x, -y) if y < 0 else x // y
    whole = Size.of({product: n // y for product, n in x.terms.items() if not product or not n % y})
    if not isinstance(rest := x - whole * y, Size):
        return whole
    common = math.gcd(y, *(n for product, n in rest.terms.items() if product))
    rest, y = Size.of({product: n // common for product, n in rest.terms.items()}), y // common
    constant = _terms(rest).get((), 0)
    inner = bare.atom if isinstance(bare := rest - constant, Size) else None
    if isinstance(inner, Call) and inner.function == "div" and not is_open(inner.y):
        return whole + (inner.x + constant * inner.y) // (inner.y * y)
    low, high = (call := Call("div", rest, y)).bounds
    return whole + (low if low == high else call.size)


def _exact_quotient(x: int, y: Size) -> int | None:
    """Divide as polynomials, or return None if that leaves a remainder."""
    (leading, divisor), total = next(iter(y.terms.items())), 0
    while x:
        product, factor = next(iter(_terms(x).items()))
        if factor % divisor or Counter(leading) - Counter(product):
            return None
        left = tuple((Counter(product) - Counter(leading)).elements())
        step = Size.of({left: factor // divisor})
        x, total = x - step * y, total + step
    return total


FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "div": lambda x, y: _quotient(x, y if is_open(y) else max(y, 1)),
    "min": smaller,
    "max": larger,
    "broadcast": broadcast,
}


def substituted(x: int, new: Callable[[Atom], int | None]) -> int:
    """Return a size with each atom replaced for which `new` gives another size."""

    def replaced(atom: Atom) -> int:
        if (found := new(atom)) is not None:
            return found
        if isinstance(atom, Symbol):
            return atom.size
        return FUNCTIONS[atom.function](substituted(atom.x, new), substituted(atom.y, new))

    if not isinstance(x, Size):
        return x
    return sum(factor * math.prod(map(replaced, product)) for product, factor in x.terms.items())


def value_of(x: int, known: Mapping[Symbol, int], least: int = 0) -> int:
    """Compute a size. An unknown symbol has its typical value, or `least` if that is more."""
    if not isinstance(x, Size):
        return x
    total = 0
    for product, term in x.terms.items():
        for atom in product:
            if isinstance(atom, Call):
                operands = value_of(atom.x, known, least), value_of(atom.y, known, least)
                term *= SIZE_FUNCTIONS[atom.function](*operands)
            else:
                term *= known[atom] if atom in known else max(atom.typical, least)
        total += term
    return total


def typical(x: int, least: int = 0) -> int:
    return value_of(x, {}, least)


@lru_cache(1 << 16)
def _lowest(x: int, depth: int) -> int:
    """Return a lower bound. Taking calls apart lets their operands cancel with other terms."""
    low, calls = 0, []
    for product, factor in _terms(x).items():
        ends = {factor}
        for atom in product:
            ends = {end * n for end in (min(ends), max(ends)) for n in atom.bounds}
        low += min(ends)
        if len(product) == 1 and isinstance(product[0], Call):
            calls.append((product[0], factor))
    has_others = len(_terms(x).keys() - {()}) > 1
    for call, factor in calls[:depth] if has_others else ():
        rest = x - factor * call.size
        if call.function != "div":
            cases = [_lowest(rest + factor * side, depth - 1) for side in (call.x, call.y)]
            is_beyond_both = call.function == ("max" if factor > 0 else "min")
            low = max(low, max(cases) if is_beyond_both else min(cases))
        elif not is_open(call.y):
            scaled = rest * call.y + factor * (call.x - (call.y - 1) * (factor > 0))
            low = max(low, ceil_div(_lowest(scaled, depth - 1), call.y))
    return low

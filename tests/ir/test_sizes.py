"""Expressions over open sizes give what the same arithmetic gives on numbers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensormill.ir import sizes
from tensormill.ir.size_parser import parse_size
from tensormill.ir.sizes import Symbol

SYMBOLS = Symbol("a", 0, 40, 1), Symbol("b", 1, 9, 1), Symbol("c", -5, 5, 0)
A, B, _ = (symbol.size for symbol in SYMBOLS)
# For sizes, and for numbers.
OPERATIONS = [
    *((x, x) for x in (operator.add, operator.sub, operator.mul)),
    (sizes.smaller, min),
    (sizes.larger, max),
    (lambda x, y: x // sizes.larger(y, 1), lambda x, y: x // max(y, 1)),
    (lambda x, y: x % sizes.larger(y, 1), lambda x, y: x % max(y, 1)),
    (lambda x, y: sizes.indicator(x < y), operator.lt),
    (lambda x, y: sizes.indicator(sizes.same(x, y)), operator.eq),
]
TREES = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(-4, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)
POINTS = st.fixed_dictionaries({symbol: st.integers(*symbol.bounds) for symbol in SYMBOLS})


def computed(tree, point=None):
    if isinstance(tree, Symbol):
        return point[tree] if point else tree.size
    if isinstance(tree, int):
        return tree
    ways, *operands = tree
    return ways[bool(point)](*(computed(x, point) for x in operands))


@settings(max_examples=400)
@given(TREES, POINTS)
def test_simplifying_keeps_the_value_and_the_bounds_hold_it(tree, point):
    size, expected = computed(tree), computed(tree, point)
    low, high = sizes.bounds(size)
    assert low <= expected <= high
    assert sizes.value_of(size, point) == sizes.substituted(size, point.get) == expected
    assert parse_size(repr(size), {symbol.name: symbol for symbol in SYMBOLS}) == size


def test_what_cancels_is_a_plain_number():
    assert [A * B * 12 // (A * B), (2 * A + 5) // 2 - A, A // 2 // 2 - A // 4] == [12, 2, 0]


def test_a_decision_that_needs_the_number_is_refused():
    assert A <= 40 and not B < 1
    for use in lambda: range(A), lambda: min(A, B), lambda: 1 / A:
        with pytest.raises(sizes.OpenSizeError, match="must be known when compiling"):
            use()

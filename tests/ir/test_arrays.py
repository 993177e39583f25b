"""The evaluator's own ways to a product and to erf give what the plain ones do."""

import math

import numpy as np
import pytest

from tensormill.ir.erf import erf
from tensormill.ir.ops.linear import product
from tensormill.targets.threads import side_by_side


def test_erf_in_float32_is_the_rounded_function():
    rng = np.random.default_rng(0)
    special = [0, -0.0, 4, -4, 1e30, np.inf, -np.inf, np.nan]
    x = np.float32([*rng.normal(0, 2, 20_000), *10 ** rng.uniform(-44, 1, 2_000), *special])
    expected = np.float32([*map(math.erf, x.tolist())])
    np.testing.assert_array_equal(erf(x), expected)
    assert np.signbit(erf(x)[:-1]).tolist() == np.signbit(expected[:-1]).tolist()


@pytest.mark.parametrize(
    ("left", "right"),
    [((701, 300), (300, 203)), ((3, 1, 101, 200), (2, 200, 303)), ((2, 1 << 23), (1 << 23, 2))],
)
def test_a_shared_product_is_whole_on_any_thread(left, right):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-1, 2, shape, np.int8).astype(np.float32) for shape in (left, right))
    for found in product(x, y), *side_by_side(lambda _: product(x, y), range(3)):
        np.testing.assert_array_equal(found, x @ y)


def test_a_shared_product_overflows_as_quietly_as_its_caller_asks():
    x = np.full((400, 400), 1e30, np.float32)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        product(x, x)

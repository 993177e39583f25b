"""This module holds vector versions of the float32 functions that networks spend time in.

The coefficients are minimax fits of the relative error. Each function is within 1e-6 of the
true value, relatively, and treats infinities and NaN as the C library does.
"""

import math
from collections.abc import Sequence

from tensormill.tensors import F32, I32
from tensormill_codegen.kernel.values import Vector

# ln 2 in two parts. The first is short, so that its product with a whole number is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**23
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127

_EXP = (1, 1, 0.499999934, 0.166665206, 0.0416683879, 0.00836871522, 0.00138146018)
# Twice the function, in powers of x².
_ATANH = [2 / k for k in (1, 3, 5, 7, 9)]
# x P(x²) / Q(x²), and from where the function rounds to 1.
_ERF = (
    (1.12837911, 0.187899783, 0.0524799749, 0.00367401727, 0.000285676302, 2.1082592e-06),
    (1, 0.499854714, 0.113129817, 0.0147850672, 0.00114552106, 3.87317777e-05),
    3.85,
)
_TANH = (
    (1, 0.134004697, 0.0035187474, 2.0993888e-05, 1.3897707e-08),
    (1, 0.467337906, 0.0259649064, 0.000332365336, 7.99655822e-07),
    8.7,
)


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """Return `m` and the float `n + _ROUNDER`, where exp(x) = m 2^n."""
    if x.kb.may_reorder_sums:
        n = (x * (1 / math.log(2))).apply("math.roundeven")
        # The bound is never reached. It keeps the two parts of ln 2 from being merged.
        rest = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x).at_most(1))
        return polynomial(rest, _EXP), n + _ROUNDER
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    return polynomial(n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x)), _EXP), rounded


def _power_of_two(n: Vector) -> Vector:
    """Return 2 to the power `n`, of which only the low 9 bits count."""
    return ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).bits_as(F32)


def exp(x: Vector) -> Vector:
    mantissa, rounded = _split_exp(x.at_least(-105).at_most(89))
    n = rounded.bits_as(I32) - rounded.like(_ROUNDER).bits_as(I32)
    # In two factors, so that results overflow and become denormal where they should.
    return mantissa * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def expm1(x: Vector) -> Vector:
    series = x * polynomial(x, [1 / math.factorial(k) for k in range(1, 9)])
    return (abs(x) < 0.4).select(series, exp(x) - 1)


def exp_of_negative(x: Vector) -> Vector:
    """Compute a quicker `exp` for softmax: `x` is not above 0, and denormal results become 0."""
    if x.kb.has_scalars and (found := x.kb.quick("exp2", x * (1 / math.log(2)))):
        return found
    # At the bound the exponent's field is 0, so the power of two is 0.
    mantissa, rounded = _split_exp(x.at_least(-88))
    return mantissa * _power_of_two(rounded.bits_as(I32))


def _saturating(x: Vector, fit: tuple[Sequence[float], Sequence[float], float]) -> Vector:
    numerator, denominator, limit = fit
    square = x * x
    above, below = x * polynomial(square, numerator), polynomial(square, denominator)
    ratio = x.kb.quick("div", above, below) or above / below
    return (square > limit**2).select(x, ratio).at_least(-1).at_most(1)


def erf(x: Vector) -> Vector:
    return _saturating(x, _ERF)


def tanh(x: Vector) -> Vector:
    return _saturating(x, _TANH)


def log(x: Vector) -> Vector:
    denormal = x < 2.0**-126
    bits = denormal.select(x * 2.0**_MANTISSA_BITS, x).bits_as(I32)
    # x = m 2^n, with m between the roots of a half and of two.
    n = (bits - x.like(math.sqrt(0.5)).bits_as(I32)) >> _MANTISSA_BITS
    m = (bits - (n << _MANTISSA_BITS)).bits_as(F32)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, _ATANH)
    result = denormal.select(n - _MANTISSA_BITS, n).to(F32).fma(math.log(2), series)
    special = x.equals(0).select(x.like(-math.inf), (x < 0).select(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    total = x + 1
    if x.kb.may_reorder_sums:
        s = x / (x + 2)
        return (abs(x) < 0.25).select(s * polynomial(s * s, _ATANH), log(total))
    # The quotient undoes the rounding of the sum.
    corrected = log(total) * (x / (total - 1))
    return (total.equals(1) | x.equals(math.inf)).select(x, corrected)

"""This module emits the C library's other float32 functions, for chips that lack it.

Each is within 2e-6 of the true value, relatively. `pow` also has the error of its exponent's
product with the logarithm.
"""

import math
from collections.abc import Callable

import numpy as np

from tensormill.tensors import F32, I64
from tensormill_codegen.kernel.values import Vector
from tensormill_codegen.numerics.functions import exp, expm1, log, log1p, polynomial

_U32, _U64 = np.dtype(np.uint32), np.dtype(np.uint64)
_SIGN, _MANTISSA_BITS = 1 << 31, 23
# 2^168 / 2π, which is as many bits as the largest float needs.
_INVERSE_TURN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F
# From here, 1 is lost beside the square.
_LARGE = 4096
_SINE, _COSINE = (
    [(-1) ** k / math.factorial(2 * k + odd) for k in range(6)] for odd in (True, False)
)


def _negated_as(x: Vector, sign: Vector) -> Vector:
    return (x.bits_as(_U32) ^ (sign.bits_as(_U32) & _SIGN)).bits_as(F32)


def _sqrt(x: Vector) -> Vector:
    return (x >= 0).select(x.apply("math.sqrt"), math.nan)


def _parts(x: Vector) -> tuple[Vector, Vector]:
    """Return integers `m` and `e`, where |x| = m 2^(e - 150)."""
    bits = abs(x).bits_as(_U32)
    exponent = (bits >> _MANTISSA_BITS).at_least(1)
    return (bits - ((exponent - 1) << _MANTISSA_BITS)).to(_U64), exponent.to(_U64)


def cosh(x: Vector) -> Vector:
    root = exp(abs(x) * 0.5)  # so that it overflows only where the result does
    return (abs(x) < 20).select(x.like(0.5) / (root * root), 0) + (root * 0.5) * root


def sinh(x: Vector) -> Vector:
    grown = expm1(abs(x))
    return _negated_as((abs(x) < 20).select((grown + grown / (grown + 1)) * 0.5, cosh(x)), x)


def _log_of_twice(x: Vector, otherwise: Vector) -> Vector:
    return (x > _LARGE).select(log(x) + math.log(2), log1p(otherwise))


def asinh(x: Vector) -> Vector:
    return _negated_as(_log_of_twice(abs(x), abs(x) + x * x / (_sqrt(x * x + 1) + 1)), x)


def acosh(x: Vector) -> Vector:
    return (x >= 1).select(_log_of_twice(x, (x - 1) + _sqrt((x - 1) * (x + 1))), math.nan)


def atanh(x: Vector) -> Vector:
    return _negated_as(log1p(abs(x) * 2 / (-abs(x) + 1)) * 0.5, x)


def atan(x: Vector) -> Vector:
    size = abs(x)
    is_high, is_middle = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    small = is_high.select(x.like(-1) / size, is_middle.select((size - 1) / (size + 1), size))
    start = is_high.select(x.like(math.pi / 2), is_middle.select(x.like(math.pi / 4), 0))
    series = polynomial(small * small, [(-1) ** k / (2 * k + 1) for k in range(9)])
    return _negated_as(small.fma(series, start), x)


def asin(x: Vector) -> Vector:
    return atan(x / _sqrt((-x + 1) * (x + 1)))


def acos(x: Vector) -> Vector:
    return atan(_sqrt((-x + 1) / (x + 1))) * 2


def _sine_and_cosine(x: Vector) -> tuple[Vector, Vector]:
    """Return the sine and the cosine.

    The angle is reduced in integers, as a 64-bit fraction of a turn, so any size is exact.
    """
    mantissa, exponent = _parts(x)
    shift = exponent.like(254) - exponent.at_least(126).at_most(254)
    words = [shift.like((_INVERSE_TURN >> 64 * n) % 2**64) for n in range(4)]
    low, high = (
        (shift < 64).select(words[n], (shift < 128).select(words[n + 1], words[n + 2]))
        for n in range(2)
    )
    turns = mantissa * ((low >> (shift & 63)) | ((high << 1) << (~shift & 63)))
    is_small = abs(x) < 0.5
    quarter = is_small.select(turns.like(0), (turns + 2**61) >> 62)
    rest = (turns - (quarter << 62)).bits_as(I64).to(F32) * (math.tau / 2**64)
    angle = is_small.select(abs(x), (abs(x) < math.inf).select(rest, math.nan))
    sine, cosine = angle * polynomial(angle * angle, _SINE), polynomial(angle * angle, _COSINE)
    is_odd, is_late = (quarter & 1).equals(1), quarter >= 2
    sine, cosine = is_odd.select(cosine, sine), is_odd.select(-sine, cosine)
    return _negated_as(is_late.select(-sine, sine), x), is_late.select(-cosine, cosine)


def power(x: Vector, y: Vector) -> Vector:
    is_whole = y.apply("math.floor").equals(y)
    size = abs(x).equals(1).select(x.like(1), exp(y * log(abs(x))))
    # Small whole powers are products, so that 10² is exactly 100.
    count, factor, product = (abs(y) < 16).select(abs(y), 0).to(_U32), abs(x), x.like(1)
    for bit in range(4):
        product = ((count >> bit) & 1).equals(1).select(product * factor, product)
        factor = factor * factor
    product = (y < 0).select(x.like(1) / product, product)
    size = (is_whole & (abs(y) < 16)).select(product, size)
    is_odd = is_whole & ~(y * 0.5).apply("math.floor").equals(y * 0.5)
    has_none = ((x < 0) & (x > -math.inf) & ~is_whole) | (y.is_nan() & ~x.equals(1))
    return has_none.select(x.like(math.nan), is_odd.select(_negated_as(size, x), size))


def fmod(x: Vector, y: Vector) -> Vector:
    """Compute the exact remainder, by long division of the mantissas."""
    (rest, high), (divisor, low) = _parts(x), _parts(y)
    left, divisor = high.at_least(low) - low, divisor.at_least(1)
    for _ in range(7):  # for the 253 places that two floats can be apart
        step = left.at_most(40)
        rest, left = (rest << step) % divisor, left - step
    # 2^(low - 150), in two factors that are not denormal.
    halves = ((n + 52).to(_U32) << _MANTISSA_BITS for n in (low >> 1, low - (low >> 1)))
    size = rest.to(F32) * next(halves).bits_as(F32) * next(halves).bits_as(F32)
    result = (abs(x) < abs(y)).select(x, _negated_as(size, x))
    return ((abs(x) < math.inf) & (abs(y) > 0)).select(result, math.nan)


STAND_INS: dict[str, Callable[..., Vector]] = {
    **{f.__name__: f for f in (sinh, cosh, asinh, acosh, atanh, asin, acos, atan)},
    "sin": lambda x: _sine_and_cosine(x)[0],
    "cos": lambda x: _sine_and_cosine(x)[1],
    "tan": lambda x: Vector.__truediv__(*_sine_and_cosine(x)),
    "pow": power,
    "fmod": fmod,
}

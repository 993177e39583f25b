"""Judges outputs against what was expected."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tensormill.tensors import Array, DType, format_shape, is_float
from tensormill.v1.report_pb2 import Comparison, Difference
from tensormill.v1.stages_pb2 import Deviation

PASSED, FAILED, INCONCLUSIVE, NOT_MADE = "passed", "failed", "inconclusive", "not-made"
# What each comparison is of, by its name.
COMPARED = {
    "import": "imported model against ONNX Runtime",
    "export": "imported model against the framework's outputs",
    "optimize": "optimized against imported model",
    "binary": "binary against optimized model",
}
# Relative to an element's size plus the tensor's typical size.
TOLERANCE = 5e-4
_HALF_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
# Masks hold such values, which must not set the scale for the rest of a tensor.
MASK_FLOOR, MASK_MAGNITUDE = -5e3, 1e30
EQUAL_DB = 300.0
# The error where a number has become NaN or infinite. JSON has no infinity.
LOST = float(np.finfo(float).max)
# How far beyond the measured effect of rounding a difference may go and still be put down to it.
_NOISE_MARGIN = 3


def tolerance(dtype: DType) -> float:
    """For a float that has passed through this type."""
    return _HALF_TOLERANCES.get(dtype.name, TOLERANCE)


def typical_size(x: Array) -> float:
    ordinary = x[(x > MASK_FLOOR) & (x < MASK_MAGNITUDE)]
    return float(np.abs(ordinary).mean(dtype=float)) if ordinary.size else 0.0


def deviation(actual: Array, expected: Array, allowed: float) -> Deviation:
    """Integers must be equal, whatever is allowed."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Deviation(worst=math.inf, share=1)
    a, b = actual.astype(float).ravel(), expected.astype(float).ravel()
    if is_float(expected.dtype):
        with np.errstate(all="ignore"):
            errors = np.abs(a - b) / (np.abs(b) + typical_size(b) + np.finfo(np.float32).tiny)
        errors[np.isnan(errors)] = math.inf
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        beyond = np.count_nonzero(errors > allowed)
    else:
        errors, beyond = np.abs(a - b), np.count_nonzero(actual != expected)
    return Deviation(worst=errors.max(initial=0), share=beyond / max(errors.size, 1))


def is_all_nan(x: Array) -> bool:
    return bool(is_float(x.dtype) and x.size and np.isnan(x).all())


def difference(name: str, actual: Array, expected: Array) -> Difference:
    if actual.shape != expected.shape or is_all_nan(expected):
        return Difference(name=name)
    a, b = actual.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(b)
    if not np.isfinite(a[finite]).all():
        return Difference(name=name, cosine=0, sqnr_db=-EQUAL_DB, max_error=LOST)
    # Scaled, so that squares cannot overflow.
    scale = max(np.abs(a[finite]).max(initial=0), np.abs(b[finite]).max(initial=0)) or 1.0
    a, b = a[finite] / scale, b[finite] / scale
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    signal, noise = np.square(b).sum(), np.square(a - b).sum()
    sqnr = 10 * math.log10(max(signal / noise, 1e-30)) if noise else EQUAL_DB
    return Difference(
        name=name,
        cosine=min(a @ b / norms, 1) if norms else float(not noise),
        sqnr_db=min(sqnr, EQUAL_DB),
        max_error=min(np.abs(a - b).max(initial=0) * scale, LOST),
    )


def differences(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> list[Difference]:
    return [difference(name, array, expected[name]) for name, array in actual.items()]


def compare(
    name: str,
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    tolerances: Mapping[str, float],
    noise: Callable[[], Mapping[str, Deviation]] = dict,
) -> Comparison:
    """`noise` tells how far rounding can move each output. It is asked only after a mismatch."""
    result = Comparison(name=name, verdict=PASSED, outputs=differences(actual, expected))
    deviations = {key: deviation(actual[key], expected[key], tolerances[key]) for key in actual}
    off = {key: found for key, found in deviations.items() if found.share}
    if not off:
        if blank := [key for key in actual if is_all_nan(expected[key])]:
            result.verdict = INCONCLUSIVE
            result.detail = f"output {blank[0]!r} is all NaN on these inputs"
        elif not any(array.size for array in actual.values()):
            result.verdict, result.detail = INCONCLUSIVE, "every output is empty"
        return result
    allowed = noise()
    unexplained = [
        key
        for key, found in off.items()
        if key not in allowed
        or found.worst > _NOISE_MARGIN * allowed[key].worst
        or found.share > _NOISE_MARGIN * allowed[key].share
    ]
    key = (unexplained or list(off))[0]
    result.verdict = FAILED if unexplained else INCONCLUSIVE
    result.detail = _describe(key, actual[key], expected[key], off[key])
    if not unexplained:
        result.detail += ", but rounding alone moves it as much on these inputs"
    return result


def _describe(name: str, actual: Array, expected: Array, found: Deviation) -> str:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return (
            f"output {name!r} is {actual.dtype} {format_shape(actual.shape)},"
            f" not {expected.dtype} {format_shape(expected.shape)}"
        )
    count = f"{round(found.share * actual.size)} of {actual.size} elements"
    if math.isinf(found.worst):
        return f"output {name!r} differs in {count}, some by being NaN or infinite"
    largest = difference(name, actual, expected).max_error
    if actual.dtype.kind in "iu":  # two large integers can be the same float
        gaps = np.maximum(actual, expected).reshape(-1) - np.minimum(actual, expected).reshape(-1)
        largest = float(gaps.view(f"u{actual.itemsize}").max())
    return f"output {name!r} differs in {count}, by up to {largest:.3g}"

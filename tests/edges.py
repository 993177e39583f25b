"""The values at which arithmetic goes wrong."""

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import TensorType
from tensormill.tensors import BOOL, is_float

FLOATS = [0, 1e-42, 1e-20, 0.3, 0.5, 1, 1.5, 2.5, 17, 88.7, 100, 300, 7e4, 3e9, 1e19, 3e38, np.inf]


def edge_values(dtype):
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array([*FLOATS, *np.negative(FLOATS, dtype=float), np.nan]).astype(dtype)
    if dtype == BOOL:
        return np.array([False, True])
    info = np.iinfo(dtype)
    numbers = [info.min, -65, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max]
    return np.array([number for number in numbers if number >= info.min], dtype)


def graph_input(name, array):
    return top.Input(name, TensorType(array.dtype, array.shape))


def assert_same(actual, expected, label, rtol=0.0, atol=0.0):
    if is_float(expected.dtype):
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), rtol, atol, err_msg=label
        )
    else:
        np.testing.assert_array_equal(actual, expected, label)

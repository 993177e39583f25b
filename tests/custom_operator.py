"""A model with an operator that only a tile kernel supplies."""

import numpy as np

from support import parsed
from tensormill import tile


@tile.kernel
def scaled_halves(x, gain=1.0):
    rows, width = x.shape[0], x.shape[1] // 2
    low, high = (tile.output((rows, width), x.dtype) for _ in range(2))
    row = tile.grid(rows)
    low[row], high[row] = x[row, :width] * gain, x[row, width:] * gain
    return low, high


def model():
    return parsed(
        """(float[N, 8] x) => (float[N, 4] y) {
            a, b = example.Halves<gain = 0.1>(x)
            c, d = example.Halves<gain = 3.0>(b)
            e = Sub(a, b)
            f, g = example.Halves(e)
            h = Add(d, f)
            y = Concat<axis = 1>(c, h)
        }""",
        "example",
    )


def expected(x):
    a, b = np.split(x * np.float32(0.1), 2, 1)
    return np.concatenate([b[:, :2] * 3, b[:, 2:] * 3 + (a - b)[:, :2]], 1)

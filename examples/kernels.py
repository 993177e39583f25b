"""Four kernels in the tile language, each checked against NumPy.

Usage: python examples/kernels.py [TARGET]
"""

import math
import sys

import numpy as np

from tensormill import tile
from tensormill.tile import Tile


@tile.kernel
def vector_add(x: Tile, y: Tile, size: int = 512) -> Tile:
    out = tile.output(x.shape, x.dtype)
    block = tile.grid(tile.ceil_div(x.shape[0], size))
    tile.copy(x.tile(block, size) + y.tile(block, size), out.tile(block, size))
    return out


@tile.kernel
def fused_matmul(
    a: Tile,
    b: Tile,
    bias: Tile,
    rows: int = 64,
    columns: int = 64,
    depth: int = 16,
    stages: int = 2,
) -> Tile:
    """`relu(a @ b + bias)`, summed in float32."""
    (height, length), width = a.shape, b.shape[1]
    assert (b.shape[0], bias.shape) == (length, (width,))
    out = tile.output((height, width), "f32")
    i, j = tile.grid(tile.ceil_div(height, rows), tile.ceil_div(width, columns))
    total = tile.fragment((rows, columns), "f32")
    for k in tile.loop(tile.ceil_div(length, depth), stages=stages):
        left = tile.shared(a.tile((i, k), (rows, depth)))
        right = tile.shared(b.tile((k, j), (depth, columns)))
        tile.gemm(left, right, total)
    result = tile.maximum(total + bias.tile(j, columns), 0)
    tile.copy(result, out.tile((i, j), (rows, columns)))
    return out


@tile.kernel
def attention(q: Tile, k: Tile, v: Tile, size: int = 16) -> Tile:
    """Causal, on heads x positions x channels. The scores are never stored in full."""
    heads, length, width = q.shape
    out = tile.output(q.shape, "f32")
    head, i = tile.grid(heads, tile.ceil_div(length, size))
    queries = tile.shared(q[head].tile((i, 0), (size, width)))
    peak, mass = tile.fragment((size, 1), fill=-math.inf), tile.fragment((size, 1))
    total = tile.fragment((size, width))
    for j in tile.loop(tile.ceil_div(length, size), stages=2):
        keys = tile.shared(k[head].tile((j, 0), (size, width)))
        values = tile.shared(v[head].tile((j, 0), (size, width)))
        scores = tile.fragment((size, size))
        tile.gemm(queries, keys.T, scores)
        is_past = j * size + tile.arange(size) <= i * size + tile.arange(size)[:, None]
        scores[...] = tile.where(is_past, scores / math.sqrt(width), -math.inf)
        highest = tile.fragment(tile.maximum(peak, tile.max(scores, keepdims=True)))
        scale = tile.fragment(tile.exp(peak - highest))
        scores[...] = tile.exp(scores - highest)
        mass[...] = mass * scale + tile.sum(scores, keepdims=True)
        peak[...] = highest
        total *= scale
        tile.gemm(scores.to(v.dtype), values, total)
    tile.copy(total / mass, out[head].tile((i, 0), (size, width)))
    return out


@tile.kernel
def scheduled_matmul(a: Tile, b: Tile) -> Tile:
    """The loop-level form: what to compute, and then in what loops."""
    assert a.shape[1] == b.shape[0]
    i, j, k = tile.Axis(a.shape[0], "i"), tile.Axis(b.shape[1], "j"), tile.Axis(b.shape[0], "k")
    schedule = tile.Schedule((i, j), a[i, k] * b[k, j], reduce=[k])
    (i_outer, i_inner), (j_outer, j_inner) = schedule.split(i, 8), schedule.split(j, 16)
    k_outer, k_inner = schedule.split(k, 4)
    schedule.reorder(i_outer, j_outer, i_inner, k_outer, k_inner, j_inner)
    schedule.parallel(schedule.fuse(i_outer, j_outer))
    schedule.bind(i_inner, "thread")
    schedule.unroll(k_inner)
    schedule.vectorize(j_inner)
    return schedule.build()


def causal_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2])) * np.tri(q.shape[1])
    return scores @ v / scores.sum(2, keepdims=True)


def cases(precision: str = "f32") -> list[tuple[tile.Kernel, list[np.ndarray], np.ndarray]]:
    """Each kernel, with inputs and what NumPy gives for them."""
    rng = np.random.default_rng(0)
    x, y, a, b, bias, q, k, v = (
        rng.standard_normal(shape, np.float32)
        for shape in (1000, 1000, (100, 70), (70, 90), 90, *[(2, 50, 32)] * 3)
    )
    factors = [each.astype(precision.replace("f", "float")) for each in (a, b, q, k, v)]
    return [
        (vector_add, [x, y], x + y),
        (fused_matmul, [*factors[:2], bias], np.maximum(a @ b + bias, 0)),
        (attention, factors[2:], causal_attention(q, k, v)),
        (scheduled_matmul, [a, b], a @ b),
    ]


def main(target: str = "cpu") -> None:
    for kernel, inputs, expected in cases():
        np.testing.assert_allclose(kernel(*inputs, target=target), expected, 1e-4, 1e-4)
        print(f"{kernel.__name__} matches NumPy on {target}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""This module converts the random operators.

A number is a hash of the seed, the run, the node, the loops' counters and the element's position.
So these are ordinary elementwise ops, and the evaluator draws the same numbers as the binary.
"""

import math
import zlib

import numpy as np

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import BOOL, F32, I32, I64, DType, Ints
from tensormill_frontend.node import Node, converts
from tensormill_frontend.reading import dtype_of

# Those whose result is nothing but what they draw.
RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)
_U32 = np.dtype(np.uint32)


def _mixed(x: Value) -> Value:
    """Scramble 32 bits, with the constants of Chris Wellons's lowbias32."""
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
        x = top.Xor(x, top.ShiftRight(x, x.lift(shift))) * factor
    return x


def uniform(node: Node, shape: Ints, draw: int = 0) -> Value:
    """Return float32 numbers strictly between 0 and 1. A node's own seed replaces the model's."""
    own = node["seed"]
    seed = sizes.SEED.size if own is None else int(np.float32(own).view(_U32))
    name = zlib.crc32(f"{next(node.numbers)} {draw}".encode())
    keys = [top.constant(name, _U32), top.constant(~name, _U32)]
    for number in seed, seed // 2**32, sizes.RUNS.size, *node.counters:
        word = top.cast(top.of_sizes([number], ()), _U32)
        keys = [_mixed(keys[1] + word), _mixed(top.Xor(keys[0], word) + 1)]
    place = top.constant(0, _U32)
    for axis, size in enumerate(shape):
        place = place * size + top.cast(top.iota(size, axis, len(shape)), _U32)
    bits = _mixed(top.Xor(_mixed(place + keys[0]), keys[1]))
    steps = top.cast(top.cast(top.ShiftRight(bits, bits.lift(9)), I32), F32)
    return (steps + 0.5) * 2.0**-23


def _wanted(node: Node, like: Value | None) -> tuple[Ints, DType]:
    dtype = dtype_of(node["dtype"]) if node["dtype"] or not like else like.dtype
    return like.shape if like else node["shape"], dtype


@converts("RandomUniform", "RandomUniformLike", keeps_half_precision=True)
def random_uniform(node: Node, like: Value | None = None) -> Value:
    shape, dtype = _wanted(node, like)
    return top.cast(uniform(node, shape) * (node["high"] - node["low"]) + node["low"], dtype)


@converts("RandomNormal", "RandomNormalLike", keeps_half_precision=True)
def random_normal(node: Node, like: Value | None = None) -> Value:
    """Draw by the method of Box and Muller."""
    shape, dtype = _wanted(node, like)
    radius, angle = top.Sqrt(top.Log(uniform(node, shape)) * -2), uniform(node, shape, 1) * math.tau
    return top.cast(radius * top.Cos(angle) * node["scale"] + node["mean"], dtype)


@converts("Bernoulli", keeps_half_precision=True)
def bernoulli(node: Node, chances: Value) -> Value:
    shape, dtype = _wanted(node, chances)
    return top.cast(top.cast(uniform(node, shape) < top.cast(chances, F32), F32), dtype)


@converts("Multinomial")
def multinomial(node: Node, logits: Value) -> Value:
    require(logits.rank == 2, "its input is not a matrix")
    (batch, classes), count = logits.shape, node["sample_size"]
    totals = top.reshape(top.Scan(top.Softmax(top.cast(logits, F32)), "add"), (batch, 1, classes))
    drawn = uniform(node, (batch, count, 1)) * top.narrow(totals, 2, classes - 1, 1)
    passed = top.reduce(top.cast(totals < drawn, I64), [2])
    return top.cast(top.reshape(passed, (batch, count)), dtype_of(node["dtype"]))


@converts("Dropout")
def dropout(
    node: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> tuple[Value, Value]:
    node.ignore("ratio", "seed")
    share = top.reshape(top.cast(ratio, F32), ()) if ratio else top.constant(0.5, F32)
    share = top.where(top.reshape(training, ()), share, 0) if training else share.lift(0)
    if node.contents.constant(share) == 0:
        return x, top.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)
    keep = uniform(node, x.shape) >= share
    return top.where(keep, x / top.cast(1 - share, x.dtype), 0), keep

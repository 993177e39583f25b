"""This module finds the products that must be summed directly.

Winograd's and Strassen's methods mix neighbours and take them apart again, so a sum that would
have been a whole number, or equal to another, comes out a rounding away from that.
"""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np

from tensormill.ir import top
from tensormill.ir.evaluator import constant_array
from tensormill.ir.graph import Graph, post_order
from tensormill.ir.sizes import typical
from tensormill.ir.value import Value
from tensormill.tensors import F64, Array, is_float
from tensormill.tile.op import Kernel
from tensormill_codegen.targets.cpu.balance import Balanced

_PRODUCTS = top.Conv | top.Matmul | top.Attention
_STEPS = top.Floor | top.Ceil | top.Round | top.Rem | top.TopK | top.Suppress | top.Bitcast
# Weights such as 1/16 and 3/4 give exact sums too. Those that a model has learned need more bits.
_SHORT_BITS, _SMALLEST_SHORT = 10, 2.0**-20
# The transforms must not overflow where the sum itself would not.
_LARGEST_WEIGHT = 2.0**40
# Against an even share of an output's energy: the least that a tap and a channel may have. Trained
# layers stay above these, but for outputs whose weights have decayed to nothing.
_LEAST_TAP, _LEAST_CHANNEL, _DEAD = 1e-3, 1e-5, 1e-6


def is_step(graph: Graph, op: Value) -> bool:
    """Tell whether the least change to a float operand can change the op's result by a lot."""
    if isinstance(op, top.While):  # its states come round to any step in its body
        return any(is_step(graph, inner) for inner in graph.regions[op.body])
    if not op.operands or not is_float(op.operands[0].dtype):
        return False
    if isinstance(op, top.Comparison):
        readers = graph.readers[op]
        return graph.uses[op] > len(readers) or not all(_is_seamless(op, x) for x in readers)
    return isinstance(op, _STEPS | Kernel) or (isinstance(op, top.Cast) and op.to.kind in "iub")


def _is_seamless(comparison: top.Comparison, reader: Value) -> bool:
    """Tell whether the reader picks one of two curves that meet at the threshold, as in Elu."""
    x, threshold = sorted(comparison.operands, key=lambda operand: operand.is_constant)
    if not isinstance(reader, top.Select) or not threshold.is_constant:
        return False
    curves = reader.x, reader.y
    between = post_order(curves, skip=lambda value: value is x or value.is_constant)
    if not all(isinstance(value, top.Elementwise) and is_float(value.dtype) for value in between):
        return False
    whole, own = ([*map(typical, value.shape)] for value in (comparison, x))
    known = {x: np.resize(np.broadcast_to(constant_array(threshold), whole), own)}
    one, other = (constant_array(curve, known) for curve in curves)
    return bool(np.allclose(one, other, rtol=1e-6, atol=0))


def _before_steps(graph: Graph) -> set[Value]:
    """Return the values that reach a step with no inexact product on the way."""
    found: set[Value] = set()
    for value in reversed(graph.values):
        if value.is_constant or not (value in found or is_step(graph, value)):
            continue
        if not isinstance(value, _PRODUCTS) or _has_short_weights(value):
            found.update(x for x in value.operands if is_float(x.dtype))
    return found


def _has_short_weights(op: Value) -> bool:
    weight = op.operands[1]
    is_plain = isinstance(op, top.Conv) or math.prod(weight.shape[:-2]) == 1
    if not (isinstance(op, top.Conv | top.Matmul) and is_plain and weight.is_constant and op.size):
        return False
    weights = by_output(op, weight)
    return _has_short_row(weights, np.abs(weights).max((1, 2), initial=0))


def by_output(op: top.Conv | top.Matmul, weight: Value) -> Array:
    """Return a product's constant weights as outputs, inputs and the cells of the window."""
    array = constant_array(weight)
    if isinstance(op, top.Conv):
        return array.reshape(*array.shape[:2], -1)
    return array.reshape(array.shape[-2:]).T[..., None]


class Exactness:
    """This decides which float products with constant weights may use a method that mixes."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self._before_steps = {x for graph in graphs for x in _before_steps(graph)}
        self.may_mix, self._may_round = cache(self._may_mix), cache(self._rounds_anyway)
        self.balanced = cache(self._balanced)

    def _rounds_anyway(self, op: top.Conv | top.Matmul) -> bool:
        if op in self._before_steps:
            return False
        peaks = np.abs(weights := by_output(op, op.operands[1])).max((1, 2))
        return bool(peaks.max() < _LARGEST_WEIGHT) and not _has_short_row(weights, peaks)

    def _balanced(self, op: top.Conv | top.Matmul) -> Balanced:
        weights = by_output(op, op.operands[1])
        return Balanced.of(weights.transpose(2, 1, 0).reshape(-1, len(weights)))

    def may_pair(self, op: top.Conv | top.Matmul) -> bool:
        """Tell whether every output reads nearly every input, as Winograd's inner product needs."""
        if not self._may_round(op):
            return False
        found = self.balanced(op)
        return found.ignored <= 8 + len(found.gains) // 16

    def _may_mix(self, op: top.Conv | top.Matmul) -> bool:
        if not self._may_round(op):
            return False
        sizes = np.abs(weights := by_output(op, op.operands[1]))
        peaks = sizes.max((1, 2))
        # The run-time checks weigh a whole window or row, and would miss what happens to a part.
        if isinstance(op, top.Conv):
            return peaks.max() == 0 or _reads_evenly(weights[peaks > _DEAD * peaks.max()])
        reads = sizes[peaks > 0].max(2) > 0
        return bool((2 * reads.sum(1) > reads.any(0).sum()).all())


def channel_shares(weights: Array) -> Array:
    """Return for each output each input channel's share of its weights' energy."""
    energies = np.einsum("oic,oic->oi", weights, weights, dtype=F64)
    return np.asarray(energies / energies.sum(1, keepdims=True).clip(1e-300))


def _reads_evenly(weights: Array) -> bool:
    """Tell whether every output reads every tap, and every channel that the others do."""
    channels = channel_shares(weights)
    taps = np.einsum("oic,oic->oc", weights, weights, dtype=F64)
    usual = channels.mean(0)
    is_read = usual > _DEAD**2
    has_taps = (taps >= _LEAST_TAP * taps.mean(1, keepdims=True)).all()
    return bool(has_taps and (channels >= _LEAST_CHANNEL * usual)[:, is_read].all())


def _has_short_row(weights: Array, peaks: Array) -> bool:
    """Tell whether any output's weights are all whole numbers, or all short binary fractions."""
    units = np.minimum(np.ldexp(1.0, np.frexp(peaks)[1] - _SHORT_BITS), 1)[:, None, None]
    # A few inputs rule out nearly every row of a trained layer.
    likely = (peaks >= _SMALLEST_SHORT) & ~(weights[:, :8] % units).any((1, 2))
    return not (weights[likely] % units[likely]).any((1, 2)).all()

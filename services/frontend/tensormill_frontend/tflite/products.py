"""This module converts TFLite's convolutions, matrix products and pooling.

A product is of floats, of floats and int8 weights (dynamic range), or of integers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32, F64, I8, I32, I64, U8, Ints, is_float
from tensormill_frontend import formulas
from tensormill_frontend.formulas import swap_last
from tensormill_frontend.refusing import unless
from tensormill_frontend.tflite import levels
from tensormill_frontend.tflite.model import Scales
from tensormill_frontend.tflite.node import Node, converts, exactly
from tensormill_frontend.windowing import Axis, cell_counts, transposed_convolution, window_fields

# Takes an activation and the weights, and gives sums with the output channels last.
Product = Callable[[Value, Value], Value]
_SAME = 0


def _real(x: Value, scales: Scales | None) -> Value:
    return levels.dequantized(x, scales) if scales else top.cast(x, F32)


def with_float_input(
    x: Value,
    weight: Value,
    scales: Scales | None,
    product: Product,
    axes: Sequence[int],
    is_asymmetric: bool,
) -> Value:
    """Multiply floats. With int8 weights, `x` is quantized over those axes."""
    if scales is None:
        return product(x, top.cast(weight, x.dtype))
    integers, gains = top.cast(formulas.bits_as(weight, I8), I32), top.constant(scales.scale, F32)
    return levels.dynamic_product(x, axes, lambda z: product(z, integers), gains, is_asymmetric)


def _layer(
    node: Node,
    operands: Sequence[Value | None],
    product: Product,
    axes: Sequence[int],
    is_asymmetric: bool,
    positions: Ints = (0, 1, 2),
) -> Value:
    """Return a product with its bias and activation. `positions` are those of the three inputs."""
    x, weight, bias = operands
    assert x and weight
    given, scales, wanted = *map(node.scales, positions[:2]), node.operator.outputs[0].scales
    is_of_bytes = {x.dtype, weight.dtype, node.dtype} <= {I8, U8}
    if is_of_bytes and given and scales and wanted:
        total = product(levels.centred(x, given), levels.centred(weight, scales))
        gain = levels.single(given)[0] * scales.scale.astype(F64) / levels.single(wanted)[0]
        # LiteRT's reference kernel for this one operator rounds once.
        twice = node.kind != "FULLY_CONNECTED"
        gain = gain if np.ptp(gain) else gain[0]
        return levels.as_output(
            node, levels.rescaled(total, bias or 0, *levels.fixed_point(gain), twice)
        )
    if is_float(x.dtype):
        total = with_float_input(top.cast(x, F32), weight, scales, product, axes, is_asymmetric)
    elif given:
        total = product(_real(x, given), _real(weight, scales))
    else:
        total = product(top.cast(x, node.dtype), top.cast(weight, node.dtype))
    if bias:
        total = total + top.cast(
            _real(bias, node.scales(positions[2])) if given else bias, total.dtype
        )
    total = (
        node.activated(total)
        if hasattr(node.operator.options, "fusedActivationFunction")
        else total
    )
    return levels.quantized(total, wanted, node.dtype) if wanted else top.cast(total, node.dtype)


@converts("FULLY_CONNECTED", takes="levels")
def fully_connected(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    unless(not node["weightsFormat"], "shuffled weights")
    _, depth = weight.shape
    rows = x if node["keepNumDims"] else top.reshape(x, (x.size // depth, depth))

    def product(x: Value, weight: Value) -> Value:
        result = top.Matmul(top.with_rank(x, 2), top.transpose(weight, (1, 0)))
        return top.reshape(result, (*x.shape[:-1], weight.shape[0]))

    return _layer(
        node, (rows, weight, bias), product, [rows.rank - 1], node["asymmetricQuantizeInputs"]
    )


@converts("BATCH_MATMUL", takes="levels")
def batch_matmul(node: Node, x: Value, y: Value) -> Value:
    def product(x: Value, y: Value) -> Value:
        return top.Matmul(x, swap_last(y) if node["adjY"] else y)

    x = swap_last(x) if node["adjX"] else x
    return _layer(node, (x, y, None), product, [x.rank - 1], node["asymmetricQuantizeInputs"])


def _axes(node: Node, extents: Ints, window: Ints) -> list[Axis]:
    letters, options = "DHW"[-len(window) :], node.operator.options
    strides = [node[f"stride{x}"] for x in letters]
    dilations = [getattr(options, f"dilation{x}Factor", 1) for x in letters]
    require(min(*strides, *dilations, *window) > 0, "a window setting is below 1")
    axes = [Axis(*fields, 0, 0) for fields in zip(extents, window, strides, dilations, strict=True)]
    return [axis.padded_to_fit() for axis in axes] if node["padding"] == _SAME else axes


def _channels_first(x: Value) -> Value:
    return top.move_axis(x, -1, 1)


# Where each kind of weights has its outputs, its inputs and its window.
_ORDERS = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}


@converts(*_ORDERS, takes="levels")
def convolution(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    _, inputs, *window = (weight.shape[axis] for axis in _ORDERS[node.kind])
    axes, groups = _axes(node, x.shape[1:-1], tuple(window)), int(x.shape[-1]) // inputs

    def product(x: Value, weight: Value) -> Value:
        taps = top.transpose(weight, _ORDERS[node.kind])
        return top.move_axis(
            top.Conv(*window_fields(_channels_first(x), axes), taps, groups), 1, -1
        )

    scales = node.scales(1)
    is_asymmetric = groups > 1 or node.kind != "CONV_2D" or bool(scales and np.ptp(scales.scale))
    return _layer(node, (x, weight, bias), product, range(1, x.rank), is_asymmetric)


@converts("TRANSPOSE_CONV", takes="levels")
def transposed(
    node: Node, shape: Value, weight: Value, x: Value, bias: Value | None = None
) -> Value:
    forwards = _axes(node, node.sizes(shape)[1:3], weight.shape[1:3])
    axes = [replace(axis, size=size) for axis, size in zip(forwards, x.shape[1:])]
    extents = [(axis.before, axis.size) for axis in forwards]

    def product(x: Value, weight: Value) -> Value:
        taps = top.move_axis(weight, -1, 0)
        return top.move_axis(
            transposed_convolution(_channels_first(x), taps, 1, axes, extents), 1, -1
        )

    return _layer(node, (x, weight, bias), product, range(1, x.rank), True, (2, 1, 3))


def _pooled(node: Node, x: Value, combine: str) -> tuple[Value, Value]:
    """Return the pooled tensor, and how many cells each window has."""
    axes = _axes(node, x.shape[1:3], window := (node["filterHeight"], node["filterWidth"]))
    if all((a.size, a.before, a.after) == (a.window, 0, 0) for a in axes):
        return top.reduce(x, (1, 2), combine), x.lift(math.prod(window))
    fields = window_fields(_channels_first(x), axes, top.identity(combine, x.dtype))
    counts = cell_counts(total := top.Pool(*fields, window, combine), axes)
    counts = top.reshape(counts, (*counts.shape, 1)) if counts.rank else counts
    return top.move_axis(total, 1, -1), levels.folded(counts)


@converts("MAX_POOL_2D", takes="levels")
def max_pool(node: Node, x: Value) -> Value:
    result = _pooled(node, x, "max")[0]
    if is_float(x.dtype):
        return node.activated(result)
    (low, high), ends = levels.output_range(node), np.iinfo(x.dtype)
    return result if (low, high) == (ends.min, ends.max) else top.clip(result, low, high)


@converts("AVERAGE_POOL_2D", "L2_POOL_2D")
def average_pool(node: Node, x: Value) -> Value:
    is_plain = node.kind == "AVERAGE_POOL_2D"
    total, counts = _pooled(node, x if is_plain else x * x, "add")
    mean = total / counts
    return node.activated(mean if is_plain else top.Sqrt(mean))


@exactly("AVERAGE_POOL_2D")
def _average_of_levels(node: Node, x: Value) -> Value | None:
    total, cells = _pooled(node, top.cast(x, I32), "add")
    if not isinstance(cells, top.Constant) or cells.array.max() >= 1 << 20:
        return None
    # A multiplier just above the reciprocal rounds ties away from zero.
    shift = 29 + np.frexp(cells.array)[1].astype(I64)
    mean = levels.rescaled(total, 0, (1 << shift) // cells.array + 1, shift, twice=False)
    low, high = levels.output_range(node)
    return replace(mean, low=low, high=high, to=node.dtype)

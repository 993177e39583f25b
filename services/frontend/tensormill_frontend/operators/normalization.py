"""This module converts normalization layers."""

from collections.abc import Sequence

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, require
from tensormill.tensors import F32
from tensormill_frontend.node import Node, converts
from tensormill_frontend.operators.reductions import over_trailing
from tensormill_frontend.refusing import axis_of, unless


def per_channel(parameter: Value, x: Value) -> Value:
    """Line a vector up with axis 1 of `x`."""
    channels = x.shape[1] if x.rank > 1 else 1
    require(
        sizes.same(parameter.size, channels),
        f"{parameter.size} values do not fit {channels} channels",
    )
    return top.reshape(top.cast(parameter, x.dtype), (parameter.size, *[1] * (x.rank - 2)))


def _standardize(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = x - top.mean(x, axes)
    return centred * (1 / top.Sqrt(top.mean(centred * centred, axes) + epsilon))


@converts("BatchNormalization")
def batch_norm(node: Node, x: Value, *parameters: Value) -> Value | tuple[Value, ...]:
    momentum = node["momentum"]
    x = top.expect_axis(x, 1, parameters[0].shape[0]) if x.rank > 1 else x
    spatial = node.get("spatial", 1) or parameters[0].rank == 1
    scale, shift, mean, variance = (per_channel(p, x) if spatial else p for p in parameters)
    running = mean, variance
    if node["training_mode"]:
        others = [axis for axis in range(x.rank) if axis != 1]
        mean = top.mean(x, others)
        variance = top.mean((x - mean) * (x - mean), others)
    result = (x - mean) * (scale / top.Sqrt(variance + node["epsilon"])) + shift
    if not node["training_mode"]:
        return result
    updated = (old * momentum + new * (1 - momentum) for old, new in zip(running, (mean, variance)))
    return result, *(top.reshape(statistic, (statistic.size,)) for statistic in updated)


@converts("InstanceNormalization")
def instance_norm(node: Node, x: Value, scale: Value, shift: Value) -> Value:
    x = top.expect_axis(x, 1, scale.size)
    normed = _standardize(x, range(2, x.rank), node["epsilon"])
    return normed * per_channel(scale, x) + per_channel(shift, x)


@converts("GroupNormalization")
def group_norm(node: Node, x: Value, scale: Value, shift: Value) -> Value:
    node.ignore("stash_type")
    groups = node["num_groups"]
    x = top.expect_axis(x, 1, scale.size) if node.opset >= 21 else x
    grouped = top.reshape(x, top.replaced(x.shape, 1, groups, x.shape[1] // groups))
    normed = _standardize(grouped, range(2, grouped.rank), node["epsilon"])
    # Opset 18 has parameters for each group, and later ones for each channel.
    shape = (groups, scale.size // groups, *[1] * (x.rank - 2))
    return top.reshape(normed * top.reshape(scale, shape) + top.reshape(shift, shape), x.shape)


@converts("LayerNormalization")
def layer_norm(
    node: Node, x: Value, scale: Value, shift: Value | None = None
) -> tuple[Value, Value, Value]:
    unless(node["stash_type"] == 1 or not (node.wants(1) or node.wants(2)), "this stash_type")
    axis, epsilon = axis_of(node["axis"], x.rank), node["epsilon"]
    result = over_trailing(x, axis, lambda rows: top.LayerNorm(rows, epsilon)) * scale
    mean = top.mean(x, range(axis, x.rank))
    spread = top.Sqrt(top.mean((x - mean) * (x - mean), range(axis, x.rank)) + epsilon)
    return (
        top.expect(result if shift is None else result + shift, x.shape),
        top.cast(mean, F32),
        top.cast(1 / spread, F32),
    )


@converts("LpNormalization")
def lp_norm(node: Node, x: Value) -> Value:
    axes = [axis_of(node["axis"], x.rank)]
    require(node["p"] in (1, 2), "p must be 1 or 2")
    norm = top.reduce(top.Abs(x), axes) if node["p"] == 1 else top.Sqrt(top.reduce(x * x, axes))
    return top.where(top.equal(norm, 0), x.lift(0), x / norm)


@converts("LRN")
def local_response_norm(node: Node, x: Value) -> Value:
    size = node["size"]
    require(0 < size < 1 << 16, f"its size is {size}")
    squares = top.pad_axis(x * x, 1, (size - 1) // 2, size // 2)
    total = top.narrow(squares, 1, 0, x.shape[1])
    for start in range(1, size):
        total = total + top.narrow(squares, 1, start, x.shape[1])
    return x / top.Pow(node["bias"] + node["alpha"] / size * total, x.lift(node["beta"]))

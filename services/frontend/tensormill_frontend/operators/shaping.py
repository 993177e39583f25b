"""This module converts the operators that rearrange, cut and pad tensors."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import TensorType, Value, broadcast_shapes, require
from tensormill.tensors import I64, format_shape
from tensormill_frontend.node import Node, axes_of, axis_of, converts

converts("Identity", keeps_half_precision=True)(lambda node, x: x)


@converts("Reshape")
def reshape(node: Node, x: Value, shape: Value) -> Value:
    sizes = list(node.ints(shape, "shape"))
    problem = f"cannot reshape {format_shape(x.shape)} to {sizes}"
    if not node["allowzero"]:
        require(0 not in sizes[x.rank :], problem)
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = -math.prod(sizes)
        require(sizes.count(-1) == 1 and rest > 0 and x.size % rest == 0, problem)
        sizes[sizes.index(-1)] = x.size // rest
    return top.reshape(x, sizes)


def flatten_at(x: Value, axis: int) -> Value:
    require(-x.rank <= axis <= x.rank, f"there is no axis {axis} in rank {x.rank}")
    return top.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


converts("Flatten")(lambda node, x: flatten_at(x, node["axis"]))


@converts("Squeeze")
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.setting("axes", axes)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = axes_of(given, x.rank) if given else ones
    require(set(dropped) <= set(ones), f"cannot squeeze axes {given} of {format_shape(x.shape)}")
    return top.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.setting("axes", axes) or ()
    require(len(set(added := axes_of(given, x.rank + len(given)))) == len(given), "an axis repeats")
    sizes = list(x.shape)
    for axis in sorted(added):
        sizes.insert(axis, 1)
    return top.reshape(x, sizes)


@converts("Transpose")
def transpose(node: Node, x: Value) -> Value:
    return top.transpose(x, node["perm"] or reversed(range(x.rank)))


@converts("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    return top.broadcast(x, broadcast_shapes(x.shape, node.ints(shape, "shape")))


@converts("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    counts = node.ints(repeats, "repeats")
    require(len(counts) == x.rank, "each axis needs a count")
    for axis, count in enumerate(counts):
        shape, size = x.shape, x.shape[axis]
        if count != 1:
            x = top.reshape(x, top.replaced(shape, axis, 1, size))
            x = top.broadcast(x, top.replaced(shape, axis, count, size))
            x = top.reshape(x, top.replaced(shape, axis, count * size))
    return x


@converts("Concat")
def concat(node: Node, *parts: Value) -> Value:
    # PyTorch joins an empty vector to tensors of any rank.
    filled = [part for part in parts if part.size] or list(parts)
    return top.concat(filled, axis_of(node["axis"], filled[0].rank))


def split_into(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    fits = sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0
    require(fits, f"cannot split an axis of {x.shape[axis]} into {list(sizes)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [top.narrow(x, axis, start, size) for start, size in zip(starts, sizes)]


@converts("Split")
def split(node: Node, x: Value, sizes: Value | None = None) -> tuple[Value, ...]:
    axis, count = axis_of(node["axis"], x.rank), len(node.proto.output)
    require(node.get("num_outputs", count) == count, "num_outputs is not its number of outputs")
    chunk = -(-x.shape[axis] // count)
    given = node.setting("split", sizes) or [chunk] * (count - 1) + [
        x.shape[axis] - chunk * (count - 1)
    ]
    require(len(given) == count, "each output needs a size")
    return tuple(split_into(x, axis, given))


@converts("Slice")
def slice_(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, limits = node.setting("starts", starts) or (), node.setting("ends", ends) or ()
    chosen = axes_of(node.setting("axes", axes) or range(len(firsts)), x.rank)
    strides = node.setting("steps", steps) or (1,) * len(firsts)
    for axis, start, end, step in zip(chosen, firsts, limits, strides, strict=True):
        size = x.shape[axis]
        # Going backwards, Python takes nothing from before the first element. ONNX clamps to it.
        taken = range(size)[max(start, -size) : end : step]
        x = top.narrow(x, axis, taken.start, len(taken), step)
    return x


@converts("Pad")
def pad(
    node: Node,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    amounts = node.setting("pads", pads) or ()
    chosen = axes_of(node.setting("axes", axes) or range(x.rank), x.rank)
    require(len(amounts) == 2 * len(chosen), "each axis needs two pads")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, head, tail in zip(chosen, amounts, amounts[len(chosen) :]):
        before[axis], after[axis] = head, tail
    mode, value = node.choice("mode", "constant", "edge", "reflect", "wrap"), node.get("value", 0)
    if mode == "constant":
        return top.pad(x, before, after, top.reshape(fill, ()) if fill and fill.size else value)
    x = top.pad(x, [min(n, 0) for n in before], [min(n, 0) for n in after])
    for axis in chosen:
        grow = max(before[axis], 0), max(after[axis], 0)
        if any(grow):
            TensorType(I64, (x.shape[axis] + sum(grow),))  # refuses a huge pad
            sources = np.pad(np.arange(x.shape[axis]), grow, mode)  # type: ignore[call-overload]
            x = top.Gather(x, top.constant(sources, I64), axis)
    return x


@converts("DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Value:
    (n, c, h, w), block = x.shape, node["blocksize"]
    depth = c // block**2
    if node.choice("mode", "DCR", "CRD") == "DCR":
        x = top.transpose(top.reshape(x, (n, block, block, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = top.transpose(top.reshape(x, (n, depth, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    return top.reshape(x, (n, depth, h * block, w * block))


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Value:
    (n, c, h, w), block = x.shape, node["blocksize"]
    blocks_first = node.choice("mode", "DCR", "CRD") == "DCR"
    x = top.reshape(x, (n, c, h // block, block, w // block, block))
    x = top.transpose(x, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return top.reshape(x, (n, c * block**2, h // block, w // block))


@converts("Trilu")
def triangle(node: Node, x: Value, k: Value | None = None) -> Value:
    diagonal = top.iota(x.shape[-1], 1, 2) - top.iota(x.shape[-2], 0, 2)
    offset = diagonal.lift(0) if k is None else top.reshape(k, ())
    return top.where(diagonal >= offset if node["upper"] else diagonal <= offset, x, 0)

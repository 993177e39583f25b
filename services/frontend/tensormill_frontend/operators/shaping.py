"""This module converts the operators that rearrange, cut and pad tensors."""

import math

from tensormill.ir import sizes, top
from tensormill.ir.value import Value, broadcast_shapes, require
from tensormill.tensors import LONGEST_AXIS, ceil_div, format_shape
from tensormill_frontend.formulas import split_into, tiled
from tensormill_frontend.node import Node, converts
from tensormill_frontend.refusing import axes_of, axis_of, unless

converts("Identity", keeps_half_precision=True)(lambda node, x: x)


@converts("Reshape")
def reshape(node: Node, x: Value, shape: Value) -> Value:
    wanted = list(node.ints(shape, "shape"))
    problem = f"cannot reshape {format_shape(x.shape)} to {wanted}"
    if not node["allowzero"]:
        require(0 not in wanted[x.rank :], problem)
        wanted = [size or x.shape[axis] for axis, size in enumerate(wanted)]
    # The data may say 0 or -1 too. Arithmetic on the inputs' axes is taken at its word.
    unsure = [
        axis
        for axis, size in enumerate(wanted)
        if sizes.bounds(size)[0] < 0 and node.contents.is_measured(size)
    ]
    for axis in unsure if not node["allowzero"] else ():
        given = top.of_sizes([wanted[axis]], ())
        kept = given.lift(x.shape[axis] if axis < x.rank else 0)
        wanted[axis] = node.integer(top.where(top.equal(given, 0), kept, given), "shape")
    if -1 in wanted:
        rest = -math.prod(wanted)
        require(wanted.count(-1) == 1 and (sizes.is_open(rest) or rest > 0), problem)
        wanted[wanted.index(-1)] = x.size // rest
    elif unsure:
        missing = top.of_sizes([x.size // -math.prod(wanted)], ())
        for axis in unsure:
            given = top.of_sizes([wanted[axis]], ())
            wanted[axis] = node.integer(top.where(top.equal(given, -1), missing, given), "shape")
    return top.reshape(x, wanted)


def flatten_at(x: Value, axis: int) -> Value:
    require(-x.rank <= axis <= x.rank, f"there is no axis {axis} in rank {x.rank}")
    return top.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


converts("Flatten")(lambda node, x: flatten_at(x, node["axis"]))


@converts("Squeeze")
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.setting("axes", axes)
    dropped = axes_of(given, x.rank) if given else [n for n in range(x.rank) if x.shape[n] == 1]
    for size in (x.shape[axis] for axis in dropped):
        require(sizes.same(size, 1), f"cannot squeeze axes {given} of {format_shape(x.shape)}")
    for size in filter(sizes.is_open, () if given else x.shape):
        unless(
            node.contents.is_measured(size) or sizes.surely(size > 1),
            "a rank that depends on an open axis",
        )
        require((size < 1) | (size > 1), "a size of 1 here would change the result's rank")
    return top.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.setting("axes", axes) or ()
    require(len(set(added := axes_of(given, x.rank + len(given)))) == len(given), "an axis repeats")
    shape = list(x.shape)
    for axis in sorted(added):
        shape.insert(axis, 1)
    return top.reshape(x, shape)


@converts("Transpose")
def transpose(node: Node, x: Value) -> Value:
    return top.transpose(x, node["perm"] or reversed(range(x.rank)))


@converts("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    return top.broadcast(x, broadcast_shapes(x.shape, node.ints(shape, "shape")))


@converts("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    return tiled(x, node.ints(repeats, "repeats"))


@converts("Concat")
def concat(node: Node, *parts: Value) -> Value:
    # PyTorch joins an empty vector to tensors of any rank.
    filled = [part for part in parts if part.size] or list(parts)
    return top.concat(filled, axis_of(node["axis"], filled[0].rank))


@converts("Split")
def split(node: Node, x: Value, lengths: Value | None = None) -> tuple[Value, ...]:
    axis, count = axis_of(node["axis"], x.rank), len(node.proto.output)
    require(node.get("num_outputs", count) == count, "num_outputs is not its number of outputs")
    chunk = ceil_div(x.shape[axis], count)
    given = node.setting("split", lengths) or [chunk] * (count - 1) + [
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
        size, step = x.shape[axis], sizes.clipped(step, -4 * LONGEST_AXIS, 4 * LONGEST_AXIS)
        require(abs(step) > 0, "its step is zero")
        back = sizes.indicator(step < 0)
        start, end = _position(start, size, 0, back), _position(end, size, -back, back)
        count = sizes.larger(ceil_div((end - start) * (1 - 2 * back), abs(step)), 0)
        if sizes.is_open(step):
            x = top.Gather(x, top.iota(count) * step + start, axis)
        else:
            x = top.narrow(x, axis, start, count, step)
    return x


def _position(given: int, size: int, least: int, back: int) -> int:
    """Return one end of a slice within its axis. A negative one counts from the axis's end."""
    given = sizes.clipped(given, -sizes.LARGEST, sizes.LARGEST)
    return sizes.clipped(given + size * sizes.indicator(given < 0), least, size - back)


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
    x = top.pad(x, [sizes.smaller(n, 0) for n in before], [sizes.smaller(n, 0) for n in after])
    for axis in chosen:
        head, tail, size = (
            sizes.larger(before[axis], 0),
            sizes.larger(after[axis], 0),
            x.shape[axis],
        )
        if not (head or tail):
            continue
        at = top.iota(head + size + tail) - head
        period = at.lift(sizes.larger(size if mode == "wrap" else 2 * size - 2, 1))
        turned = top.Rem(top.Rem(at, period) + period, period)
        sources = {"edge": top.clip(at, 0, size - 1), "wrap": turned}
        x = top.Gather(x, node.folded(sources.get(mode, top.Min(turned, period - turned))), axis)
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

"""This module cuts tensors into parts, and finds what a part of a result needs of its operands."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from tensormill.ir import top
from tensormill.ir.fusion import Group
from tensormill.ir.value import Value
from tensormill.tensors import Ints, ceil_div
from tensormill_codegen.npu.half_precision import operands_read
from tensormill_codegen.placement import parts_of
from tensormill_codegen.views import View

# A range of positions for each axis.
Box = tuple[range, ...]


def whole(shape: Ints) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Ints:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def with_axis(box: Box, axis: int, positions: range) -> Box:
    return (*box[:axis], positions, *box[axis + 1 :])


def cut(view: View, box: Box, held: Box | None = None) -> View:
    """Return that part of a view, which holds all of its tensor or the part `held`."""
    origin = [x.start for x in held] if held else [0] * len(box)
    return view.window(tuple(x.start - first for x, first in zip(box, origin)), shape_of(box))


def pieces(positions: range, count: int, unit: int = 1) -> list[range]:
    """Split the positions into at most `count` pieces, as even as whole units allow."""
    units = ceil_div(len(positions), unit)
    count = min(count, units)
    ends = [unit * ceil_div(units * n, count) for n in range(count + 1)]
    return [positions[start:stop] for start, stop in pairwise(ends)]


def counts_for(shape: Ints, parts: int) -> Ints:
    """Count the pieces to cut each axis into, outermost first, to get at least so many parts."""
    counts = []
    for size in shape:
        counts.append(min(size, parts))
        parts = ceil_div(parts, counts[-1])
    return tuple(counts)


def divided(box: Box, counts: Sequence[int]) -> Iterator[Box]:
    return product(*map(pieces, box, counts))


def blocks(box: Box, most: int) -> Iterator[Box]:
    """Yield parts of about that many positions."""
    return divided(box, counts_for(shape_of(box), ceil_div(size_of(box), max(most, 1))))


def part_of(whole_box: Box, start: Ints, shape: Ints) -> Box | None:
    """Return what a box has of a tensor that lies at `start`, in that tensor's own positions."""
    axes = zip(whole_box, start, shape)
    found = tuple(range(max(x.start - at, 0), min(x.stop - at, n)) for x, at, n in axes)
    return found if all(found) else None


def reads(op: Value, box: Box) -> list[tuple[Value, Box]]:
    operands = operands_read(op)
    match op:
        case top.WindowOp():
            return _window_reads(op, operands, box)
        case top.Matmul() | top.IntMatmul():
            (x, y), depth = operands, range(op.x.shape[-1])
            rows, columns = (*box[:-1], depth), (*box[:-2], depth, box[-1])
            return [(x, _broadcast_from(x, rows)), (y, _broadcast_from(y, columns))]
        case top.Reduce(x, axes):
            return [(x, tuple(range(n) if i in axes else box[i] for i, n in enumerate(x.shape)))]
        case top.Concat() | top.Pad():
            parts = ((x, part_of(box, start, x.shape)) for x, start in parts_of(op))
            fill = [(op.fill, ())] if isinstance(op, top.Pad) else []
            return [*((x, part) for x, part in parts if part is not None), *fill]
    return [(x, _broadcast_from(x, box)) for x in operands]


def needs(layers: Sequence[Group], box: Box) -> dict[Value, Box]:
    """Return the part of each tensor, with its halo, that this part of the last result needs."""
    found = {layers[-1].result: box}
    for layer in reversed(layers):
        for op in layer.ops if layer.result in found else ():
            for x, part in reads(op, found[layer.result]):
                if x not in layer.ops:
                    found[x] = tuple(
                        range(min(a.start, b.start), max(a.stop, b.stop))
                        for a, b in zip(part, found.get(x, part))
                    )
    return found


def _broadcast_from(x: Value, box: Box) -> Box:
    return tuple(part if n > 1 else range(1) for n, part in zip(x.shape, box[len(box) - x.rank :]))


def _window_reads(op: top.WindowOp, operands: Sequence[Value], box: Box) -> list[tuple[Value, Box]]:
    batch, channels, *positions = box
    seen = []
    for at, size, span, stride, before in zip(
        positions, op.x.shape[2:], op.spans, op.strides, op.before
    ):
        # Where it sees only padding, it is still given one position.
        first = min(max(at.start * stride - before, 0), size - 1)
        stop = (at.stop - 1) * stride - before + span
        seen.append(range(first, min(max(stop, first + 1), size)))
    if not isinstance(op, top.Convolution):
        return [(operands[0], (batch, channels, *seen))]
    outputs, inputs = op.shape[1] // op.groups, op.weight.shape[1]
    read = range(channels.start // outputs * inputs, ceil_div(channels.stop, outputs) * inputs)
    weights = with_axis(whole(op.weight.shape), 0, channels)
    return [(operands[0], (batch, read, *seen)), (operands[1], weights)]

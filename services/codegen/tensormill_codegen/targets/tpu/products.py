"""This module tiles a convolution or a matrix product to the array.

The weights go in panels as wide as the array, with zeros up to whole tiles. A sum too long for one
block of weights is made in chunks of its input channels.
"""

import math
from collections.abc import Iterator

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill.tensors import Array, ceil_div
from tensormill_codegen.memory import aligned
from tensormill_codegen.npu.half_precision import operands_read
from tensormill_codegen.targets.tpu import boxes, windows
from tensormill_codegen.targets.tpu.boxes import Box, shape_of, with_axis
from tensormill_codegen.targets.tpu.core import Core
from tensormill_codegen.targets.tpu.steps import immediate
from tensormill_codegen.views import View

# A product of what the vector unit is still making starts on the first of so many chunks.
_OVERLAPPING_CHUNKS = 6


def channel_axis(op: Value) -> int:
    return 1 if isinstance(op, top.WindowOp) else op.rank - 1


def multiply(core: Core, op: Value, box: Box) -> Iterator[tuple[Box, View]]:
    """Yield each block of the result, and its sums in the vector unit's memory."""
    product, axis = _Product(core, op), channel_axis(op)
    positions = list(product.positions(with_axis(box, axis, range(1))))
    for group, panels, channels in product.panels(box[axis], max(map(boxes.size_of, positions))):
        for part in (with_axis(position_box, axis, channels) for position_box in positions):
            yield part, product.sums(part, group, panels)


class _Product:
    def __init__(self, core: Core, op: Value) -> None:
        self._core, self._op, (self._x, self._weight) = core, op, operands_read(op)
        self._conv = op if isinstance(op, top.Convolution) else None
        matrix, resources, weight = core.resources.chip.matrix, core.resources, self._weight
        self._rows, self._columns = matrix.rows, matrix.columns
        self._groups = self._conv.groups if self._conv else 1
        self._taps = math.prod(weight.shape[2:]) if self._conv else 1
        self._outputs = op.shape[channel_axis(op)] // self._groups
        self._is_batched = not self._conv and weight.size != math.prod(weight.shape[-2:])

        inputs = weight.shape[1 if self._conv else -2]
        row = self._columns * weight.dtype.itemsize
        capacity = resources.block(resources.weights)
        if not self._is_packed_ahead:
            capacity = min(capacity, resources.block(resources.local))
        most = max(capacity // row // self._rows, 1) * self._rows // self._taps or 1
        unit = self._rows // math.gcd(self._rows, self._taps)
        unit = unit if unit <= most else 1
        count = ceil_div(inputs, most // unit * unit)
        if resources.overlaps_units and core.follows_vector_unit(self._x):
            count = max(count, min(_OVERLAPPING_CHUNKS, inputs // self._rows))
        self._chunks = boxes.pieces(range(inputs), count, unit)
        self._most_panels = capacity // (self._depth(self._chunks[0]) * row)
        self._most_sums = min(map(resources.block, (resources.local, resources.sums))) // 4

    @property
    def _is_packed_ahead(self) -> bool:
        return self._weight.is_constant and not self._is_batched

    def _depth(self, chunk: range) -> int:
        return aligned(len(chunk) * self._taps, self._rows)

    def positions(self, box: Box) -> Iterator[Box]:
        """Split the positions among instructions.

        An instruction has one matrix of weights, and one axis of the batch.
        """
        resources, most = self._core.resources, self._most_sums // self._columns
        if resources.inputs != resources.local:
            seen = self._depth(self._chunks[0]) * self._x.dtype.itemsize
            most = min(most, resources.block(resources.inputs) // seen)
        single = 0 if self._conv else max(len(box) - 3 + self._is_batched, 0)
        for piece in boxes.divided(box, [*shape_of(box[:single]), *[1] * (len(box) - single)]):
            yield from boxes.blocks(piece, most)

    def panels(self, channels: range, positions: int) -> Iterator[tuple[int, range, range]]:
        """Yield a group, some of its panels, and the channels that are wanted of those."""
        most = max(min(self._most_panels, self._most_sums // (positions * self._columns)), 1)
        for group in range(channels.start // self._outputs, ceil_div(channels.stop, self._outputs)):
            first = group * self._outputs
            own = range(max(channels.start - first, 0), min(channels.stop - first, self._outputs))
            every = range(own.start // self._columns, ceil_div(own.stop, self._columns))
            for some in boxes.pieces(every, ceil_div(len(every), most)):
                start, stop = some.start * self._columns, some.stop * self._columns
                yield group, some, range(first + max(start, own.start), first + min(stop, own.stop))

    def sums(self, box: Box, group: int, panels: range) -> View:
        core, op, resources = self._core, self._op, self._core.resources
        (_, seen), (_, weights) = boxes.reads(op, box)
        axis, x = channel_axis(op), self._as_image(core.read(self._x, seen))
        shape = top.replaced(shape_of(box), axis, len(panels) * self._columns)
        sums = core.tile(op.dtype, shape, f"sums of {op.layer}", resources.sums)
        window = windows.window(self._conv, box, seen) if self._conv else isa.Window()
        for chunk in self._chunks:
            packed = (
                self._packed_ahead(group, panels, chunk)
                if self._is_packed_ahead
                else self._packed_here(weights, box[axis], panels, chunk)
            )
            views = (
                self._as_image(sums),
                core.moved(x.narrow(1, chunk.start, len(chunk)), resources.inputs, self._x.layer),
                core.moved(packed, resources.weights, f"weights of {op.layer}"),
            )
            core.add(isa.MATRIX, "matrix", *views, settings=(*window, int(chunk.start > 0)))
        skipped = self._skipped(box[axis], panels)
        return core.moved(sums.narrow(axis, skipped, len(box[axis])), resources.local, op.layer)

    def _skipped(self, channels: range, panels: range) -> int:
        return channels.start % self._outputs - panels.start * self._columns

    def _as_image(self, view: View) -> View:
        """View it as batch, channels, rows and columns. A matrix's rows are an image's one row."""
        if self._conv:
            return windows.with_two_axes(view)
        view = view.broadcast((1, *view.shape)).axes([-3, -1, -2])
        return windows.with_two_axes(view)

    def _packed_ahead(self, group: int, panels: range, chunk: range) -> View:
        layers, count = self._core.layers, ceil_div(self._outputs, self._columns)
        shape = (self._groups, count, self._depth(chunk), self._columns)

        def pack() -> Array:
            array = layers.array(self._weight)
            array = array if self._conv else array.reshape(array.shape[-2:]).T
            rows = array[:, chunk.start : chunk.stop].reshape(self._groups, self._outputs, -1)
            padded = np.zeros((self._groups, count * self._columns, shape[2]), array.dtype)
            padded[:, : self._outputs, : rows.shape[2]] = rows
            return padded.reshape(self._groups, count, self._columns, -1).swapaxes(2, 3)

        key = (self._weight, chunk, self._groups, bool(self._conv))
        every = layers.constant(key, self._weight.dtype, shape, pack)
        return every.narrow(0, group, 1).narrow(1, panels.start, len(panels)).axes([1, 2, 3])

    def _packed_here(self, box: Box, channels: range, panels: range, chunk: range) -> View:
        core, dtype = self._core, self._weight.dtype
        source = core.read(self._weight, box)
        # As output channels, input channels and the window's axes.
        source = source if self._conv else source.axes([-1, -2])
        source = source.narrow(1, chunk.start, len(chunk))
        shape = (len(panels), self._depth(chunk), self._columns)
        packed = core.tile(dtype, shape, f"weights of {self._op.layer}")
        if packed.size != source.size:
            core.add(isa.VECTOR, "move", packed, immediate(np.zeros((), dtype)).broadcast(shape))
        skipped, cells = self._skipped(channels, panels), View.dense(dtype, source.shape[1:])
        for panel in range(len(panels)):
            first = max(panel * self._columns, skipped)
            count = min((panel + 1) * self._columns, skipped + len(channels)) - first
            part = source.narrow(0, first - skipped, count)
            place = packed.window((panel, 0, first % self._columns), (1, 1, 1))
            place = place.restrided(part.shape, (1, *(s * self._columns for s in cells.strides)))
            core.add(isa.VECTOR, "move", place, part)
        return packed

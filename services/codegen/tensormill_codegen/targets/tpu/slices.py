"""Lowers one slice of a group of layers to steps, on tiles in a core's memories."""

from collections.abc import Sequence

import numpy as np

from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.runtime.tpu import isa
from tensormill.tensors import F32, DType, Ints
from tensormill_codegen.fusion import Group
from tensormill_codegen.placement import parts_of
from tensormill_codegen.targets.tpu import boxes, products, tables, windows
from tensormill_codegen.targets.tpu.boxes import Box, cut, shape_of
from tensormill_codegen.targets.tpu.layers import Layers, is_copy
from tensormill_codegen.targets.tpu.resources import Resources
from tensormill_codegen.targets.tpu.steps import Step, block_of, immediate, new_view
from tensormill_codegen.targets.tpu.support import is_on_matrix
from tensormill_codegen.views import View


class Core:
    """One core's steps for a group. With `keeps_constants`, later slices find those in place."""

    def __init__(
        self, layers: Layers, resources: Resources, group: Sequence[Group], keeps_constants: bool
    ) -> None:
        self.layers, self.resources, self.steps = layers, resources, list[Step]()
        self._group, self._keeps_constants, self._layer = group, keeps_constants, group[0]
        self._needs: dict[Value, Box] = {}
        self._tiles: dict[Value, View] = {}
        self._fetched: dict[tuple[View, int], View] = {}

    def add_slice(self, box: Box) -> None:
        self._needs, self._tiles = boxes.needs(self._group, box), {}
        if not self._keeps_constants:
            self._fetched.clear()
        for layer in self._group:
            self._layer, result = layer, layer.result
            if result in self._needs:
                self._tiles[result] = self._compute(layer, self._needs[result])
        self.add(isa.STORE, "dma", cut(self.layers.view(result), box), self._tiles[result])

    def add(self, engine: int, opcode: str, *views: View, settings: Ints = ()) -> None:
        self.steps.append(Step(engine, opcode, views, settings, self.layers.numbers[self._layer]))

    def tile(self, dtype: DType, shape: Ints, name: str, memory: int | None = None) -> View:
        return new_view(memory or self.resources.local, dtype, shape, name, is_tile=True)

    def moved(self, source: View, memory: int, name: str) -> View:
        """The view if it is a tile in that memory, and else a copy there."""
        block = block_of(source)
        if block.is_tile and block.memory == memory:
            return source
        if found := self._fetched.get((source, memory)):
            return found
        least = tuple(n if stride else 1 for n, stride in zip(source.shape, source.strides))
        copy = self.tile(source.dtype, least, name, memory)
        engine = isa.FETCH if block.content else isa.STORE if block.is_tile else isa.LOAD
        self.add(engine, "dma", copy, source.restrided(least, source.strides))
        if block.content:
            self._fetched[source, memory] = copy.broadcast(source.shape)
        return copy.broadcast(source.shape)

    def read(self, value: Value, box: Box) -> View:
        """All that the slice needs of a tensor is loaded when it is first asked for."""
        if value not in self._tiles:
            source = cut(self.layers.view(value), self._needs[value])
            name = f"constants of {self._layer.result.layer}" if value.is_constant else value.layer
            self._tiles[value] = self.moved(source, self.resources.local, name)
        return cut(self._tiles[value], box, self._needs[value])

    def _operand(self, value: Value, box: Box) -> View:
        is_number = value.is_constant and value.size == 1
        return immediate(self.layers.array(value)) if is_number else self.read(value, box)

    def _compute(self, layer: Group, box: Box) -> View:
        anchor, name = layer.anchor, layer.result.layer
        out = self.tile(layer.result.dtype, shape_of(box), name)
        if isinstance(anchor, top.Concat | top.Pad):
            self._assemble(anchor, box, out)
            return out
        if anchor and is_on_matrix(anchor, self.resources.chip):
            starts = ((part, {anchor: sums}) for part, sums in products.multiply(self, anchor, box))
        else:
            most = self.resources.block(self.resources.local) // F32.itemsize
            starts = ((part, {}) for part in boxes.blocks(box, most))
        for part, known in starts:
            place = cut(out, part, box)
            if layer.result in known:
                self.add(isa.VECTOR, "move", place, known[layer.result])
            for op in (op for op in layer.ops if op not in known):
                known[op] = place if op is layer.result else self.tile(op.dtype, place.shape, name)
                self._vector(op, part, known)
        return out

    def _vector(self, op: Value, box: Box, known: dict[Value, View]) -> None:
        out, read = known[op], boxes.reads(op, box)
        if isinstance(op, top.WindowOp):
            opcode = f"pool_{op.combine}" if isinstance(op, top.Pool) else "depthwise"
            views = map(windows.with_two_axes, [out, *(self.read(*each) for each in read)])
            self.add(isa.VECTOR, opcode, *views, settings=windows.window(op, box, read[0][1]))
            return
        if isinstance(op, top.Reduce):
            self.add(isa.VECTOR, f"reduce_{op.combine}", out, self.read(*read[0]))
            return
        operands = [(known.get(x) or self._operand(x, at)).broadcast(out.shape) for x, at in read]
        if op.op in tables.FUNCTIONS:
            cubics, scale = tables.table(op.op)
            stored = self.layers.constant(op.op, F32, cubics.shape, lambda: cubics)
            table = self.moved(stored, self.resources.local, f"table of {op.op}")
            self.add(isa.VECTOR, "lookup", out, *operands, table, immediate(np.asarray(scale)))
        else:
            settings = tuple(x for x in op.attributes.values() if isinstance(x, int))
            self.add(
                isa.VECTOR, "move" if is_copy(op) else op.op, out, *operands, settings=settings
            )

    def _assemble(self, op: top.Concat | top.Pad, box: Box, out: View) -> None:
        if isinstance(op, top.Pad):
            self.add(isa.VECTOR, "move", out, self._operand(op.fill, ()).broadcast(out.shape))
        for x, start in parts_of(op):
            if (part := boxes.part_of(box, start, x.shape)) is not None:
                place = tuple(range(r.start + at, r.stop + at) for r, at in zip(part, start))
                self.add(isa.VECTOR, "move", cut(out, place, box), self.read(x, part))

"""This module chooses the FPGA's kernel for each op.

Constants are computed here, and not on the chip.
"""

import math
from collections.abc import Iterable

import numpy as np

from tensormill.errors import UnsupportedError
from tensormill.ir import top
from tensormill.ir.decompose import one_step
from tensormill.ir.evaluator import constant_array
from tensormill.ir.fusion import Group, fuse
from tensormill.ir.graph import Graph, rebuilt
from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill.tile.program import Program as TileProgram
from tensormill_codegen.context import Context
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.general import Kernels, lower_general
from tensormill_codegen.placement import channels_last
from tensormill_codegen.program import Kernel
from tensormill_codegen.targets.hls.function import Function
from tensormill_codegen.targets.hls.kernels import Map, Product
from tensormill_codegen.traced.base import Traced
from tensormill_codegen.views import View

_MAX_ELEMENTS = 1 << 30


def without_attention(graph: Graph) -> Graph:
    def change(old: Value, operands: list[Value]) -> Value:
        op = rebuilt(old, operands)
        return (isinstance(op, top.Attention) and one_step(op)) or op

    return graph.map(change)


class Lowering(Context):
    def elementwise(self, epilogue: Epilogue) -> Kernel:
        return Map(epilogue.merged())

    def traced(self, program: TileProgram, views: tuple[View, ...]) -> Kernel:
        Function(kernel := Traced(program, views), lambda view: None)
        return kernel

    def padding(self, op: top.WindowOp) -> tuple[Ints, Ints]:
        """Return no padding, since the line buffer has it."""
        return (0,) * len(op.before), (0,) * len(op.after)

    def groups(self, graph: Graph) -> list[Group]:
        if (largest := max(graph.values, key=lambda x: x.size)).size > _MAX_ELEMENTS:
            raise UnsupportedError(
                f"layer {largest.layer!r} has over {_MAX_ELEMENTS} elements, the limit for an FPGA",
                "compile for smaller input shapes",
            )
        return [group for group in fuse(graph) if not group.result.is_constant]

    def view(self, value: Value) -> View:
        return self._stored(value, range(value.rank)) if value.is_constant else super().view(value)

    def _stored(self, value: Value, order: Iterable[int]) -> View:
        """Return an operand's view.

        A constant is laid out in that order, with no copies for a broadcast.
        """
        axes = tuple(order)

        def store() -> View:
            array = constant_array(value)
            array = array[*(slice(None if stride else 1) for stride in array.strides), ...]
            view = View.dense(array.dtype, array.shape, axes)
            self.program.weights[view.buffer] = np.ravel(array.transpose(axes))  # type: ignore[index]
            return view.broadcast(value.shape)

        return self.once((value, axes), store) if value.is_constant else self.view(value)

    def compute(self, group: Group, op: Value) -> str:
        match op:
            case top.Matmul() | top.IntMatmul():
                self.run(self._matmul(group, op), op)
                return "gemm"
            case top.WindowOp():
                self.run(self._window(group, op), op)
                return "line buffer"
        return lower_general(self, group, op, Kernels())

    def _matmul(self, group: Group, op: top.Matmul | top.IntMatmul) -> Kernel:
        (x, y), batch, epilogue = op.operands, op.shape[:-2], self.epilogue(group, range(op.rank))
        turned = (*range(y.rank - 2), y.rank - 1, y.rank - 2)
        left, right = (
            self.view(x).broadcast(batch + x.shape[-2:]),
            self._stored(y, turned).axes(turned),
        )
        right = right.split(y.rank - 1, 1, x.shape[-1])
        if math.prod(y.shape[:-2]) == 1:  # one matrix for all, so the batch is just more rows
            rows = [
                v.reshaped((op.size // op.shape[-1], v.shape[-1])) for v in (left, *epilogue.views)
            ]
            if len(found := [view for view in rows if view]) == len(rows):
                return Product(
                    found[0], right.axes((-3, -2, -1)), epilogue.with_views(found[1:]), 0, op.dtype
                )
        return Product(
            left, right.broadcast(batch + right.shape[-3:]), epilogue, len(batch), op.dtype
        )

    def _window(self, group: Group, op: top.WindowOp) -> Kernel:
        """Return the kernel of a convolution or a pool.

        Groups are an axis of the batch, unless each channel has its own.
        """
        order, conv = channels_last(op.rank), op if isinstance(op, top.Convolution) else None
        is_depthwise = not conv or conv.is_depthwise
        groups = conv.groups if conv and not is_depthwise else 1

        def by_group(view: View) -> View:
            split = view.split(1, groups, view.shape[1] // groups)
            return split.axes((0, 1, *range(3, split.rank), 2))

        weights = None
        if conv:
            weights = self._stored(conv.weight, order).axes(order)
            weights = weights.split(0, groups, op.shape[1] // groups)
            weights = weights.broadcast((op.shape[0], *weights.shape))
        return Product(
            *(
                by_group(self.view(op.x)),
                weights,
                self.epilogue(group, order).map(by_group),
                2,
                op.dtype,
            ),
            *(op.window, op.strides, op.dilations, op.before, op.fill),
            combine=op.combine if isinstance(op, top.Pool) else "add",
            is_depthwise=is_depthwise,
        )

"""This module holds the CPU's side of lowering: its layouts of operands."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.value import Value
from tensormill.targets.cpus import Cpu
from tensormill.tensors import F32, U8, Array, Ints
from tensormill.tile.program import Program as TileProgram
from tensormill_codegen.context import Context, order_ending_in
from tensormill_codegen.formula import Epilogue
from tensormill_codegen.program import Kernel, Program, map_views
from tensormill_codegen.targets.cpu import conv_methods
from tensormill_codegen.targets.cpu.exactness import Exactness
from tensormill_codegen.targets.cpu.kernels import gemm
from tensormill_codegen.targets.cpu.kernels.dots import Dot
from tensormill_codegen.targets.cpu.kernels.elementwise import Arange, Map
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.kernels.traced import Traced
from tensormill_codegen.tuning import Tuning
from tensormill_codegen.views import Buffer, View


class CpuContext(Context):
    def __init__(self, cpu: Cpu, tuning: Tuning, graphs: Sequence[Graph]) -> None:
        super().__init__(Program(), tuning)
        self.cpu, self.exactness = cpu, Exactness(graphs)
        self.in_chains: set[Value | None] = set()
        self.conv_method = cache(
            lambda op: conv_methods.choose(op, cpu, tuning, self.exactness, op in self.in_chains)
        )
        self.mean_squares: dict[Value, Array] = {}  # of the graph that is being lowered

    def elementwise(self, epilogue: Epilogue) -> Kernel:
        return Map.of(epilogue)

    def scalar_steps(self, op: Value, operands: list[Value]) -> list[Value]:
        """Clip to constants in one instruction, where a NaN among them would take three more."""
        bound = op.y if isinstance(op, top.Max | top.Min) and op.dtype == F32 else None
        if isinstance(bound, top.Constant) and bound.size > 1 and not np.isnan(bound.array).any():
            x, y = operands
            is_beyond = x < y if isinstance(op, top.Max) else y < x
            return [is_beyond, top.Select(is_beyond, y, x)]
        return super().scalar_steps(op, operands)

    def traced(self, program: TileProgram, views: tuple[View, ...]) -> Kernel:
        return Traced.of(program, views)

    def padding(self, op: top.WindowOp) -> tuple[Ints, Ints]:
        if isinstance(op, top.Convolution) and not conv_methods.has_only_tiles(op, self.cpu):
            return conv_methods.padding(op, self.conv_method(op))
        return op.before, op.after

    def arange(self, start: int, out: View) -> Kernel:
        return Arange(start, out)

    def run(self, kernel: Kernel, result: Value | None, elements: int = 1) -> None:
        is_preparing = result is not None and result.is_constant
        super().run(kernel if is_preparing else map_views(kernel, self._kept), result, elements)

    def _kept(self, view: View) -> View:
        """Return the view, or for a weight, a view of a copy that outlives the file."""
        if not isinstance(buffer := view.buffer, Buffer) or buffer not in self.program.weights:
            return view

        def copy() -> View:
            source, out = (View.dense(U8, (buffer.nbytes,), buffer=b) for b in (buffer, None))
            self.program.add(self.elementwise(Epilogue.copying(source, out)), preparing=True)
            return out

        return replace(view, buffer=self.once(buffer, copy).buffer)

    def words(self, value: Value, axis: int) -> View:
        """Return the value as 32-bit words, each of which holds neighbours along that axis."""
        view = self.view(value)
        found = view.words(axis) or self.converted(
            value, value.dtype, order_ending_in(view, axis)
        ).words(axis)
        assert found is not None
        return found

    def weight_words(self, weight: Value, axis: int, dot: Dot) -> View:
        order = (*(other for other in range(weight.rank) if other != axis), axis)
        words = self.converted(weight, dot.right, order).words(axis)
        assert words is not None
        return words

    def pack(self, value: Value, right: View, batch_rank: int, shape: TileShape) -> View:
        """Pack `right`, which is a view of `value`, as panels for `Gemm`."""

        def pack() -> View:
            packed = gemm.packed_like(right, batch_rank, shape)
            for epilogue in gemm.pack(right, packed, batch_rank):
                self.write(epilogue, value)
            return packed

        return self.once((right, batch_rank, shape.width), pack)

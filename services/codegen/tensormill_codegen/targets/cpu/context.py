"""What the lowering of each op has at hand."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from tensormill.cpus import Cpu
from tensormill.ir import top
from tensormill.ir.value import Value
from tensormill.tensors import DType, Ints
from tensormill_codegen.fusion import Group
from tensormill_codegen.targets.cpu.kernels import elementwise, gemm
from tensormill_codegen.targets.cpu.kernels.base import Kernel
from tensormill_codegen.targets.cpu.kernels.formula import Formula, Sink, Term, number
from tensormill_codegen.targets.cpu.kernels.tiles import TileShape
from tensormill_codegen.targets.cpu.placement import Placement
from tensormill_codegen.targets.cpu.program import Program
from tensormill_codegen.views import Buffer, View


class Context:
    def __init__(
        self, cpu: Cpu, program: Program, placement: Placement, made: dict[Hashable, View]
    ) -> None:
        self.cpu, self.program, self.placement = cpu, program, placement
        self._made = made

    def view(self, value: Value) -> View:
        """Where an operand is. A constant enters the weights file when it is first asked for."""
        views = self.placement.views
        if value not in views:
            assert isinstance(value, top.Constant), f"{value!r} has not been computed"
            buffer = Buffer(value.nbytes)
            views[value] = View.dense(value.dtype, value.shape, buffer=buffer)
            self.program.weights[buffer] = value.array
        return views[value]

    def run(self, kernel: Kernel, result: Value) -> None:
        """Add a step towards `result`. If that is constant, the step runs at load time."""
        self.program.add(kernel, preparing=result.is_constant)

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """Share a rearranged copy between the ops that need it."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def innermost(self, value: Value, axis: int) -> View:
        """The value with that axis contiguous, copied if it is not so already."""
        view = self.view(value)
        axis %= value.rank
        if view.strides[axis] in (0, 1):
            return view

        def copy() -> View:
            out = View.dense(view.dtype, view.shape, order_ending_in(view, axis))
            self.run(elementwise.copy(view, out), value)
            return out

        return self.once((view, axis), copy)

    def converted(self, value: Value, dtype: DType, order: Ints) -> View:
        """A copy of the value without gaps, in that type and order."""

        def copy() -> View:
            out = View.dense(dtype, value.shape, order)
            self.run(elementwise.copy(self.view(value), out), value)
            return out

        return self.once((value, dtype, order), copy)

    def words(self, value: Value, axis: int) -> View:
        """The value as 32-bit words, each of which holds neighbours along that axis."""
        view = self.view(value)
        found = view.words(axis) or self.converted(
            value, value.dtype, order_ending_in(view, axis)
        ).words(axis)
        assert found is not None
        return found

    def pack(self, value: Value, right: View, batch_rank: int, shape: TileShape) -> View:
        """`right`, which is a view of `value`, as panels for `Gemm`."""

        def pack() -> View:
            packed = gemm.packed_like(right, batch_rank, shape)
            for kernel in gemm.pack(right, packed, batch_rank):
                self.run(kernel, value)
            return packed

        return self.once((right, batch_rank, shape.width), pack)

    def sink(self, group: Group, order: Iterable[int]) -> Sink:
        """Make room for the group's result, which its anchor would like to write in that order."""
        return Sink(self.formula(group), self.placement.allocate(group.result, order))

    def formula(self, group: Group) -> Formula:
        shape = group.result.shape
        terms: list[Term] = []
        views: list[View] = []
        known: dict[Value, int] = {}

        def add(term: Term) -> int:
            terms.append(term)
            return len(terms) - 1

        def slot(view: View) -> int:
            views.append(view)
            return len(views) - 1

        def load(view: View) -> int:
            return add(Term("load", view.dtype, setting=(slot(view.broadcast(shape)),)))

        def operand(value: Value) -> int:
            if value not in known:
                if isinstance(value, top.Constant) and value.size == 1:
                    known[value] = add(number(value.array))
                else:
                    known[value] = load(self.view(value))
            return known[value]

        for op in group.ops:
            if op is group.anchor:
                term = Term("anchor", op.dtype)
            elif isinstance(op, top.Gather):
                table, indices = self.view(op.x), self.view(op.indices)
                picked = (0,) * op.axis + indices.strides + (0,) * (op.x.rank - op.axis - 1)
                rest = top.replaced(table.strides, op.axis, *[0] * indices.rank)
                extent, stride = op.x.shape[op.axis], table.strides[op.axis]
                rows = replace(table.restrided(shape, rest), reach=(extent - 1) * stride)
                index = load(indices.restrided(shape, picked))
                term = Term("gather", op.dtype, (index,), (slot(rows), extent, stride))
            else:
                setting = tuple(x for x in op.attributes.values() if isinstance(x, int))
                term = Term(op.op, op.dtype, tuple(map(operand, op.operands)), setting)
            known[op] = add(term)
        return Formula(tuple(terms), tuple(views))


def order_ending_in(view: View, axis: int) -> Ints:
    return (*(other for other in view.order if other != axis), axis)

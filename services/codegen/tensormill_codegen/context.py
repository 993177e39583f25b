"""This module holds what the lowering of each op has at hand."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tensormill.ir import sizes, top
from tensormill.ir.decompose import is_always
from tensormill.ir.fusion import Group, fuse
from tensormill.ir.graph import Graph, post_order
from tensormill.ir.sizes import Symbol
from tensormill.ir.value import TensorType, Value
from tensormill.tensors import DType, Ints, ceil_div
from tensormill.tile.program import Program as TileProgram
from tensormill_codegen.formula import Anchor, Element, Epilogue, Expression, Formula, Gathered
from tensormill_codegen.placement import Placement
from tensormill_codegen.program import Kernel, Loop, Program
from tensormill_codegen.tuning import Tuning
from tensormill_codegen.views import Buffer, View, merge_axes


class Context(ABC):
    """A context holds the state of one lowering. A target's subclass supplies the kernels."""

    # That of the graph which is being lowered.
    placement: Placement

    def __init__(self, program: Program, tuning: Tuning) -> None:
        self.program, self.tuning = program, tuning
        self._made: dict[Hashable, View] = {}
        # The keys of those that took no step in a run to make.
        self._prepared: set[Hashable] = set()
        self._counters = itertools.count()

    @abstractmethod
    def elementwise(self, epilogue: Epilogue) -> Kernel:
        """Return the kernel for a formula with no anchor."""

    @abstractmethod
    def traced(self, program: TileProgram, views: tuple[View, ...]) -> Kernel:
        """Wrap a user's kernel on its inputs and outputs.

        Raise `KernelError` if it does not fit.
        """

    @abstractmethod
    def compute(self, group: Group, op: Value) -> str:
        """Add the steps of an anchor that does more than move elements, and name their method."""

    @abstractmethod
    def padding(self, op: top.WindowOp) -> tuple[Ints, Ints]:
        """Return the margins that the op wants in memory, before and after."""

    def arange(self, start: int, out: View) -> Kernel:
        """Return the kernel that counts up from an open size."""
        raise NotImplementedError("this target takes only specialized graphs")

    def groups(self, graph: Graph) -> list[Group]:
        return fuse(graph)

    def scalar_steps(self, op: Value, operands: list[Value]) -> list[Value]:
        """Return the steps of a formula that do an elementwise op's work."""
        return [op.with_operands(operands)]

    def view(self, value: Value) -> View:
        """Return where an operand is.

        A constant enters the weights file when it is first asked for.
        """
        views = self.placement.views
        if value not in views:
            assert isinstance(value, top.Constant), f"{value!r} has not been computed"
            buffer = Buffer(value.nbytes)
            views[value] = View.dense(value.dtype, value.shape, buffer=buffer)
            self.program.weights[buffer] = value.array
        return views[value]

    def run(self, kernel: Kernel, result: Value | None, elements: int = 1) -> None:
        """Add a step towards `result`. If that is constant, the step runs at load time."""
        is_preparing = result is not None and result.is_constant
        self.program.add(kernel, is_preparing, result.size if result else elements)

    @contextmanager
    def loop(self, counter: Symbol, limit: int, going: View | None = None) -> Iterator[None]:
        """Put the block's steps into a loop. What they share with `once` stays inside it."""
        entry, made = self.program.entries[-1], set(self._made)
        entry.add(loop := Loop(counter, limit, going, []))
        entry.open_loops.append(loop)
        yield
        entry.open_loops.pop()
        self._made = {k: x for k, x in self._made.items() if k in made or k in self._prepared}

    def repeat(self, stop: int, step: int = 1) -> Iterator[int]:
        """Yield what `range` would. For an open count, that is a loop's counter, once."""
        if not sizes.is_open(count := ceil_div(stop, step)):
            yield from (n * step for n in range(count))
            return
        counter = Symbol(f"i{next(self._counters)}", 0, max(sizes.bounds(count)[1], 1), 0)
        with self.loop(counter, count):
            yield counter.size * step

    def when(self, condition: bool) -> Iterator[int]:
        """Add steps that run only if a condition on sizes holds: `for _ in context.when(c)`."""
        return self.repeat(sizes.indicator(condition))

    def write(self, epilogue: Epilogue, result: Value) -> None:
        self.run(self.elementwise(epilogue), result)

    def copy(self, source: View, out: View, result: Value) -> None:
        self.write(Epilogue.copying(source, out), result)

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """Share a rearranged copy between the ops that need it."""
        if key not in self._made:
            launches = len(running := self.program.entries[-1].running)
            self._made[key] = make()
            if len(running) == launches:
                self._prepared.add(key)
        return self._made[key]

    def innermost(self, value: Value, axis: int) -> View:
        """Return the value with that axis contiguous, copied if it is not so already."""
        view = self.view(value)
        axis %= value.rank
        if view.strides[axis] in (0, 1):
            return view

        def copy() -> View:
            out = View.dense(view.dtype, view.shape, order_ending_in(view, axis))
            self.copy(view, out, value)
            return out

        return self.once((view, axis), copy)

    def converted(self, value: Value, dtype: DType, order: Ints) -> View:
        """Return a copy of the value without gaps, in that type and order."""

        def copy() -> View:
            out = View.dense(dtype, value.shape, order)
            self.copy(self.view(value), out, value)
            return out

        return self.once((value, dtype, order), copy)

    def epilogue(self, group: Group, order: Iterable[int]) -> Epilogue:
        """Allocate the group's result, which its anchor would like to write in that order."""
        return Epilogue(self.formula(group), self.placement.allocate(group.result, order))

    def reduction(self, group: Group, op: top.Reduce) -> tuple[View, Epilogue]:
        """Return the terms, with the epilogue's axes before the reduced ones, and the epilogue."""
        x = self.view(op.x)
        epilogue = self.epilogue(group, x.order)

        def merged(views: Sequence[View], reduced: bool) -> list[View]:
            axes = [axis for axis in x.order if (axis in op.axes) == reduced]
            return [v.broadcast(v.shape or (1,)) for v in merge_axes([v.axes(axes) for v in views])]

        (kept, *views), (summed,) = merged([x, *epilogue.views], False), merged([x], True)
        terms = x.restrided(kept.shape + summed.shape, kept.strides + summed.strides)
        return terms, epilogue.with_views(views)

    def attention(
        self, group: Group, op: top.Attention, order: Iterable[int] | None = None
    ) -> tuple[Formula, Epilogue]:
        """Return the formula that makes scores of the first product, and the epilogue."""
        product = top.Input("product", TensorType(op.dtype, (*op.shape[:-1], op.key.shape[-1])))
        score = product if op.scale == 1 else product * op.scale
        if not is_always(op.keep, True):
            score = top.where(op.keep, score, op.fill)
        if not is_always(op.bias, 0):
            score = score + op.bias
        ops = post_order([score], skip=lambda x: x in op.operands or isinstance(x, top.Constant))
        # With the heads inside the rows, the usual merging of heads afterwards is no copy.
        last = op.rank - 1
        order = order or ((0, last - 1, *range(1, last - 1), last) if last > 2 else range(op.rank))
        return self.formula(Group(ops, product)), self.epilogue(group, order)

    def formula(self, group: Group) -> Formula:
        """Return the group's ops as scalar ops, which read their other operands through views."""
        shape, views = group.result.shape, list[View]()
        scalars: dict[object, Value] = {}

        def number(view: View) -> int:
            views.append(view)
            return len(views) - 1

        def operand(x: Value) -> Value:
            if x not in scalars and isinstance(x, top.Constant) and x.size == 1:
                scalars[x] = top.Constant(x.array.reshape(()))
            elif x not in scalars:
                scalars[x] = Element(x.dtype, number(self.view(x).broadcast(shape)))
            return scalars[x]

        for op in group.ops:
            if op is group.anchor:
                scalars[op] = Anchor(op.dtype)
            elif isinstance(op, top.Gather):
                table, indices = self.view(op.x), self.view(op.indices)
                picked = (0,) * op.axis + indices.strides + (0,) * (op.x.rank - op.axis - 1)
                rest = top.replaced(table.strides, op.axis, *[0] * indices.rank)
                extent, stride = op.x.shape[op.axis], table.strides[op.axis]
                rows = replace(table.restrided(shape, rest), reach=(extent - 1) * stride)
                index = Element(indices.dtype, number(indices.restrided(shape, picked)))
                scalars[index] = index
                scalars[op] = Gathered(op.dtype, number(rows), index, extent, stride)
            else:
                *inner, result = self.scalar_steps(op, [*map(operand, op.operands)])
                scalars |= {x: x for x in inner} | {op: result}
        return Formula(Expression(*scalars.values()), tuple(views))


def order_ending_in(view: View, axis: int) -> Ints:
    return (*(other for other in view.order if other != axis), axis)

"""This module decides where each tensor lies, and in what order its axes do.

A tensor that is about to be padded or joined is computed straight into its place in the
larger one, so padding and concatenation rarely copy.
"""

from collections.abc import Callable, Iterable

from tensormill.ir import top
from tensormill.ir.graph import Graph
from tensormill.ir.sizes import symbols_in, typical
from tensormill.ir.value import Value
from tensormill.tensors import Ints
from tensormill.tile.op import Kernel
from tensormill_codegen.views import Buffer, View

# With fewer channels, as in a photograph, a window op reads the tensor as it comes.
MIN_CHANNELS_LAST = 5
_NEVER_PLACED = top.ViewOp | Kernel | top.Enter | top.While


def channels_last(rank: int) -> Ints:
    return (0, *range(2, rank), 1)


def parts_of(whole: top.Concat | top.Pad) -> list[tuple[Value, Ints]]:
    """Return each operand that the result contains, and where it starts."""
    if isinstance(whole, top.Pad):
        return [(whole.x, whole.before)]
    origin = (0,) * whole.rank
    return [
        (whole.x, origin),
        (whole.y, top.replaced(origin, whole.axis, whole.x.shape[whole.axis])),
    ]


class Placement:
    def __init__(
        self,
        graph: Graph,
        outputs: list[Buffer],
        views: dict[Value, View],
        padding: Callable[[top.WindowOp], tuple[Ints, Ints]],
    ) -> None:
        """Prepare to place a graph's tensors.

        `padding` gives the margins that a window op wants in memory, before and after.
        """
        self.views, self._axes = views, graph.axes
        # What each window op reads: its operand with the padding made explicit.
        self.padded: dict[top.WindowOp, Value] = {}
        self._outputs = dict(zip(graph.outputs.values(), outputs))
        self._homes: dict[Value, tuple[Value, Ints]] = {}
        self._windowed: set[Value] = set()
        pads: dict[object, top.Pad] = {}
        for value in graph.values:
            whole = value
            if isinstance(value, top.WindowOp):
                before, after = ((0, 0, *side) for side in padding(value))
                self.padded[value] = value.x
                if any(before + after):
                    pad = top.Pad(value.x, value.x.lift(value.fill), before, after)
                    whole = self.padded[value] = pads.setdefault(
                        (value.x, value.fill, before, after), pad
                    )
                if typical(value.x.shape[1]) >= MIN_CHANNELS_LAST or isinstance(value, top.IntConv):
                    self._windowed |= {value.x, self.padded[value]}
                if isinstance(value, top.IntConv) and isinstance(value.x, top.Pad):
                    self._windowed.add(value.x.x)
            if isinstance(whole, top.Concat | top.Pad):
                for part, start in parts_of(whole):
                    if self._can_move(part, whole):
                        self._homes.setdefault(part, (whole, start))

    def _can_move(self, part: Value, whole: top.Concat | top.Pad) -> bool:
        computed = bool(part.operands) and not isinstance(part, _NEVER_PLACED)
        # The whole is allocated when the part is computed, so its sizes must be known by then.
        needed = symbols_in([*whole.shape, *(n for _, start in parts_of(whole) for n in start)])
        is_known = set(needed) <= {*self._axes, *symbols_in(part.shape)}
        is_alike = (part.is_constant, part.region) == (whole.is_constant, whole.region)
        return computed and is_known and is_alike and part not in self._outputs

    def wanted_order(self, value: Value) -> Iterable[int] | None:
        """Return the order that the value's readers would like, if they care."""
        if value in self._windowed:
            return channels_last(value.rank)
        return range(value.rank) if value in self._outputs else None

    def allocate(self, value: Value, order: Iterable[int]) -> View:
        """Allocate a result.

        It has that order unless it is part of a tensor that is already allocated.
        """
        nested = []
        while value not in self.views and value in self._homes:
            nested.append(value)
            value = self._homes[value][0]
        if value not in self.views:
            view = View.dense(value.dtype, value.shape, order)
            row_major = View.dense(value.dtype, value.shape, buffer=self._outputs.get(value))
            direct = view.strides == row_major.strides and not value.is_constant
            self.views[value] = row_major if direct else view
        for part in reversed(nested):
            self.views[part] = self.views[value].window(self._homes[part][1], part.shape)
            value = part
        return self.views[value]

"""This module builds loops and branches, and works out the shapes of what they carry."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensormill.errors import UnsupportedError
from tensormill.ir import sizes, top
from tensormill.ir.contents import Contents
from tensormill.ir.value import Value
from tensormill.tensors import BOOL, I64, LONGEST_AXIS, Ints

# A state's number, and one of its axes.
_Place = tuple[int, int]


class Body(NamedTuple):
    """A body is named by its region, and counts its iterations from 0."""

    region: Ints
    counter: int


class Iteration(NamedTuple):
    """This is what one iteration gives: the next states, rows to stack, and whether to go on."""

    states: Sequence[Value]
    rows: Sequence[Value] = ()
    going: Value | None = None


def is_inside(size: int, region: Ints) -> bool:
    """Tell whether a size has a value only inside that body."""
    return any(len(symbol.region) >= len(region) for symbol in sizes.symbols_in([size]))


def _true() -> Value:
    return top.constant(True, BOOL)


@dataclass
class Loops:
    """This builds the loops of one graph."""

    contents: Contents
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def body(self, around: Ints, limit: int = 1) -> Body:
        region = (*around, next(self._numbers))
        counter = self.contents.new_symbol(0, max(sizes.bounds(limit)[1], 1), 0)
        return Body(region, replace(counter, region=region).size)

    def loop(
        self,
        around: Ints,
        limit: int,
        first: Sequence[Value],
        iterate: Callable[[Body, list[Value]], Iteration],
        going: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        """Return a loop's last states, and its stacked rows.

        `iterate` is called again, with that axis open, whenever it changes a state's shape.
        """
        limit, varying = sizes.clipped(limit, 0, sizes.LARGEST), list[_Place]()
        while True:
            body = self.body(around, limit)
            carried = self._carried(body, first, varying)
            following, rows, goes_on = iterate(body, carried)
            if any((x.dtype, x.rank) != (y.dtype, y.rank) for x, y in zip(first, following)):
                raise UnsupportedError("a state whose rank or type changes is not supported")
            changed = [
                (state, axis)
                for state, (old, new) in enumerate(zip(carried, following, strict=True))
                for axis in range(old.rank)
                if old.shape[axis] != new.shape[axis] and (state, axis) not in varying
            ]
            if not changed:
                break
            varying += changed
        iteration = Iteration(following, rows, goes_on)
        return self._close(
            body, limit, first, going, iteration, dict.fromkeys(varying, LONGEST_AXIS)
        )

    def branch(
        self, condition: Value, yes: tuple[Body, Sequence[Value]], no: tuple[Body, Sequence[Value]]
    ) -> list[Value]:
        """Return the results of one body or of the other. They may differ in shape."""
        region, varying, states = yes[0].region, dict[_Place, int](), []
        for state, (one, other) in enumerate(zip(yes[1], no[1], strict=True)):
            if (one.dtype, one.rank) != (other.dtype, other.rank):
                raise UnsupportedError(
                    f"a result is {one.type} or {other.type}, as the inputs decide."
                    " Only its sizes may depend on them"
                )
            for axis, pair in enumerate(zip(one.shape, other.shape)):
                if pair[0] != pair[1] or is_inside(pair[0], region):
                    ends = (sizes.bounds(n)[1] if is_inside(n, region) else n for n in pair)
                    varying[state, axis] = sizes.larger(*ends)
            shape = (0 if (state, axis) in varying else n for axis, n in enumerate(one.shape))
            states.append(top.full(shape, 0, one.dtype))
        for (body, results), going in (yes, condition), (no, ~condition):
            states = self._close(body, 1, states, going, Iteration(results), varying)[0]
        return states

    def _carried(self, body: Body, first: Sequence[Value], varying: list[_Place]) -> list[Value]:
        """Return the states inside the body. Each size that varies is a further state."""
        shapes = [list(x.shape) for x in first]
        for number, (state, axis) in enumerate(varying, len(first)):
            size = top.Carried(body.region, number, I64, ())
            shapes[state][axis] = self.contents.measure(size, 0, LONGEST_AXIS)
        return [
            top.Carried(body.region, state, x.dtype, tuple(shape))
            for state, (x, shape) in enumerate(zip(first, shapes))
        ]

    def _close(
        self,
        body: Body,
        limit: int,
        first: Sequence[Value],
        going: Value | None,
        iteration: Iteration,
        varying: dict[_Place, int],
    ) -> tuple[list[Value], list[Value]]:
        """Make the loop's ops. `varying` has the most that each such size can be."""
        conditions = going or _true(), iteration.going or _true()
        lengths = [
            [states[state].shape[axis] for state, axis in varying]
            for states in (first, iteration.states)
        ]
        rows = list(iteration.rows)
        # A row's size that the body decides is a state too, so that it can be held to the last one.
        decided = {n: None for row in rows for n in row.shape if is_inside(n, body.region)}
        for number, size in enumerate(decided, len(first) + len(varying)):
            last = self.contents.measure(top.Carried(body.region, number, I64, ()), 0, LONGEST_AXIS)
            slack = sizes.slack_of((body.counter < 1) | sizes.same(size, last))
            rows = [
                top.Require(row, slack, "the collected results differ in shape") for row in rows
            ]
        lengths = [[*lengths[0], *[0] * len(decided)], [*lengths[1], *decided]]
        operands: list[Value] = []
        for states, own, condition in zip((first, iteration.states), lengths, conditions):
            operands += [*states, *(top.of_sizes([size], ()) for size in own), condition]
        count, values = len(operands) // 2, (*operands, *rows)

        def result(number: int, shape: Ints = ()) -> Value:
            return top.While(values, body.region, count, limit, body.counter, number, shape)

        bounds = [*varying.values(), *(sizes.bounds(size)[1] for size in decided)]
        ends = [
            self.contents.measure(result(n), 0, most) for n, most in enumerate(bounds, len(first))
        ]
        shapes = [list(x.shape) for x in first]
        for (state, axis), size in zip(varying, ends):
            shapes[state][axis] = size
        trips, outside = limit, dict(zip(decided, ends[len(varying) :]))
        if rows and not all(self.contents.constant(x) for x in conditions):
            trips = self.contents.measure(result(count + len(rows)), 0, limit)
        stacks = [
            result(number, (trips, *(outside.get(size, size) for size in row.shape)))
            for number, row in enumerate(rows, count)
        ]
        return [result(state, tuple(shape)) for state, shape in enumerate(shapes)], stacks

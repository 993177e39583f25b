"""This module converts a loop that is only a condition and a body, as JAX and TensorFlow write it.

Their counted loops keep the counter as a state, and stack results by writing rows into another.
Both are found again here, so that the planner knows the trip count and nothing is copied.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from tensormill.ir import sizes, top
from tensormill.ir.graph import post_order
from tensormill.ir.looping import Body, Iteration
from tensormill.ir.value import Value
from tensormill.tensors import Ints, ceil_div
from tensormill_frontend.building import Builder

# A loop over stacked weights is unrolled up to this length, so that each layer has constants to
# pack or quantize.
_MOST_LAYERS = 128


class _Counter(NamedTuple):
    start: int
    step: int


@dataclass(frozen=True)
class WhileLoop:
    builder: Builder
    region: Ints
    first: Sequence[Value]
    # The states that the body hands on as they are.
    unchanged: Collection[int]
    # Each takes the region to build in and the states. An unrolled body also gets its number.
    condition: Callable[[Ints, Sequence[Value]], Value]
    step: Callable[[Ints, Sequence[Value], int | None], Sequence[Value]]

    def results(self) -> list[Value]:
        counters = self._counters()
        limit = self._trip_count(counters)
        if limit is None:
            going = top.reshape(self.condition(self.region, self.first), ())
            return self._rolled(sizes.LARGEST, {}, {}, going)[0]
        if not sizes.is_open(limit) and limit <= _MOST_LAYERS and self._has_layers(limit):
            states = self.first
            for number in range(limit):
                states = self.step(self.region, states, number)
            return list(states)
        results, stacks = self._rolled(limit, counters, {})
        return self._rolled(limit, counters, stacks)[0] if stacks else results

    def _changing(self, *others: Collection[int]) -> list[int]:
        known = {n for states in (self.unchanged, *others) for n in states}
        return [n for n in range(len(self.first)) if n not in known]

    def _counters(self) -> dict[int, _Counter]:
        """Return the scalars that start from a constant, and that each iteration adds one to."""
        constant, body = self.builder.contents.constant, self.builder.loops.body(self.region)
        states, found = list(self.first), {}
        for n in self._changing():
            states[n] = top.Carried(body.region, n, states[n].dtype, states[n].shape)
        for n, x in enumerate(self.step(body.region, states, None)):
            if isinstance(x, top.Add) and x.x is states[n] and not x.rank and x.dtype.kind == "i":
                start, step = constant(self.first[n]), constant(x.y)
                if start is not None and step is not None and step > 0:
                    found[n] = _Counter(int(start), int(step))
        return found

    def _trip_count(self, counters: dict[int, _Counter]) -> int | None:
        """Return the number of iterations, if only counters and fixed bounds decide it."""
        states = list(self.first)
        for n in self._changing():
            states[n] = top.Input("", states[n].type)
        unknown, counts = {states[n]: n for n in self._changing()}, []
        for test in _all_of(self.condition(self.region, states)):
            if not isinstance(test, top.Less | top.LessEqual) or test.y.rank:
                return None
            counter = counters.get(unknown.get(_entered(test.x), -1))
            measures = self.builder.contents.measures
            if not counter or not unknown.keys().isdisjoint(
                post_order([test.y], measures=measures)
            ):
                return None
            end = self.builder.sizes(test.y)[0] + isinstance(test, top.LessEqual)
            counts.append(ceil_div(sizes.larger(end - counter.start, 0), counter.step))
        return reduce(sizes.smaller, counts)

    def _has_layers(self, count: int) -> bool:
        held = (self.first[n] for n in self.unchanged)
        return any(x.is_constant and x.rank > 2 and x.shape[0] == count for x in held)

    def _rolled(
        self,
        limit: int,
        counters: dict[int, _Counter],
        stacks: dict[int, bool],
        going: Value | None = None,
    ) -> tuple[list[Value], dict[int, bool]]:
        """Return the last states, and those that are stacks of rows, with whether in reverse."""
        carried, found = self._changing(counters, stacks), dict[int, bool]()

        def states_at(count: int, values: Sequence[Value]) -> list[Value]:
            known = dict(zip(carried, values))
            for n, (start, step) in counters.items():
                known[n] = top.of_sizes([start + count * step], (), self.first[n].dtype)
            return [known.get(n, x) for n, x in enumerate(self.first)]

        def iterate(body: Body, values: list[Value]) -> Iteration:
            states = states_at(body.counter, values)
            following = self.step(body.region, states, None)
            if going:
                goes_on = top.reshape(self.condition(body.region, following), ())
                return Iteration([following[n] for n in carried], going=goes_on)
            found.clear()
            found.update(self._stacks(body, limit, states, following, carried))
            rows = [top.pick(self.builder.updates[following[n]][1], 0, 0) for n in stacks]
            return Iteration([following[n] for n in carried], rows)

        first = [self.first[n] for n in carried]
        last, stacked = self.builder.loops.loop(self.region, limit, first, iterate, going)
        results = states_at(limit, last)
        for (n, is_reversed), stack in zip(stacks.items(), stacked):
            results[n] = top.flip(stack, 0) if is_reversed else stack
        return results, found

    def _stacks(
        self,
        body: Body,
        limit: int,
        states: Sequence[Value],
        following: Sequence[Value],
        candidates: Sequence[int],
    ) -> Iterator[tuple[int, bool]]:
        """Yield the states of which each iteration writes one row, and that nothing reads."""
        for n in candidates:
            if (parts := self.builder.updates.get(following[n])) is None:
                continue
            whole, row, start, *_ = parts
            if (
                whole is not states[n]
                or whole.shape != (limit, *row.shape[1:])
                or row.shape[0] != 1
            ):
                continue
            others = [row, start, *following[:n], *following[n + 1 :]]
            at = self.builder.sizes(start)[0]
            # Inside the body, the counter is below the limit, which its range does not say.
            is_forwards, is_backwards = (
                _is_always(at, wanted, body, limit)
                for wanted in (body.counter, limit - 1 - body.counter)
            )
            if (is_forwards or is_backwards) and whole not in post_order(
                others, measures=self.builder.contents.measures
            ):
                yield n, not is_forwards


def _is_always(at: int, wanted: int, body: Body, limit: int) -> bool:
    """Tell whether two sizes are equal in every iteration."""
    # The rest is how many iterations follow, so the limit is the counter, the rest and 1.
    rest = sizes.Symbol("rest", 0, sizes.LARGEST, 0).size
    if sizes.is_open(limit):
        new = {limit.atom: body.counter + rest + 1}  # type: ignore[attr-defined]
    else:
        (counter,) = sizes.symbols_in([body.counter])
        new = {counter: replace(counter, high=max(limit - 1, 0)).size}
    return bool(sizes.substituted(at - wanted, new.get) == 0)


def _entered(x: Value) -> Value:
    return x.x if isinstance(x, top.Enter) else x


def _all_of(condition: Value) -> Iterator[Value]:
    if isinstance(condition, top.And):
        for part in condition.operands:
            yield from _all_of(part)
    else:
        yield condition

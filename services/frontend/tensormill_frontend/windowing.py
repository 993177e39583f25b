"""This module builds sliding windows and transposed convolutions, for every format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tensormill.ir import sizes, top
from tensormill.ir.value import TensorType, Value
from tensormill.tensors import I64, Ints, ceil_div


@dataclass(frozen=True)
class Axis:
    """This says how a window moves along one spatial axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        return (self.before + self.size + self.after - self.span) // self.stride + 1

    def padded_by(self, total: int, is_more_after: bool) -> "Axis":
        before = total // 2 if is_more_after else total - total // 2
        return replace(self, before=before, after=total - before)

    def padded_to_fit(self, is_more_after: bool = True) -> "Axis":
        """Return the axis with "same" padding, which gives one result for each stride."""
        need = (ceil_div(self.size, self.stride) - 1) * self.stride + self.span - self.size
        return self.padded_by(sizes.larger(need, 0), is_more_after)


def _settings(axes: list[Axis]) -> tuple[Ints, Ints, Ints, Ints]:
    strides, dilations, before, after = zip(
        *((a.stride, a.dilation, a.before, a.after) for a in axes)
    )
    return strides, dilations, before, after


def window_fields(
    x: Value, axes: list[Axis], fill: float = 0
) -> tuple[Value, Ints, Ints, Ints, Ints]:
    """Return a window op's first fields. Negative pads and open ones are an op of their own."""
    strides, dilations, before, after = _settings(axes)
    if sizes.is_open(*before, *after) or min(before + after) < 0:
        x = top.pad(x, (0, 0, *before), (0, 0, *after), fill)
        before = after = (0,) * len(axes)
    return x, strides, dilations, before, after


def cell_counts(total: Value, axes: Sequence[Axis], with_pads: bool = False) -> Value:
    """Return what to divide the windows' sums by, for their means."""
    divisor = total.lift(1)
    for index, axis in enumerate(axes, start=2):
        count = total.shape[index]
        low, high = (-axis.before, axis.size + axis.after) if with_pads else (0, axis.size)
        last = (count - 1) * axis.stride - axis.before + axis.span - 1
        if sizes.surely((-axis.before >= low) & (last < high)):
            divisor = divisor * axis.window
            continue
        starts = top.iota(count, 0, 2) * axis.stride - axis.before
        cells = starts + top.iota(axis.window, 1, 2) * axis.dilation
        counts = top.reduce(top.cast((cells >= low) & (cells < high), I64), [1])
        counts = top.reshape(counts, (count, *[1] * (total.rank - index - 1)))
        divisor = divisor * top.cast(counts, total.dtype)
    return divisor


@dataclass(frozen=True)
class _Phases:
    """These are neighbouring phases of a transposed convolution's stride that read the same inputs.

    Phase `p` makes the outputs at `q * stride + p`. Tap `k` adds to it if `k * dilation` leaves
    that remainder, from the input `k * dilation // stride` before `q`.
    """

    axis: Axis
    # For each phase, its taps from the last to the first, which is the order of their inputs.
    taps: list[list[int]]

    @classmethod
    def along(cls, axis: Axis) -> list["_Phases"]:
        taps: list[list[int]] = [[] for _ in range(axis.stride)]
        for tap in reversed(range(axis.window)):
            taps[tap * axis.dilation % axis.stride].append(tap)
        runs = groupby(taps, lambda own: [tap * axis.dilation // axis.stride for tap in own])
        return [cls(axis, list(run)) for _, run in runs]

    @property
    def cells(self) -> int:
        """Return how many outputs each phase has."""
        return self.axis.size + (self.axis.span - 1) // self.axis.stride

    def as_window(self) -> Axis:
        axis, own = self.axis, self.taps[0]
        farthest, nearest = (tap * axis.dilation // axis.stride for tap in (own[0], own[-1]))
        step = axis.dilation // math.gcd(axis.dilation, axis.stride)
        return Axis(axis.size, len(own), 1, step, farthest, self.cells - axis.size - nearest)


def transposed_convolution(
    x: Value, weight: Value, groups: int, axes: list[Axis], extents: Sequence[tuple[int, int]]
) -> Value:
    """Compute the phases of the stride as channels of plain convolutions, and interleave them.

    `weight` is inputs by outputs of a group by the window. `extents` gives for each axis where the
    result starts within the full one, and its size.

    Phases with different numbers of taps have convolutions of their own. Filling them up with zero
    weights would spread a NaN beyond its window.
    """
    outputs = weight.shape[1] * groups
    TensorType(x.dtype, tuple(axis.stride for axis in axes))  # refuses a huge stride
    runs = [_Phases.along(axis) for axis in axes]

    def joined(chosen: list[_Phases]) -> Value:
        if len(chosen) == len(axes):
            return _convolve_phases(x, weight, groups, chosen)
        parts = [joined([*chosen, run]) for run in runs[len(chosen)]]
        return top.concat(parts, 2 + 2 * len(chosen))

    lengths = (axis_runs[0].cells * axis.stride for axis_runs, axis in zip(runs, axes))
    result = top.move_axis(top.reshape(joined([]), (x.shape[0], *lengths, outputs)), -1, 1)
    for index, (before, size) in enumerate(extents, start=2):
        result = top.pad_axis(result, index, -before, before + size - result.shape[index])
    return result


def _convolve_phases(x: Value, weight: Value, groups: int, phases: list[_Phases]) -> Value:
    """Return batch, then cells and phases for each axis, and then groups and their channels.

    Channels come last, as they do in memory for a convolution's result.
    """
    spatial, counts, channels = len(phases), [len(p.taps) for p in phases], weight.shape[1]
    shape = (x.shape[0], *(n for p in phases for n in (p.cells, len(p.taps))), groups, channels)
    if not all(axis_phases.taps[0] for axis_phases in phases):
        return top.full(shape, 0, x.dtype)
    for index, axis_phases in reversed(list(enumerate(phases, start=2))):
        weight = top.Gather(weight, top.constant(axis_phases.taps, I64), index)
    weight = top.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    phase_axes, tap_axes = range(3, weight.rank, 2), range(4, weight.rank, 2)
    weight = top.transpose(weight, (0, *phase_axes, 2, 1, *tap_axes))
    outputs = groups * math.prod(counts) * channels
    weight = top.reshape(weight, (outputs, *weight.shape[-spatial - 1 :]))
    result: Value = top.Conv(x, *_settings([p.as_window() for p in phases]), weight, groups)
    result = top.reshape(result, (x.shape[0], groups, *counts, channels, *result.shape[2:]))
    woven = [i for axis in range(spatial) for i in (3 + spatial + axis, 2 + axis)]
    return top.transpose(result, (0, *woven, 1, 2 + spatial))

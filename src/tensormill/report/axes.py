"""This module computes the axes of charts.

A chart is SVG from the server, so it needs no library and no inline script or style. Places are
percentages, so it fits any width with no scaled text.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

_STEPS = (1, 2, 5, 10)
_MOST_TICKS = 5
_DECADES = 9


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        """Return a value's percentage from the left. One past an end is put at that end."""
        scale: Callable[[float], float] = math.log10 if self.logarithmic else float
        value = self.high if math.isnan(value) else min(max(value, self.low), self.high)
        start = scale(self.low)
        return round(100 * (scale(value) - start) / (scale(self.high) - start), 2)

    def down(self, value: float) -> float:
        """Return a value's percentage from the top."""
        return round(100 - self.at(value), 2)


def linear(values: Iterable[float], label: Callable[[float], str] = "{:.6g}".format) -> Axis:
    """Return an axis between the round numbers that enclose the values."""
    finite = [value for value in values if math.isfinite(value)] or [0]
    low, high = min(finite), max(finite)
    if high - low <= abs(high) * 1e-9:
        low, high = (low - abs(low) / 100, high) if low else (0, 1)
    unit = 10.0 ** math.floor(math.log10((high - low) / (_MOST_TICKS - 1)))
    step = next(s * unit for s in _STEPS if s * unit * (_MOST_TICKS - 1) >= (high - low) * 0.999)
    counts = range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)
    return Axis(counts[0] * step, counts[-1] * step, [(n * step, label(n * step)) for n in counts])


def logarithmic(values: Iterable[float], label: Callable[[float], str]) -> Axis:
    """Return an axis between powers of ten."""
    powers = [math.log10(value) for value in values if 0 < value < math.inf] or [-_DECADES]
    top = math.ceil(max(powers))
    bottom = max(min(math.floor(min(powers)), top - 1), top - _DECADES)
    marked = range(top, bottom - 1, -math.ceil((top - bottom) / _MOST_TICKS))
    steps = (1, 2, 5) if top - bottom <= 2 else (1,)
    ticks = [s * 10.0**power for power in marked for s in steps if power < top or s == 1]
    return Axis(10.0**bottom, 10.0**top, [(tick, label(tick)) for tick in ticks], logarithmic=True)


def as_share(value: float) -> str:
    return f"{value * 100:.4g}%".replace("e-0", "e-").replace("0.0001%", "1e-4%")

"""This module lays out a build's stages on a timeline."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tensormill.v1.report_pb2 import StageTime


@dataclass
class Lane:
    name: str
    # "done", "cached", "waited", "running", "stopped" or "pending".
    state: str = "pending"
    # From and to, in seconds. A stage can run several times.
    spans: list[tuple[float, float]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.spans)


def one_after_another(stages: Iterable[StageTime]) -> list[Lane]:
    """Lay the stages end to end, since a report has each one's time but not its start."""
    lanes, start = [], 0.0
    for stage in stages:
        span = (start, start := start + stage.seconds)
        lanes.append(Lane(stage.name, "cached" if stage.cached else "done", [span]))
    return lanes

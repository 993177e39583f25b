"""This module derives a job's timeline from its events."""

import time
from collections.abc import Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from tensormill.inputs.specs import ENDED
from tensormill.report.timeline import Lane
from tensormill.v1.jobs_pb2 import Job, JobEvent


def _seconds(timestamp: Timestamp) -> float:
    return timestamp.ToMicroseconds() / 1e6


def elapsed(job: Job) -> float | None:
    """Return the seconds from a job's start to its end, or to now."""
    if not job.HasField("started"):
        return None
    end = _seconds(job.finished) if job.HasField("finished") else time.time()
    return max(end - _seconds(job.started), 0)


def _expected(job: Job) -> list[str]:
    if job.kind == Job.RUN:
        return ["run"]
    spec, quantizes = job.spec, job.spec.precision != "f32"
    stages = {
        "import": True,
        "optimize": True,
        "calibrate": bool(spec.validation or (spec.calibration and quantizes)),
        "quantize": quantizes,
        "codegen": True,
        "evaluate": spec.verify,
    }
    return [name for name, is_due in stages.items() if is_due]


def lanes(job: Job, events: Sequence[JobEvent]) -> list[Lane]:
    """Return a job's timeline.

    The time from each event to the next belongs to the stage, or the wait, that it began.
    """
    found: dict[str, Lane] = {}
    cached, start = {t.name for t in job.stages if t.cached}, _seconds(job.created)
    for event, following in zip(events, [*events[1:], None]):
        if not (name := "queue" if event.state == Job.QUEUED else event.stage):
            continue
        lane = found.setdefault(name, Lane(name))
        end = _seconds(following.time) if following else time.time()
        lane.spans.append((begun := max(_seconds(event.time) - start, 0), max(end - start, begun)))
        if name == "queue":
            lane.state = "waited"
        elif following and following.HasField("timing"):
            lane.state = "cached" if name in cached else "done"
        else:
            lane.state = "stopped" if job.state in ENDED else "running"
    due = [] if job.state in ENDED else _expected(job)
    return [*found.values(), *(Lane(name) for name in due if name not in found)]

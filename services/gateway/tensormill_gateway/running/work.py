"""This module represents one runner's claim on one job.

Each claim has a random token that every write must match, since a gateway that was taken for dead
may wake up.
"""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field

from tensormill.errors import Error
from tensormill.pipeline.cancellation import Cancellation
from tensormill.v1.jobs_pb2 import Job
from tensormill.v1.report_pb2 import StageTime
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.stores.blobs import Upload
from tensormill_gateway.stores.jobs import Edit, Jobs
from tensormill_gateway.stores.tables import jobs


class MustWait(Error):
    """This sets a job aside: its workflow ends, and the keeper queues a new one later.

    Jobs for one slow device would otherwise take every slot.
    """

    def __init__(self, awaits: str, message: str) -> None:
        super().__init__(message)
        self.awaits = awaits


@dataclass
class Errand:
    """An errand names the team and the job that stages are called for.

    Outside any job, the job has no id.
    """

    store: Jobs
    team: str
    job: Job
    cancellation: Cancellation
    # Once a blob has proved damaged, the others are checked before they are used.
    has_lost_a_blob: bool = False

    def hold(self, digest: str) -> Blob | None:
        if self.has_lost_a_blob and not self.store.blobs.is_intact(self.team, digest):
            return None
        return self.store.blobs.find(self.team, digest, self.job.id)

    def holds(self, blob: Blob) -> bool:
        return self.hold(blob.sha256) is not None

    def read(self, digest: str) -> Iterator[bytes]:
        return self.store.blobs.read(self.team, digest)

    def upload(self, digest: str) -> AbstractContextManager[Upload]:
        return closing(self.store.blobs.upload(self.team, self.job.id, digest))


@dataclass
class Work(Errand):
    runner: str = field(default_factory=lambda: secrets.token_hex(8))
    # The workers that have failed it.
    shunned: set[str] = field(default_factory=set)

    def editing(self) -> AbstractContextManager[Edit]:
        """Lock the job for a change.

        Raise `Overtaken` if it has been cancelled, or another runner has claimed it.
        """
        self.cancellation.check()
        return self.store.editing(self.job.id, jobs.c.runner == self.runner)

    def explain_delay(self, message: str) -> None:
        with self.editing() as edit:
            edit.delay(message)

    def note_device_failure(self, cause: str) -> None:
        cause = cause.partition("\n")[0]
        if cause != self.job.device_failure:
            with self.editing() as edit:
                edit.job.device_failure = edit.event.message = self.job.device_failure = cause

    def progress(self, stage: str, timing: StageTime | None) -> None:
        with self.editing() as edit:
            edit.job.stage = "" if timing else stage
            if timing is None:
                edit.event.message = f"{stage} started"
                return
            took = "was cached" if timing.cached else f"took {timing.seconds:.2f} s"
            earlier = next((t for t in edit.job.stages if t.name == stage), None)
            edit.event.message = f"{stage} {took}" + " in all" * bool(earlier and not timing.cached)
            edit.event.timing.CopyFrom(timing)
            # After starting over, the job finds its own work in the cache.
            if earlier is None or not timing.cached:
                (earlier or edit.job.stages.add()).CopyFrom(timing)

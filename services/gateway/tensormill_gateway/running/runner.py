"""This module decides, after each failure, whether a job starts over."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from tensormill.common.messages import is_from_a_later_release
from tensormill.errors import Error
from tensormill.pipeline.cancellation import Cancellation, Cancelled
from tensormill.pipeline.failures import Crash, Interrupted
from tensormill.serving import logs
from tensormill.serving.logs import log
from tensormill.store.blobs import LostBlob
from tensormill.v1.jobs_pb2 import Job
from tensormill_gateway.refusals import DatabaseDown, DiskFull, Stalled, Unavailable, our_fault
from tensormill_gateway.running.attempt import Attempt, Resources
from tensormill_gateway.running.work import MustWait, Work
from tensormill_gateway.stores.jobs import UNFINISHED, Edit, Jobs, Overtaken
from tensormill_gateway.stores.tables import jobs

T = TypeVar("T")
MAX_TRIES = 3
# Far more, since the job is seldom to blame. But one that takes down whatever runs it must end.
MAX_INTERRUPTIONS = 25
_LONGEST_PAUSE = 60.0


@dataclass(frozen=True)
class Runner:
    store: Jobs
    resources: Resources
    # By runner.
    _claimed: dict[str, Work] = field(default_factory=dict)

    def run(self, id: str, cancellation: Cancellation) -> None:
        """Run a job until it ends, is set aside, or is no longer this runner's."""
        work = Work(self.store, "", Job(id=id), cancellation)
        ending = self.store.signals.listening(f"end {id}", cancellation.cancel)
        with logs.about(id), ending, suppress(Cancelled, Overtaken):
            _patiently(work, partial(self._claim, work))
            self._claimed[work.runner] = work
            try:
                pause: float | None = 0
                while pause is not None:
                    cancellation.sleep(pause)
                    pause = self._attempt(work)
            finally:
                del self._claimed[work.runner]

    def stop_unwanted(self) -> None:
        """Stop the work on jobs that another gateway has cancelled or taken over."""
        if claimed := self._claimed.copy():
            query = sa.select(jobs.c.runner).where(UNFINISHED, jobs.c.runner.in_(claimed))
            for runner in claimed.keys() - {row.runner for row in self.store.database.rows(query)}:
                claimed[runner].cancellation.cancel()

    def _attempt(self, work: Work) -> float | None:
        """Make one attempt, and return the seconds until the next, if there is one."""
        try:
            Attempt(self.resources, work).make()
        except (Cancelled, Overtaken):
            raise
        except DatabaseDown:
            _patiently(work, partial(work.explain_delay, "starting over after a database outage"))
            return 0.5
        except Exception as error:
            if not isinstance(error, Error):
                log.exception("the job's runner failed")
            work.has_lost_a_blob |= isinstance(error, LostBlob)
            known = error if isinstance(error, Error) else our_fault()
            pause = _patiently(work, partial(self._settle, work, known))
            # However long an outage lasts, it counts as one interruption.
            while isinstance(error, Unavailable) and not self.store.blobs.can_be_reached():
                work.cancellation.sleep(1)
            return pause
        return None

    def _claim(self, work: Work) -> None:
        with self.store.editing(work.job.id) as edit:
            if is_from_a_later_release(edit.job.spec) or edit.job.kind not in Job.Kind.values():
                log.warning("this job is for a gateway of a later release")
                raise Overtaken  # the keeper queues it again
            work.team, work.job = edit.team, edit.job
            edit.columns["runner"] = work.runner
            if edit.job.state == Job.RUNNING:
                self._interrupt(edit, "its gateway was lost")
                return
            edit.job.state, edit.event.message = Job.RUNNING, "started"
            if not edit.job.HasField("started"):
                edit.job.started.GetCurrentTime()

    def _settle(self, work: Work, error: Error) -> float | None:
        cause = str(error).partition("\n")[0]
        with work.editing() as edit:
            job = edit.job
            if isinstance(error, MustWait):
                job.state, job.stage = Job.QUEUED, ""
                edit.columns |= {"workflow": None, "runner": None, "awaits": error.awaits}
                edit.delay(cause)
            elif isinstance(error, Crash):
                self._crashed(edit, error)
            elif isinstance(error, Interrupted | LostBlob | Stalled | Unavailable):
                self._interrupt(edit, cause)
            else:
                edit.end(Job.FAILED, error, "internal" if isinstance(error, DiskFull) else "")
        if job.state != Job.RUNNING:
            return None
        return 0 if isinstance(error, Crash) else min(0.1 * 2.0**job.interruptions, _LONGEST_PAUSE)

    def _crashed(self, edit: Edit, error: Crash) -> None:
        edit.job.failed_tries += 1
        if edit.job.failed_tries >= MAX_TRIES:
            edit.end(Job.FAILED, Error(f"after {MAX_TRIES} tries, {error}"))
            return
        self.store.metrics.restarts.labels("crash").inc()
        cause = str(error).partition("\n")[0]
        edit.delay(f"{cause}: starting try {edit.job.failed_tries + 1} of {MAX_TRIES}")

    def _interrupt(self, edit: Edit, cause: str) -> None:
        edit.job.interruptions += 1
        if edit.job.interruptions >= MAX_INTERRUPTIONS:
            error = Error(
                f"the job was interrupted {MAX_INTERRUPTIONS} times, the last because {cause}",
                "the service's operator should see its logs. If the job itself brings a part"
                " down, try smaller input shapes",
            )
            edit.end(Job.FAILED, error)
            return
        self.store.metrics.restarts.labels("interruption").inc()
        edit.delay(f"starting over, since {cause}")


def _patiently(work: Work, write: Callable[[], T]) -> T:
    """Retry a write until the database is back, since a failure could be recorded nowhere else."""
    while True:
        with suppress(DatabaseDown, DiskFull):
            return write()
        work.cancellation.sleep(1)

"""This module stores jobs and their events. Every change to a job is an event."""

import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import sqlalchemy as sa

from tensormill.errors import Error, InputError
from tensormill.inputs.specs import ENDED, FILES, is_job_id
from tensormill.serving import logs
from tensormill.serving.logs import log
from tensormill.v1.jobs_pb2 import Job, JobEvent, JobList, ListJobsRequest
from tensormill.v1.report_pb2 import Report
from tensormill_gateway.refusals import (
    KeyReused,
    MissingBlob,
    NotFound,
    QueueFull,
    Unavailable,
    WrongState,
)
from tensormill_gateway.signals import Signals
from tensormill_gateway.stores import searching
from tensormill_gateway.stores.blobs import Blobs
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.metrics import Metrics
from tensormill_gateway.stores.tables import Now, events, holds, jobs, tasks

UNFINISHED = jobs.c.state.in_([Job.QUEUED, Job.RUNNING])
_MINE = (jobs.c.id == sa.bindparam("id"), jobs.c.team == sa.bindparam("team"))
_GET = sa.select(jobs.c.job).where(*_MINE)
_PAGE, _LARGEST_PAGE = 50, 500


class Queue(Protocol):
    def add(self, connection: sa.Connection, team: str, job: str, workflow: str) -> None:
        """Have the job run, if the transaction commits."""

    def wake(self) -> None: ...


class Overtaken(Exception):
    """The job has ended, or is no longer as the caller knew it."""


@dataclass
class Edit:
    """An edit holds a job that is locked for a change."""

    team: str
    job: Job
    event: JobEvent = field(default_factory=JobEvent)
    # Other columns to set.
    columns: dict[str, Any] = field(default_factory=dict)
    enqueue: bool = False

    def end(self, state: Job.State, error: Error | None = None, kind: str = "") -> None:
        job = self.job
        job.state, job.stage, job.exit_code = state, "", error.exit_code if error else 0
        job.finished.GetCurrentTime()
        self.event.message = Job.State.Name(state).lower()
        if error:
            job.error, job.error_kind = str(error), kind or error._kind
        if state == Job.FAILED:
            self.event.message += f": {job.error.splitlines()[0]}"

    def delay(self, message: str) -> None:
        self.event.message, self.event.delay = message, True


@dataclass(frozen=True)
class Place:
    """This says where a page lies among the jobs that match."""

    total: int
    newer: int
    # The page token of the page before it.
    previous: str


def new_id() -> str:
    """Return a job id: the time in microseconds, and then random digits."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(3)}"


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _matching(team: str, request: ListJobsRequest) -> list[sa.ColumnElement[bool]]:
    return [jobs.c.team == team, *searching.matching(request)]


def _sources(job: Job) -> list[str]:
    """Return the blobs that a job names, in one order, so that two jobs cannot deadlock."""
    spec = job.spec
    named = {
        spec.model,
        job.bundle.sha256,
        job.baseline_bundle.sha256,
        *spec.external_data.values(),
    }
    named |= {getattr(spec, field) for field in FILES}
    named |= {digest for more in spec.more_shapes for digest in (more.inputs, more.expected)}
    return sorted(digest for digest in named if digest and not is_job_id(digest))


def _no_such_job(id: str) -> NotFound:
    return NotFound(
        f"there is no job {id[:40]!r}",
        "check the id with `tensormill jobs list`. Old jobs are deleted after a while",
    )


@dataclass(frozen=True)
class Jobs:
    database: Database
    blobs: Blobs
    queue: Queue
    signals: Signals
    metrics: Metrics
    # For each team.
    max_unfinished: int

    def create(
        self, team: str, job: Job, key: str, asked: bytes, obstacle: Error | None = None
    ) -> Job:
        """Create a job.

        The job, its holds on its blobs and its place in the queue are one transaction, so a job
        that is accepted will run.

        `asked` is the request as it came. The obstacle is raised unless that is a repeat.
        """
        request: dict[str, Any] = {
            "request_key": _sha256(key.encode()) if key else None,
            "request_digest": _sha256(f"{job.kind} {job.parent} ".encode() + asked),
        }
        with suppress(Unavailable):  # the job will wait for the store
            for digest in _sources(job):
                self.blobs.is_intact(team, digest)  # so that the caller is asked for a damaged one
        with self.database.transaction() as connection:
            self.database.take_turns(connection, f"team {team}")
            if key and (earlier := self._earlier(connection, team, **request)):
                return earlier
            if obstacle:
                raise obstacle
            self._require_room(connection, team)
            job.id, job.state = new_id(), Job.QUEUED
            job.created.GetCurrentTime()
            self._hold_sources(connection, team, job)
            found_by = {"team": team, **searching.columns_of(job)}
            blank = {
                "id": job.id,
                "state": job.state,
                "kind": job.kind,
                "parent": job.parent,
                "revision": 0,
                "job": b"",
            }
            connection.execute(jobs.insert(), blank | found_by | request)
            edit = Edit(team, job, JobEvent(message="queued"), enqueue=True)
            self._save(connection, edit, 1)
        self._announce(edit)
        return job

    def get(self, team: str, id: str) -> Job:
        return Job.FromString(self._mine(_GET, team, id).job)

    def report(self, team: str, id: str) -> Report:
        job, report = self.with_report(team, id)
        if report is None:
            raise lacks(job, "report")
        return report

    def with_report(self, team: str, id: str) -> tuple[Job, Report | None]:
        row = self._mine(sa.select(jobs.c.job, jobs.c.report).where(*_MINE), team, id)
        return Job.FromString(row.job), None if row.report is None else Report.FromString(
            row.report
        )

    def events(self, team: str, id: str, after: int) -> tuple[list[JobEvent], bool]:
        """Return the events after that one, and whether they are the last."""
        row = self._mine(sa.select(jobs.c.state, jobs.c.revision).where(*_MINE), team, id)
        later = sa.select(events.c.event).where(events.c.job == id, events.c.sequence > after)
        rows = self.database.rows(later.order_by(events.c.sequence)) if row.revision > after else []
        found = [JobEvent.FromString(row.event) for row in rows]
        return found, row.state in ENDED or any(event.state in ENDED for event in found)

    def page(self, team: str, request: ListJobsRequest) -> JobList:
        size = request.page_size or _PAGE
        if not 0 < size <= _LARGEST_PAGE:
            raise InputError(f"the page size is {size}", f"give one from 1 to {_LARGEST_PAGE}")
        query = sa.select(jobs.c.job).where(*_matching(team, request))
        if request.page_token:
            if not is_job_id(request.page_token):
                raise InputError("the page token is not valid", "give a page's next_page_token")
            query = query.where(jobs.c.id < request.page_token)
        rows = self.database.rows(query.order_by(jobs.c.id.desc()).limit(size + 1))
        listed = JobList(jobs=[Job.FromString(row.job) for row in rows[:size]])
        listed.next_page_token = listed.jobs[-1].id if len(rows) > size else ""
        return listed

    def place(self, team: str, request: ListJobsRequest) -> Place:
        """Return the place of a page that `page` has accepted."""
        matching, token = _matching(team, request), request.page_token
        counts = sa.select(sa.func.count(), sa.func.count().filter(jobs.c.id >= token))
        total, newer = self.database.rows(counts.where(*matching))[0]
        if not token:
            return Place(total, 0, "")
        back = sa.select(jobs.c.id).where(*matching, jobs.c.id >= token).order_by(jobs.c.id)
        rows = self.database.rows(back.offset(request.page_size or _PAGE).limit(1))
        return Place(total, newer, rows[0].id if rows else "")

    def existing(self, team: str, ids: Iterable[str]) -> set[str]:
        """Return those of the ids that are of the team's jobs, and so have not been deleted."""
        wanted = [*filter(is_job_id, ids)]
        query = sa.select(jobs.c.id).where(jobs.c.team == team, jobs.c.id.in_(wanted))
        return {row.id for row in self.database.rows(query)} if wanted else set()

    def of_the_same_model(self, team: str, job: Job, most: int) -> list[Job]:
        """Return the team's latest builds of a job's model, oldest first."""
        query = sa.select(jobs.c.job).where(jobs.c.team == team, searching.of_the_same_model(job))
        rows = self.database.rows(query.order_by(jobs.c.id.desc()).limit(most))
        return [Job.FromString(row.job) for row in reversed(rows)]

    def unfinished(self, team: str) -> Counter[tuple[str, int]]:
        """Count a team's unfinished jobs by target and state."""
        query = sa.select(jobs.c.target, jobs.c.state).where(jobs.c.team == team, UNFINISHED)
        return Counter(map(tuple, self.database.rows(query)))

    @contextmanager
    def editing(self, id: str, *conditions: sa.ColumnElement[bool]) -> Iterator[Edit]:
        """Lock a job for a change.

        Raise `Overtaken` unless it is unfinished and meets the conditions.
        """
        query = sa.select(jobs.c.team, jobs.c.job, jobs.c.revision).with_for_update()
        with self.database.transaction() as connection:
            row = connection.execute(query.where(jobs.c.id == id, UNFINISHED, *conditions)).first()
            if row is None:
                raise Overtaken
            edit = Edit(row.team, Job.FromString(row.job))
            yield edit
            self._save(connection, edit, row.revision + 1)
        self._announce(edit)

    def delete(self, ids: Sequence[str]) -> None:
        """Delete jobs that have ended."""
        held = self.database.rows(sa.select(holds.c.location).where(holds.c.job.in_(ids)))

        def delete() -> None:
            with self.database.transaction() as connection:
                for column in jobs.c.id, events.c.job, holds.c.job, tasks.c.job:
                    connection.execute(sa.delete(column.table).where(column.in_(ids)))
            with suppress(Unavailable):  # they will be collected
                self.blobs.make_room([*{row.location for row in held}])

        self.database.even_if_full(delete)

    def end(self, id: str, state: Job.State, error: Error, kind: str) -> None:
        """End a job from outside its runner, unless it has ended."""

        def end() -> None:
            with suppress(Overtaken), self.editing(id) as edit:
                edit.end(state, error, kind)

        self.database.even_if_full(end)

    def _mine(self, query: sa.Executable, team: str, id: str) -> Any:
        if not is_job_id(id) or not (rows := self.database.rows(query, id=id, team=team)):
            raise _no_such_job(id)
        return rows[0]

    def _earlier(
        self, connection: sa.Connection, team: str, request_key: str, request_digest: str
    ) -> Job | None:
        query = sa.select(jobs.c.id, jobs.c.job, jobs.c.request_digest)
        query = query.where(jobs.c.team == team, jobs.c.request_key == request_key)
        if (row := connection.execute(query).first()) and row.request_digest != request_digest:
            raise KeyReused(
                f"the idempotency key belongs to job {row.id}, which asked for something else",
                "give each different request a key of its own",
            )
        return Job.FromString(row.job) if row else None

    def _require_room(self, connection: sa.Connection, team: str) -> None:
        count = sa.select(sa.func.count()).select_from(jobs).where(jobs.c.team == team, UNFINISHED)
        if connection.execute(count).scalar_one() >= self.max_unfinished:
            raise QueueFull(
                f"your team has {self.max_unfinished} unfinished jobs, which is the limit",
                "wait for some to end, or cancel some",
            )

    def _hold_sources(self, connection: sa.Connection, team: str, job: Job) -> None:
        for digest in _sources(job):
            if not self.blobs.find_in(connection, team, digest, job.id):
                raise MissingBlob(
                    f"the service does not have the blob {digest}",
                    "upload it first, with PUT /v1/blobs/SHA256 or UploadBlob, or submit it again",
                )

    def _save(self, connection: sa.Connection, edit: Edit, revision: int) -> None:
        job, event, columns = edit.job, edit.event, edit.columns
        event.sequence, event.state, event.stage = revision, job.state, job.stage
        event.time.GetCurrentTime()
        job.message = event.message
        if edit.enqueue:
            columns |= {"workflow": f"{job.id}.{revision}", "runner": None, "awaits": None}
            self.queue.add(connection, edit.team, job.id, columns["workflow"])
        if job.state in ENDED:  # which also stops a worker that has it
            connection.execute(tasks.delete().where(tasks.c.job == job.id))
        columns |= {"state": job.state, "revision": revision, "job": job.SerializeToString()}
        changing = jobs.update().where(jobs.c.id == job.id)
        connection.execute(
            changing.values(finished=Now()) if job.state in ENDED else changing, columns
        )
        row = {"job": job.id, "sequence": revision, "event": event.SerializeToString()}
        connection.execute(events.insert(), row)

    def _announce(self, edit: Edit) -> None:
        job = edit.job
        if edit.enqueue:
            self.queue.wake()
        self.signals.send(f"event {job.id}")
        if job.state in ENDED:
            self.signals.send(f"end {job.id}")
        self.metrics.record(edit.event)
        with logs.about(job.id):
            log.info("%s", edit.event.message)


def require_compile(job: Job) -> None:
    if job.kind != Job.COMPILE:
        raise WrongState(f"job {job.id} is a run", f"re-run its compile job, {job.parent}")


def lacks(job: Job, what: str) -> WrongState:
    state = Job.State.Name(job.state)
    if job.state not in ENDED:
        next_step = f"wait for it to end, with GET /v1/jobs/{job.id}?wait=60"
    else:
        next_step = job.error or f"a {Job.Kind.Name(job.kind).lower()} job makes none"
    return WrongState(f"job {job.id} is {state}, and has no {what}", next_step)

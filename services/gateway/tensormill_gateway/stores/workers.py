"""This module tracks the workers that are alive, and the tasks that they lease."""

import hashlib
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from tensormill.common import limits
from tensormill.errors import InputError
from tensormill.pipeline.failures import Interrupted, failed
from tensormill.serving.logs import log
from tensormill.v1.jobs_pb2 import Worker
from tensormill.v1.stages_pb2 import Call, Outcome
from tensormill.v1.workers_pb2 import Announcement, Lease
from tensormill_gateway.refusals import NotFound
from tensormill_gateway.signals import Signals
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.jobs import UNFINISHED, Overtaken, new_id
from tensormill_gateway.stores.tables import A_WORKER, ITS_TASK, Now, jobs, tasks, workers

OFFERS = "offers"
# How long a task is kept from a worker that has failed it, for another to take.
_SHUN_SECONDS = 10
_SHORTEST_KEY = 16
_LEASED = (tasks.c.lease.is_not(None), tasks.c.outcome.is_(None))


def _worker_id(team: str | None, announcement: Announcement) -> str:
    """Derive a worker's public id from its secret key, so that nobody else can speak for it."""
    return hashlib.sha256(repr((team, announcement.key)).encode()).hexdigest()[:16]


def _check(announcement: Announcement) -> None:
    texts = [announcement.name]
    for device in announcement.devices:
        texts += [device.name, device.version, *device.targets]
    if len(announcement.key) < _SHORTEST_KEY:
        raise InputError("the worker's key is too short", "give 16 random characters or more")
    if len(texts) > 1000 or any(len(t) > limits.MAX_NAME_LENGTH or "\0" in t for t in texts):
        raise InputError(
            "the worker's description is too long, or has a NUL in it",
            f"keep each name within {limits.MAX_NAME_LENGTH} characters",
        )


def _lease_has_ended() -> NotFound:
    return NotFound("the lease has ended", "drop the work, and ask for more")


@dataclass(frozen=True)
class Workers:
    """This class keeps the workers and their tasks.

    A `team` of None is a worker that serves every team.
    """

    database: Database
    signals: Signals
    # By team, when this gateway last leased one of its tasks.
    _served: dict[str, float] = field(default_factory=dict)

    def announce(self, team: str | None, announcement: Announcement) -> Worker:
        _check(announcement)
        id = _worker_id(team, announcement)
        worker = Worker(id=id, name=announcement.name, devices=announcement.devices)
        fresh = {"seen": Now(), "worker": worker.SerializeToString()}
        if not self.database.write(workers.update().where(workers.c.id == id).values(fresh)):
            adding = self.database.insert(workers).values(id=id, team=team, **fresh)
            self.database.write(adding.on_conflict_do_nothing())
            log.info("worker %s (%s) has joined", id, worker.name)
        return worker

    def leave(self, team: str | None, announcement: Announcement) -> None:
        id = _worker_id(team, announcement)
        self.database.write(workers.delete().where(workers.c.id == id))
        self._interrupt(tasks.c.worker == id, "its worker was stopped")

    def serving(self, team: str | None) -> list[Worker]:
        """Return the workers that a team may use, or all."""
        busy = sa.exists().where(tasks.c.worker == workers.c.id, *_LEASED)
        query = sa.select(workers, busy.label("busy")).order_by(workers.c.id)
        if team is not None:
            query = query.where((workers.c.team == team) | workers.c.team.is_(None))
        found = []
        for row in self.database.rows(query):
            found.append(worker := Worker.FromString(row.worker))
            worker.busy = bool(row.busy)
            worker.seen.FromMilliseconds(round(row.seen * 1000))
        return found

    def running(self, team: str, target: str) -> dict[str, str]:
        """Return by worker the version of its device for the target."""
        return {
            worker.id: device.version
            for worker in self.serving(team)
            for device in worker.devices
            if target in device.targets
        }

    def waiting(self, team: str) -> Counter[str]:
        """Count by target the team's jobs that wait for a device."""
        untaken = sa.exists().where(tasks.c.job == jobs.c.id, tasks.c.lease.is_(None))
        query = sa.select(jobs.c.target).where(jobs.c.team == team, UNFINISHED)
        rows = self.database.rows(query.where(untaken | jobs.c.awaits.in_([A_WORKER, ITS_TASK])))
        return Counter(row.target for row in rows)

    def offer(self, team: str, target: str, call: Call, shunned: set[str]) -> str:
        """Offer a call to the workers, and return the task's id.

        The job may have offered the same call before it started over.
        """
        ours, same = tasks.c.job == call.job, tasks.c.call == call.SerializeToString()
        for earlier in self.database.rows(sa.select(tasks.c.id).where(ours, same)):
            return str(earlier.id)
        row = {"id": (id := new_id()), "job": call.job, "team": team, "target": target}
        adding = tasks.insert().values(
            **row, shunned=" ".join(shunned), seen=Now(), call=call.SerializeToString()
        )
        with self.database.transaction() as connection:
            # Only while the job is unfinished, since its end is what removes its tasks.
            lock = sa.select(jobs.c.id).where(jobs.c.id == call.job, UNFINISHED).with_for_update()
            if not connection.execute(lock).first():
                raise Overtaken
            connection.execute(tasks.delete().where(ours, tasks.c.outcome.is_(None)))
            connection.execute(adding)
        self.signals.send(OFFERS)
        return id

    def task(self, id: str) -> Any:
        """Return a task's `worker`, `version` and `outcome` so far, or None if it was withdrawn."""
        query = sa.select(tasks.c.worker, tasks.c.version, tasks.c.outcome)
        return next(iter(self.database.rows(query.where(tasks.c.id == id))), None)

    def withdraw(self, id: str) -> None:
        self.database.write(tasks.delete().where(tasks.c.id == id))

    def lease(self, team: str | None, worker: Worker) -> Lease:
        """Lease a task that the worker can do, or else return an empty lease.

        It is the oldest of the team that has gone longest without a worker.
        """
        versions = {name: device.version for device in worker.devices for name in device.targets}
        welcome = ~tasks.c.shunned.contains(worker.id) | (tasks.c.seen < Now() - _SHUN_SECONDS)
        query = sa.select(sa.func.min(tasks.c.id).label("id"), tasks.c.team, tasks.c.target)
        query = query.where(tasks.c.lease.is_(None), tasks.c.target.in_(versions), welcome)
        query = query.group_by(tasks.c.team, tasks.c.target)
        query = query if team is None else query.where(tasks.c.team == team)
        while oldest := self.database.rows(query):
            task = min(oldest, key=lambda x: (self._served.get(x.team, 0), x.id))
            lease = secrets.token_hex(16)
            taking = tasks.update().where(tasks.c.id == task.id, tasks.c.lease.is_(None))
            taking = taking.values(
                lease=lease, worker=worker.id, version=versions[task.target], seen=Now()
            )
            with self.database.transaction() as connection:
                if call := connection.execute(taking.returning(tasks.c.call)).scalar():
                    self._served[task.team] = time.monotonic()
                    return Lease(id=lease, call=Call.FromString(call))
        return Lease()

    def leased(self, lease: str) -> tuple[str, Call]:
        """Return a lease's team and call."""
        for row in self.database.rows(sa.select(tasks.c.team, tasks.c.call).where(*_under(lease))):
            return row.team, Call.FromString(row.call)
        raise _lease_has_ended()

    def renew(self, lease: str) -> None:
        renewing = tasks.update().where(*_under(lease)).values(seen=Now())
        with self.database.transaction() as connection:
            if not (id := connection.execute(renewing.returning(tasks.c.worker)).scalar()):
                raise _lease_has_ended()
            connection.execute(workers.update().where(workers.c.id == id).values(seen=Now()))

    def finish(self, lease: str, outcome: Outcome) -> None:
        if not outcome.WhichOneof("result"):
            raise InputError("the outcome is empty", "give a reply or a failure")
        if not self._settle(sa.and_(*_under(lease)), outcome):
            raise _lease_has_ended()

    def expire(self, seconds: float) -> None:
        """Give up on the workers and the leases that have been silent for that long."""
        if self.database.rows(sa.select(workers.c.id).where(workers.c.seen < Now() - seconds)):
            count = self.database.write(workers.delete().where(workers.c.seen < Now() - seconds))
            log.warning("%d worker(s) have stopped answering", count)
        self._interrupt(tasks.c.seen < Now() - seconds, "its worker stopped answering")

    def _interrupt(self, which: sa.ColumnElement[bool], cause: str) -> None:
        if self.database.rows(sa.select(tasks.c.id).where(which, *_LEASED)):
            self._settle(sa.and_(which, *_LEASED), failed(Interrupted(cause)))

    def _settle(self, which: sa.ColumnElement[bool], outcome: Outcome) -> bool:
        settling = tasks.update().where(which).values(outcome=outcome.SerializeToString())
        with self.database.transaction() as connection:
            settled = connection.execute(settling.returning(tasks.c.job)).scalars().all()
        for job in settled:
            self.signals.send(f"outcome {job}")
        return bool(settled)


def _under(lease: str) -> tuple[sa.ColumnElement[bool], ...]:
    if not (lease.isascii() and lease.isalnum()):
        raise _lease_has_ended()
    return (tasks.c.lease == lease, *_LEASED)

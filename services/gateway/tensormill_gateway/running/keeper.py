"""This module runs the chores that every gateway does in the background.

Each is safe for two to do at once.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import sqlalchemy as sa

from tensormill.serving.logs import log
from tensormill.v1.jobs_pb2 import Job
from tensormill_gateway.refusals import DiskFull, Refusal
from tensormill_gateway.running.queue import JobQueue
from tensormill_gateway.running.runner import Runner
from tensormill_gateway.signals import LOOK_AGAIN_SECONDS
from tensormill_gateway.stores.database import reason
from tensormill_gateway.stores.jobs import UNFINISHED, Overtaken
from tensormill_gateway.stores.tables import A_WORKER, ITS_TASK, Now, gateways, jobs, tasks

# A gateway or a worker that is silent for this long is taken for dead.
LEASE_SECONDS = 10.0
_BEAT_SECONDS = 1.0
_FULL_SECONDS = 5.0
_BATCH = 500


class Keeper:
    def __init__(
        self, runner: Runner, queue: JobQueue, retention: float, expire_entries: Callable[[], None]
    ) -> None:
        self._runner, self._queue = runner, queue
        self._store, self._workers = runner.store, runner.resources.workers
        self._database = runner.store.database
        self._retention, self._expire_entries = retention, expire_entries
        self._stopping = threading.Event()
        self._last_beat = self._in_touch_since = 0.0
        self._had_room = time.monotonic()

    def enrol(self) -> None:
        """Register this gateway before its queue starts, or another would take its jobs."""
        if self._database.is_sqlite:  # the lock on the data folder shows that the rest are dead
            self._database.write(gateways.delete())
        self._beat()

    def start(self) -> None:
        seldom = min(max(self._retention / 4, 0.2), 60)
        for chore, seconds in (
            (self._beat, _BEAT_SECONDS),
            (self._runner.stop_unwanted, LOOK_AGAIN_SECONDS),
            (self._rescue, _BEAT_SECONDS),
            (self._fail_if_full, _BEAT_SECONDS),
            (self._wake, _BEAT_SECONDS),
            (self._reconcile, LEASE_SECONDS),
            (self._delete_old_jobs, seldom),
            (self._store.blobs.collect, seldom),
            (self._expire_entries, seldom),
            (self._queue.forget_ended, seldom),
            (self._database.keep_ballast, seldom),
        ):
            threading.Thread(target=self._repeat, args=(chore, seconds), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def resign(self) -> None:
        """Deregister once the queue has stopped, so that another gateway takes over at once."""
        with suppress(Refusal):
            self._database.write(gateways.delete().where(gateways.c.id == self._queue.gateway))

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                chore()
                failing = False
            except Exception as error:
                if not failing and not self._stopping.is_set():
                    expected = isinstance(error, Refusal | sa.exc.OperationalError)
                    name = chore.__name__.strip("_").replace("_", "-")
                    log.warning(
                        "the chore %s failed: %s", name, reason(error), exc_info=not expected
                    )
                failing = True
            self._stopping.wait(seconds)

    def _beat(self) -> None:
        beat = self._database.insert(gateways).values(id=self._queue.gateway, seen=Now())
        try:
            self._database.write(
                beat.on_conflict_do_update(index_elements=["id"], set_={"seen": Now()})
            )
        except Refusal:
            self._last_beat = 0
            raise
        if time.monotonic() - self._last_beat > LEASE_SECONDS / 2:
            self._in_touch_since = time.monotonic()
        self._last_beat = time.monotonic()

    def _rescue(self) -> None:
        # After an outage everyone looks dead, so they get a whole lease to show that they are not.
        now = time.monotonic()
        if now - self._last_beat < LEASE_SECONDS / 2 and now - self._in_touch_since > LEASE_SECONDS:
            silent = gateways.c.seen < Now() - LEASE_SECONDS
            if self._database.rows(gateways.select().where(silent)):
                self._database.write(gateways.delete().where(silent))
            self._workers.expire(LEASE_SECONDS)
        owners = self._queue.owners()
        alive = {row.id for row in self._database.rows(gateways.select())} | {self._queue.gateway}
        if dead := sorted(owners - alive):
            log.info("taking over the jobs of %d gateway(s) that have gone", len(dead))
            self._queue.recover(dead)

    def _fail_if_full(self) -> None:
        """Fail every job once SQLite's disk stays full, since none could record anything."""
        if not (self._database.is_sqlite and self._database.space.is_full()):
            self._had_room = time.monotonic()
        elif (
            not self._database.ballast.drop() and time.monotonic() > self._had_room + _FULL_SECONDS
        ):
            for row in self._database.rows(sa.select(jobs.c.id).where(UNFINISHED)):
                self._store.end(row.id, Job.FAILED, DiskFull("database"), "internal")

    def _wake(self) -> None:
        """Queue the jobs that were set aside, and whose wait is over."""
        its_task = tasks.c.job == jobs.c.id, tasks.c.outcome.is_(None)
        pending = sa.select(sa.func.min(tasks.c.target)).where(*its_task).scalar_subquery()
        query = sa.select(jobs.c.id, jobs.c.awaits, jobs.c.team, jobs.c.target, pending)
        query = query.where(UNFINISHED, jobs.c.workflow.is_(None)).order_by(jobs.c.id)
        servers = self._runner.resources.servers
        has_worker = cache(lambda team, target: bool(self._workers.running(team, target)))
        is_down = cache(lambda name: name in servers and servers[name].is_down())
        for id, awaits, team, target, tasks_target in self._database.rows(query):
            if awaits == A_WORKER:
                is_over = has_worker(team, target)
            elif awaits == ITS_TASK:
                is_over = not tasks_target or not has_worker(team, tasks_target)
            else:
                is_over = not is_down(awaits)
            if is_over:
                self._enqueue(id, None, "the wait is over")

    def _reconcile(self) -> None:
        """Queue any job whose workflow has ended before it, whatever the reason was."""
        query = sa.select(jobs.c.id, jobs.c.workflow).where(
            UNFINISHED, jobs.c.workflow.is_not(None)
        )
        unfinished = self._database.rows(query)
        alive = self._queue.alive() if unfinished else set()
        for row in unfinished:
            if row.workflow not in alive:
                self._enqueue(row.id, row.workflow, "queued again")

    def _enqueue(self, id: str, workflow: str | None, message: str) -> None:
        with suppress(Overtaken), self._store.editing(id, jobs.c.workflow == workflow) as edit:
            edit.enqueue, edit.event.message = True, message

    def _delete_old_jobs(self) -> None:
        old = sa.select(jobs.c.id).where(jobs.c.finished < Now() - self._retention).limit(_BATCH)
        while rows := self._database.rows(old):
            self._store.delete([row.id for row in rows])

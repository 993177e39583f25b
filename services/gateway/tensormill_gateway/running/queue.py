"""This module runs the durable queue, on DBOS.

A job is one workflow with one step. The cache is its checkpoint: a job that starts over finds
the stages that it has done there. So no release has to replay another's steps.
"""

import asyncio
import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowSerializationFormat
from dbos import error as dbos_errors

from tensormill.pipeline.cancellation import Cancellation
from tensormill_gateway.stores.database import POSTGRES_TIMEOUTS, Database
from tensormill_gateway.stores.jobs import UNFINISHED
from tensormill_gateway.stores.tables import jobs

# These are stored with each queued job, so they stay as they are in every release.
_APPLICATION, _VERSION, _QUEUE, _WORKFLOW = "tensormill", "1", "jobs", "job"
_FORMAT = WorkflowSerializationFormat.PORTABLE
_ALIVE = ["ENQUEUED", "PENDING"]
# A lower priority starts sooner, and equal ones start in the order they came.
_AT_ONCE, _FIRST_ROUND = 1, 2


def _worth_logging(record: logging.LogRecord) -> bool:
    """Return whether to log a record.

    A stop and a database outage are routine, and need no traces.
    """
    record.msg, record.args = record.getMessage().partition("\n")[0], ()
    if record.exc_info and isinstance(record.exc_info[1], sa.exc.OperationalError):
        record.exc_info = None
    routine = ("Asyncio task cancelled", "Database connection failed", "Connection error")
    return not record.msg.startswith(routine) and "Traceback" not in record.msg


class JobQueue:
    def __init__(self, database: Database) -> None:
        self._database = database
        # DBOS recovers by executor. A new name for each process keeps the living from the dead.
        self.gateway = secrets.token_hex(8)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )
        self._lock = threading.Lock()
        self._running: set[Cancellation] = set()
        self._threads: ThreadPoolExecutor | None = None

    def add(self, connection: sa.Connection, team: str, job: str, workflow: str) -> None:
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": _WORKFLOW,
                "queue_name": _QUEUE,
                "workflow_id": workflow,
                "app_version": _VERSION,
                "serialization_type": _FORMAT,
                "priority": self._priority(connection, team, job),
            },
            job,
        )

    def _priority(self, connection: sa.Connection, team: str, job: str) -> int:
        """Return a job's place. A team's only job goes first, and the rest go in rounds.

        Each round has one job of each team, and a team joins at the round that is under way.
        """
        others = sa.select(jobs.c.id).where(jobs.c.team == team, UNFINISHED, jobs.c.id != job)
        if not connection.execute(others.limit(1)).first():
            return _AT_ONCE
        columns = (sa.column(name, sa.Text) for name in ("workflow_uuid", "status"))
        schema = None if self._database.is_sqlite else "dbos"
        queue = sa.table(
            "workflow_status", *columns, sa.column("priority", sa.Integer), schema=schema
        )
        last_of_team = sa.func.max(queue.c.priority).filter(jobs.c.team == team)
        query = sa.select(sa.func.min(queue.c.priority), last_of_team).select_from(jobs)
        query = query.join(queue, queue.c.workflow_uuid == jobs.c.workflow).where(UNFINISHED)
        query = query.where(queue.c.status == "ENQUEUED", queue.c.priority >= _FIRST_ROUND)
        under_way, last = connection.execute(query).one()
        return int(last + 1 if last else under_way or _FIRST_ROUND)

    def wake(self) -> None:
        with suppress(dbos_errors.DBOSException):  # it is stopping, and the job will keep
            DBOS.wake_queue(_QUEUE)

    def start(self, run: Callable[[str, Cancellation], None], concurrency: int) -> None:
        """Start running jobs. Call it outside any event loop, so that DBOS makes its own."""
        # A run that has been cancelled may take a moment to leave its thread.
        threads = self._threads = ThreadPoolExecutor(2 * concurrency, "job")

        @DBOS.step(name="run")
        async def step(job: str) -> None:
            cancellation = Cancellation()
            with self._lock:
                self._running.add(cancellation)
            try:
                await asyncio.wrap_future(threads.submit(run, job, cancellation))
            finally:
                cancellation.cancel()
                with self._lock:
                    self._running.remove(cancellation)

        @DBOS.workflow(name=_WORKFLOW, serialization_type=_FORMAT)
        async def workflow(job: str) -> None:
            await step(job)

        logger = logging.getLogger("dbos")
        logger.addHandler(logging.NullHandler())  # or it adds its own
        logger.addFilter(_worth_logging)
        engine = {} if self._database.is_sqlite else {"connect_args": POSTGRES_TIMEOUTS}
        DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,
                "executor_id": self.gateway,
                "system_database_url": self._database.engine.url.render_as_string(False),
                "serializer": DBOSPortableJSONSerializer(),
                "sys_db_pool_size": 10,
                "db_engine_kwargs": engine,
                "log_level": "WARNING",
            }
        )
        DBOS.launch()
        DBOS.register_queue(
            _QUEUE,
            worker_concurrency=concurrency,
            polling_interval_sec=0.25,
            on_conflict="always_update",
        )

    def stop(self) -> None:
        """Stop the queue, and leave the jobs under way for the next gateway."""
        DBOS.destroy()
        with self._lock:
            for cancellation in self._running:
                cancellation.cancel()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def owners(self) -> set[str]:
        """Return the gateways that have jobs under way."""
        found = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {workflow.executor_id for workflow in found if workflow.executor_id}

    def recover(self, gateways: Sequence[str]) -> None:
        DBOS.recover_workflows(list(gateways))
        self.wake()

    def alive(self) -> set[str]:
        """Return the workflows that are queued or under way."""
        found = self._client.list_workflows(status=_ALIVE, load_input=False, load_output=False)
        return {workflow.workflow_id for workflow in found}

    def forget_ended(self) -> None:
        """Delete the workflows that ended a while ago, since the jobs table is the record."""
        ended = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        before = (datetime.now(UTC) - timedelta(minutes=10)).isoformat()
        while found := self._client.list_workflows(
            status=ended, completed_before=before, limit=500, load_input=False, load_output=False
        ):
            self._client.delete_workflows([workflow.workflow_id for workflow in found])

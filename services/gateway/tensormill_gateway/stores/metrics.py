"""This module gathers what `/metrics` tells Prometheus.

No label holds a team's name or a user's text.
"""

from collections import Counter as Tally
from contextlib import suppress

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import generate_latest

from tensormill.inputs.specs import ENDED
from tensormill.v1.jobs_pb2 import Job, JobEvent
from tensormill_gateway.refusals import Refusal
from tensormill_gateway.stores.database import Database
from tensormill_gateway.stores.tables import jobs, workers

_STAGE_BUCKETS = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Histogram(
            "tensormill_request_seconds",
            "Time until a REST answer starts, or a gRPC call ends.",
            ["api", "route", "status"],
            registry=registry,
        )
        self.restarts = Counter(
            "tensormill_job_restarts",
            "Times that a job started over.",
            ["cause"],
            registry=registry,
        )
        self._ended = Counter(
            "tensormill_jobs_ended", "Jobs that have ended.", ["state"], registry=registry
        )
        self._stages = Histogram(
            "tensormill_stage_seconds",
            "Time for a stage of a job, with any wait for its server.",
            ["stage", "cached"],
            buckets=_STAGE_BUCKETS,
            registry=registry,
        )
        self._jobs = Gauge(
            "tensormill_jobs", "Unfinished jobs, over all gateways.", ["state"], registry=registry
        )
        self._workers = Gauge("tensormill_workers", "Workers that are alive.", registry=registry)
        self._up = Gauge("tensormill_database_up", "1 if the database answers.", registry=registry)

    def record(self, event: JobEvent) -> None:
        if event.state in ENDED:
            self._ended.labels(Job.State.Name(event.state)).inc()
        if event.HasField("timing"):
            timing = event.timing
            self._stages.labels(timing.name, str(timing.cached).lower()).observe(timing.seconds)

    def render(self) -> bytes:
        states = (Job.QUEUED, Job.RUNNING)
        self._up.set(0)
        with suppress(Refusal):
            unfinished = sa.select(jobs.c.state).where(jobs.c.state.in_(states))
            counts = Tally(row.state for row in self._database.rows(unfinished))
            for state in states:
                self._jobs.labels(Job.State.Name(state)).set(counts[state])
            self._workers.set(len(self._database.rows(sa.select(workers.c.id))))
            self._up.set(1)
        return generate_latest(self._registry)

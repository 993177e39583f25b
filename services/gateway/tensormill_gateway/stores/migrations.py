"""The steps from each format of the database to the next.

A step spells out its own tables, since those in `tables` are the latest format's.
"""

from collections.abc import Callable

import sqlalchemy as sa

from tensormill.v1.jobs_pb2 import Job
from tensormill.v1.report_pb2 import Report
from tensormill_gateway.stores.summaries import summarize


def _add_sessions_and_summaries(connection: sa.Connection) -> None:
    for statement in (
        "CREATE TABLE tensormill_sessions (sha256 TEXT NOT NULL PRIMARY KEY,"
        " token TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
        "ALTER TABLE tensormill_jobs ADD COLUMN \"precision\" TEXT DEFAULT '' NOT NULL",
        "DROP INDEX tensormill_jobs_by_team",
        "CREATE INDEX tensormill_jobs_listed"
        ' ON tensormill_jobs (team, id, state, target, "precision", folded_name)',
    ):
        connection.exec_driver_sql(statement)
    jobs = sa.table("tensormill_jobs", *map(sa.column, ("id", "job", "report", "precision")))
    for id in connection.execute(sa.select(jobs.c.id)).scalars().all():
        row = connection.execute(jobs.select().where(jobs.c.id == id)).one()
        job = Job.FromString(row.job)
        if row.report is not None:
            summarize(job, Report.FromString(row.report))
        changes = {"job": job.SerializeToString(), "precision": job.spec.precision}
        connection.execute(jobs.update().where(jobs.c.id == id).values(changes))


def _add_tuning_records(connection: sa.Connection) -> None:
    connection.exec_driver_sql(
        "CREATE TABLE tensormill_records (team TEXT NOT NULL, target TEXT NOT NULL,"
        " device TEXT NOT NULL, kernel TEXT NOT NULL, choice TEXT NOT NULL,"
        " PRIMARY KEY (team, target, device, kernel))"
    )


# By the format that each starts from.
MIGRATIONS: dict[int, Callable[[sa.Connection], None]] = {
    1: _add_sessions_and_summaries,
    2: _add_tuning_records,
}

"""What one release stores or sends, in the hands of another."""

import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import sqlalchemy as sa

import tensormill
from cluster import new_net, wait_until_in
from support import ROOT, cli, loaded, verdicts
from tensormill.messages import from_dict
from tensormill.v1.jobs_pb2 import Job
from tensormill_gateway.stores import tables
from tensormill_gateway.stores.database import Database

# The data folder of format 1, as a SIGKILL left it. Never make it again.
STORED = ROOT / "tests" / "data" / "service-format-1.tar.gz"
STORED_TOKEN = "tm_the-token-of-the-stored-service"


def change(cluster, statement, *values):
    with closing(sqlite3.connect(cluster.folder / "data/tensormill.sqlite")) as database, database:
        database.execute(statement, values)


def unpack(folder):
    with tarfile.open(STORED) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())


def test_a_data_folder_of_format_1_opens_whole(cluster, stages):
    unpack(cluster.folder)
    gateway = cluster.gateway("--retention-days", 100_000, stages=stages).ready()
    assert gateway.http.get("/v1/jobs").status_code == 401
    client = tensormill.Client(gateway.url, STORED_TOKEN)
    jobs = {job["spec"]["name"]: client.job(job["id"]) for job in client.jobs()}

    assert [job["ran_on"] for job in client.jobs(name="succeeded", precision="f32")] == ["hardware"]
    for page in "", "/accuracy", "/speed", "/ir", "/report.html":
        headers = {"Authorization": f"Bearer {STORED_TOKEN}"}
        assert gateway.http.get(f"/jobs/{jobs['succeeded'].id}{page}", headers=headers).is_success
    assert "is empty" in jobs["failed"].status()["error"]
    assert len(list(jobs["succeeded"].events())) == 11
    x = np.array([-1, 2], np.float32)
    for name in "succeeded", "running", "queued":
        build = jobs[name].wait(120)
        assert verdicts(build) == ["passed"] * 3
        assert loaded(build).run({"x": x})["y"].tolist() == [0, 2]
    assert jobs["succeeded"].rerun(target="cpu:aarch64").wait()


def test_format_1_in_postgres_is_migrated_to_the_tables_of_a_new_database(postgres, tmp_path):
    unpack(tmp_path)
    stored, url = sa.MetaData(), postgres.new_database()
    source = sa.create_engine(f"sqlite:///{tmp_path}/data/tensormill.sqlite")
    stored.reflect(source, only=lambda name, _: name.startswith("tensormill_"))
    with source.connect() as old, sa.create_engine(url.replace(":", "+psycopg:", 1)).begin() as new:
        for table in stored.tables.values():
            for column in table.columns:
                column.type = column.type.as_generic()
            table.create(new)
            for row in old.execute(table.select()):
                new.execute(table.insert(), dict(row._mapping))

    def layout(database):
        found = sa.inspect(database.engine)
        return {
            name: (
                {(c["name"], str(c["type"]), c["nullable"]) for c in found.get_columns(name)},
                sorted(index["column_names"] for index in found.get_indexes(name)),
            )
            for name in found.get_table_names()
        }

    migrated = Database(url, tmp_path)
    assert layout(migrated) == layout(Database(postgres.new_database(), tmp_path))
    rows = migrated.rows(tables.jobs.select())
    assert sorted((row.precision, Job.FromString(row.job).ran_on) for row in rows) == [
        *[("f32", "")] * 3,
        ("f32", "hardware"),
    ]


def test_a_database_from_a_later_release_is_refused(cluster):
    cluster.token()
    change(cluster, "UPDATE tensormill_settings SET value = 99 WHERE name = 'format_version'")
    done = cli("tokens", "list", "--data-dir", cluster.folder / "data")
    assert (done.returncode, "upgrade tensormill" in done.stderr) == (2, True)


def test_a_job_with_an_option_from_a_later_release_is_left_for_that(cluster, stages):
    gateway = cluster.gateway("--no-worker", "--concurrent-jobs", 1, stages=stages).ready()
    with stages["frontend"].frozen():
        wait_until_in(first := gateway.client.submit(new_net().model()), "import")
        job = first.rerun()
        later = Job(id=job.id, state=Job.QUEUED, spec=first.status()["spec"] | {"shapes": {}})
        later.spec.MergeFromString(b"\xf8\x07\x01")
        change(
            cluster,
            "UPDATE tensormill_jobs SET job=? WHERE id=?",
            later.SerializeToString(),
            job.id,
        )
    gateway.wait_for(f"job={job.id} queued again")
    assert job.status()["state"] == "QUEUED"


def test_a_client_reads_what_a_later_service_answers():
    later = {"id": "1", "kind": "TUNE", "state": "FAILED", "energy": {"joules": 2}}
    assert from_dict(Job, later, "", strict=False) == Job(id="1", state=Job.FAILED)

"""Stores that give the service fewer rights than it could use."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from forking import cli
from tensormill_gateway.stores.objects import Bucket


def bucket_as(s3, role, monkeypatch, **changes):
    for name, value in (s3.environment | s3.roles.get(role, {}) | changes).items():
        monkeypatch.setenv(name, value)
    return Bucket(f"s3://{s3.bucket}/permissions")


def write(bucket, name):
    with closing(bucket.create(name)) as file:
        file.write(b"x")


def test_s3s_refusals_are_told_from_missing_objects(s3, monkeypatch):
    write(bucket_as(s3, "owner", monkeypatch), "there")
    for role in "owner", "reader":
        bucket = bucket_as(s3, role, monkeypatch)
        assert list(bucket.read("there")) == [b"x"]
        with pytest.raises(FileNotFoundError):
            bucket.size("missing")
    with pytest.raises(PermissionError):
        write(bucket, "new")
    # As AWS does for a missing key, this role gets 403 both for the object and for the list.
    with pytest.raises(FileNotFoundError, match="missing or hidden"):
        bucket_as(s3, "writer", monkeypatch).size("missing")
    for role, changes in ("lister", {}), ("owner", {"AWS_SECRET_ACCESS_KEY": "wrong"}):
        with pytest.raises(PermissionError):
            bucket_as(s3, role, monkeypatch, **changes).size("there")


def test_more_objects_than_one_request_may_name_are_deleted(s3, monkeypatch):
    bucket, names = bucket_as(s3, "owner", monkeypatch), [f"many/{n}" for n in range(1100)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: write(bucket, name), names[::100] + names[-1:]))
    assert len(s3.objects("permissions/many")) == 12
    bucket.delete(*names)
    assert s3.objects("permissions/many") == []


def test_a_postgres_role_is_told_which_rights_it_lacks(postgres, cluster, stages):
    url = postgres.new_database()
    limited, name = url.replace("tester@", "limited@"), url.rpartition("/")[2]
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute("CREATE ROLE limited LOGIN")
        for grant in "SCHEMA public", f"DATABASE {name}":
            done = cli("tokens", "list", "--database", limited)
            assert done.returncode == 2
            assert f"GRANT CREATE ON {grant} TO limited" in done.stderr
            owner.execute(f"GRANT CREATE ON {grant} TO limited")
    gateway = cluster.gateway("--no-worker", "--database", limited, stages=stages).ready()
    assert gateway.http.get("/healthz").status_code == 200

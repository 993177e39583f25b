"""Redis saves time, and whatever happens to it costs only time."""

import signal

import pytest

from cluster import cached, new_net
from support import thorough, verdicts

pytestmark = pytest.mark.usefixtures("new_stores")


def keys(redis):
    return redis.client.keys("tensormill:*")


def digest(job):
    assert verdicts(job.wait()) == ["passed"] * 3
    return job.status()["bundle"]["sha256"]


def test_another_target_finds_import_and_optimize_in_redis(service, redis):
    redis.client.flushall()
    model = new_net().model()
    service.client.submit(model).wait()
    assert sum(b"ML\xefR" in redis.client.get(key) for key in keys(redis)) == 2  # MLIR's bytecode
    assert all(redis.client.ttl(key) > 0 for key in keys(redis))
    hits = redis.client.info("stats")["keyspace_hits"]
    report = service.client.submit(model, "cpu:riscv64").wait().report
    assert cached(report) == ["import", "optimize"]
    assert redis.client.info("stats")["keyspace_hits"] == hits + 2


def flushed(redis):
    redis.client.flushall()


def changed(redis):
    for key in keys(redis):
        redis.client.setrange(key, redis.client.strlen(key) - 3, b"\xff")


def cut_short(redis):
    for key in keys(redis):
        redis.client.set(key, redis.client.get(key)[:20])


def swapped(redis):
    found = keys(redis)
    values = [redis.client.get(key) for key in found]
    redis.client.mset(dict(zip(found, values[1:] + values[:1])))


def of_another_type(redis):
    for key in keys(redis):
        redis.client.delete(key)
        redis.client.rpush(key, "a list")


@pytest.mark.parametrize(
    "damage", [changed, of_another_type, *thorough(flushed, cut_short, swapped)]
)
def test_damaged_entries_are_made_again(service, redis, damage):
    redis.client.flushall()
    first = service.client.submit(new_net().model())
    good = digest(first)
    damage(redis)
    assert (digest(second := first.rerun()), cached(second.status())) == (good, [])
    assert len(cached(first.rerun().wait().report)) == 4


def test_jobs_go_on_while_redis_is_stopped(service, redis):
    first = service.client.submit(new_net().model())
    good = digest(first)
    redis.process.kill()
    try:
        assert (digest(second := first.rerun()), cached(second.status())) == (good, [])
    finally:
        redis.start()
    first.rerun().wait()
    assert len(cached(first.rerun().wait().report)) == 4


def test_jobs_go_on_while_redis_hangs(service, redis):
    redis.process.popen.send_signal(signal.SIGSTOP)
    try:
        assert digest(service.client.submit(new_net().model()))
    finally:
        redis.process.popen.send_signal(signal.SIGCONT)

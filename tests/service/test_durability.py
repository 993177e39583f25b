"""No accepted job is lost. A frozen child process holds each job at a known point."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import tensormill
from cluster import TENSORMILL, cached, is_working, new_net, wait_until_in
from processes import Process, eventually, is_alive
from support import describe, loaded, make_model, thorough, verdicts


def submit_several(client, count=3):
    nets = [new_net() for _ in range(count)]
    return {client.submit(net.model()): net for net in nets}


def assert_all_succeed(jobs, client=None):
    for job, net in jobs.items():
        build = (client.job(job.id) if client else job).wait(timeout=120)
        assert verdicts(build) == ["passed"] * 3
        net.assert_gives(loaded(build).run(net.inputs))


def delays(job):
    return [event["message"] for event in job.events() if event["delay"]]


@pytest.mark.parametrize("stores", ["sqlite", pytest.param("postgres", marks=pytest.mark.thorough)])
def test_the_gateway_is_killed(cluster, stages, stores, request):
    environment = request.getfixturevalue("new_stores")() if stores == "postgres" else {}
    gateway = cluster.gateway(
        "--concurrent-jobs", 2, stages=stages, environment=environment
    ).ready()
    with stages["codegen:cpu"].frozen(), ThreadPoolExecutor() as threads:
        first, _, queued = jobs = submit_several(gateway.client)
        waiting = threads.submit(first.wait, 120)
        wait_until_in(first, "codegen")
        assert queued.status()["state"] == "QUEUED"
        own = gateway.descendants()
        gateway.kill()
        eventually(lambda: not any(map(is_alive, own)))
        gateway.start_again()
        assert waiting.result(120).report["ran_on"] == "hardware"  # it sat out the outage
    assert_all_succeed(jobs)
    assert delays(first) == ["starting over, since its gateway was lost"]
    assert cached(first.status()) == []  # the report tells of the work, not of finding it again


@pytest.mark.thorough
def test_one_of_two_gateways_is_killed(cluster, stages, new_stores):
    environment = new_stores()
    doomed = cluster.gateway(stages=stages, environment=environment).ready()
    with stages["optimizer"].frozen():
        jobs = submit_several(doomed.client)
        for job in jobs:
            wait_until_in(job, "optimize")
        survivor = cluster.gateway(stages=stages, environment=environment).ready()
        doomed.kill()
    assert_all_succeed(jobs, survivor.client)
    assert all(survivor.client.job(job.id).status()["interruptions"] == 1 for job in jobs)


@pytest.mark.thorough
def test_a_gateway_that_was_taken_for_dead_cannot_spoil_the_job(cluster, stages, new_stores):
    environment = new_stores()
    sleeper = cluster.gateway(stages=stages, environment=environment).ready()
    with stages["optimizer"].frozen():
        (job,) = jobs = submit_several(sleeper.client, 1)
        wait_until_in(job, "optimize")
        other = cluster.gateway(stages=stages, environment=environment).ready()
        sleeper.popen.send_signal(signal.SIGSTOP)
    assert_all_succeed(jobs, other.client)
    before = other.client.job(job.id).status()
    sleeper.popen.send_signal(signal.SIGCONT)
    assert_all_succeed(submit_several(sleeper.client, 1))
    assert job.status() == before


def test_a_cancel_reaches_a_job_that_another_gateway_runs(cluster, stages, new_stores):
    environment = new_stores()
    running = cluster.gateway("--no-worker", stages=stages, environment=environment).ready()
    with stages["frontend"].frozen() as (child,):
        job = running.client.submit(new_net().model())
        eventually(lambda: is_working(child))
        other = cluster.gateway("--no-worker", stages=stages, environment=environment).ready()
        other.client.job(job.id).cancel()
        eventually(lambda: not is_alive(child), seconds=2)


@pytest.mark.parametrize("name", ["frontend", *thorough("optimizer", "codegen:cpu")])
def test_a_stage_server_is_killed(service, stages, name):
    with stages[name].frozen() as (child,):
        jobs = submit_several(service.client, 2)
        eventually(lambda: is_working(child))
        stages[name].kill()
    eventually(lambda: not is_alive(child))
    eventually(lambda: any("which is down" in job.status()["message"] for job in jobs))
    service.wait_for(f"the {name} server at {stages[name].address} does not answer")
    stages[name].start_again()
    assert_all_succeed(jobs)
    assert any(job.status()["interruptions"] for job in jobs)
    assert not any(job.status()["failed_tries"] for job in jobs)


@pytest.mark.usefixtures("new_stores")
def test_postgres_is_killed(service, stages, postgres):
    with stages["optimizer"].frozen() as (child,):
        jobs = submit_several(service.client)
        eventually(lambda: is_working(child))
        postgres.kill()
    try:
        assert service.http.get("/healthz").status_code == 503
        refused = service.http.post("/v1/jobs", files={"model": b"x"})
        assert (refused.status_code, refused.json()["error_kind"]) == (503, "unavailable")
        assert "tensormill_database_up 0.0" in service.http.get("/metrics").text
    finally:
        postgres.start()
    assert_all_succeed(jobs | submit_several(service.client, 1))


@pytest.mark.thorough
@pytest.mark.usefixtures("new_stores")
def test_s3_is_killed(service, stages, s3):
    with stages["frontend"].frozen() as (child,):
        (job,) = jobs = submit_several(service.client, 1)
        eventually(lambda: is_working(child))
        s3.stop()
    try:
        eventually(lambda: job.status()["interruptions"])
    finally:
        s3.start()
    assert_all_succeed(jobs)


def test_a_job_that_crashes_its_stage_fails_after_three_tries_and_alone(service):
    """ONNX Runtime, which runs in the import stage, dies dividing the lowest integer by -1."""
    inputs = {"a": np.array([-(2**31)], np.int32), "b": np.array([-1], np.int32)}
    infos = [describe(*item) for item in inputs.items()]
    model = make_model([helper.make_node("Div", ["a", "b"], ["y"])], infos, ["y"])
    before = submit_several(service.client, 2)
    poison = service.client.submit(model, inputs=inputs)
    after = submit_several(service.client, 2)
    with pytest.raises(tensormill.Error, match=r"after 3 tries, the import stage crashed \(Float"):
        poison.wait()
    assert (poison.status()["failed_tries"], poison.status()["exit_code"]) == (3, 1)
    assert sum(event["message"] == "import started" for event in poison.events()) == 3
    assert_all_succeed(before | after)
    assert not any(delays(job) for job in before | after)


def test_a_crash_that_does_not_repeat_costs_a_try(service, stages):
    with stages["optimizer"].frozen() as (child,):
        (job,) = jobs = submit_several(service.client, 1)
        eventually(lambda: is_working(child))
        child.kill()
    assert_all_succeed(jobs)
    assert delays(job) == ["the optimize stage was killed: starting try 2 of 3"]


def test_cancel_stops_the_child_within_two_seconds(service, stages):
    with stages["codegen:cpu"].frozen() as (child,):
        running, behind = submit_several(service.client, 2)
        eventually(lambda: is_working(child))
        for job in running, behind:
            wait_until_in(job, "codegen")
        running.cancel()
        behind.cancel()
        eventually(lambda: not is_alive(child), seconds=2)
    for job in running, behind:
        with pytest.raises(tensormill.Error, match="was cancelled"):
            job.wait()
        assert job.status()["state"] == "CANCELLED"
    assert verdicts(running.rerun().wait()) == ["passed"] * 3


def test_interrupting_the_command_cancels_its_job(service, stages, module_cluster, tmp_path):
    (tmp_path / "m.onnx").write_bytes(new_net().model().SerializeToString())
    command = [*TENSORMILL, "compile", "m.onnx", "-o", "m.mill", "--server", service.url]
    with stages["frontend"].frozen() as (child,):
        compiling = module_cluster.keep(Process(command, module_cluster.folder, cwd=tmp_path))
        job = service.client.job(compiling.wait_for(r"job (\w+)")[1])
        eventually(lambda: is_working(child))
        assert compiling.stop() == 128 + signal.SIGTERM
    assert job.status()["state"] == "CANCELLED"

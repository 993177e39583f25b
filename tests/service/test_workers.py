"""Workers lease work, and it goes to another when they fail."""

import re
import signal

import pytest

import tensormill
from cluster import is_working, new_net, wait_for_workers, wait_until_in
from processes import eventually, is_alive
from support import ENDLESS, f32, thorough, verdicts
from tensormill.common.messages import to_dict
from tensormill.pipeline.failures import Crash, failed
from tensormill.v1.report_pb2 import Comparison
from tensormill.v1.stages_pb2 import EvaluateReply, Outcome


@pytest.fixture(scope="module")
def gateway(module_cluster, stages, any_stores):
    flags = ["--no-worker", "--concurrent-jobs", 2]
    return module_cluster.gateway(*flags, stages=stages, environment=any_stores).ready()


@pytest.fixture(autouse=True)
def no_workers_are_left(gateway):
    eventually(lambda: not gateway.client.workers())


def job_in_the_hands_of(worker, client):
    wait_for_workers(client, worker.name)
    job = client.submit(new_net().model())
    (child,) = worker.descendants()
    eventually(lambda: is_working(child))
    return job, child


@pytest.mark.parametrize(
    "fate",
    [signal.SIGKILL, *thorough(signal.SIGTERM, signal.SIGSTOP)],
    ids=["killed", "stopped", "hung"],
)
def test_a_lost_workers_work_goes_to_another(cluster, gateway, fate):
    with cluster.processor_taken("first"):
        first = cluster.worker(gateway, "first")
        job, child = job_in_the_hands_of(first, gateway.client)
        second = cluster.worker(gateway, "second")
        wait_for_workers(gateway.client, "second")
        first.popen.send_signal(fate)
        assert verdicts(job.wait(120)) == ["passed"] * 3
        second.wait_for(f"job={job.id} evaluate ended")
        first.popen.send_signal(signal.SIGCONT)
        eventually(lambda: not is_alive(child))  # even the hung one drops the work on waking
    assert (job.status()["interruptions"], job.status()["failed_tries"]) == (1, 0)
    if fate == signal.SIGTERM:
        assert first.popen.wait(30) == 0


def test_a_binary_that_hangs_is_stopped_and_tried_on_another_worker(cluster, gateway):
    with cluster.processor_taken("first"), cluster.processor_taken("second"):
        first = cluster.worker(gateway, "first", "--time-limit", 5)
        job, _ = job_in_the_hands_of(first, gateway.client)
        cluster.worker(gateway, "second")
        wait_for_workers(gateway.client, "second", busy=True)
    assert verdicts(job.wait(120)) == ["passed"] * 3
    assert any("time limit of 5 s" in event["message"] for event in job.events())


def test_an_endless_loop_ends_at_the_time_limit(cluster, gateway):
    cluster.worker(gateway, "only", "--time-limit", 3)
    wait_for_workers(gateway.client, "only")
    job = gateway.client.submit(ENDLESS, inputs={"x": f32(1), "floor": f32(0.5)})
    with pytest.raises(tensormill.Error, match="time limit of 3 s"):
        job.run({"x": f32(1), "floor": f32(-2)})


def test_workers_on_one_machine_take_turns(cluster, gateway):
    (cluster.folder / "first").mkdir()
    (cluster.folder / "second").symlink_to("first")
    workers = [cluster.worker(gateway, name) for name in ("first", "second")]
    wait_for_workers(gateway.client, "first", "second")
    with cluster.processor_taken("first"):
        jobs = [gateway.client.submit(new_net().model()) for _ in workers]
        children = {str(worker.descendants()[0].pid) for worker in workers}

        def waiting_for_the_lock():
            with open("/proc/locks") as locks:  # noqa: PTH123
                return {line.split()[5] for line in locks if "-> FLOCK  ADVISORY  WRITE" in line}

        eventually(lambda: children <= waiting_for_the_lock())
    assert [job.wait().report["ran_on"] for job in jobs] == ["hardware"] * 2


def test_cancel_stops_a_workers_child_within_two_seconds(cluster, gateway):
    with cluster.processor_taken("only"):
        job, child = job_in_the_hands_of(cluster.worker(gateway, "only"), gateway.client)
        job.cancel()
        eventually(lambda: not is_alive(child), seconds=2)
    assert job.rerun().wait().report["ran_on"] == "hardware"


def test_when_the_last_worker_goes_the_job_ends_as_not_run(cluster, gateway):
    with cluster.processor_taken("only"):
        worker = cluster.worker(gateway, "only")
        job, _ = job_in_the_hands_of(worker, gateway.client)
        wait_until_in(job, "evaluate")
        worker.stop()
        assert job.wait(120).report["ran_on"] == "not-run"


def test_jobs_that_wait_for_a_device_hold_up_no_others(cluster, gateway):
    net = new_net()
    waiting = [gateway.client.submit(net.model(), wait_for_device=True) for _ in range(3)]
    for job in waiting:
        eventually(lambda job=job: "waiting for a worker" in job.status()["message"])
    plain = gateway.client.submit(net.model())
    assert plain.wait(120).report["ran_on"] == "not-run"
    with pytest.raises(TimeoutError):
        waiting[0].wait(timeout=0.1)
    with pytest.raises(TimeoutError):
        plain.run(net.inputs, wait_for_device=True, timeout=0.1)
    waiting.pop().cancel()

    cluster.worker(gateway, "late")
    assert [job.wait(120).report["ran_on"] for job in waiting] == ["hardware"] * 2
    net.assert_gives(plain.run(net.inputs))
    (worker,) = gateway.client.workers()
    offered = [target for device in worker["devices"] for target in device["targets"]]
    assert tensormill.targets.resolve("cpu").name in offered
    assert {t["name"]: t["workers"] for t in gateway.client.targets()}["cpu:x86-64-v2"] == 1


@pytest.mark.thorough
def test_jobs_behind_a_busy_worker_hold_up_no_others_and_keep_their_order(cluster, gateway):
    client = gateway.client
    with cluster.processor_taken("only"):
        worker = cluster.worker(gateway, "only")
        jobs = [job_in_the_hands_of(worker, client)[0]]
        for _ in range(2):
            jobs.append(client.submit(new_net().model()))
            eventually(lambda: "to be free" in jobs[-1].status()["message"])
        assert jobs[0].rerun(verify=False).wait(120)
    assert [job.wait(120).report["ran_on"] for job in jobs] == ["hardware"] * 3
    assert re.findall(r"job=(\w+) evaluate started", worker.log) == [job.id for job in jobs]


WRONG = EvaluateReply(ran_on="hardware", comparison=Comparison(name="binary", verdict="failed"))


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (Outcome(reply=WRONG.SerializeToString()), "the binary disagrees"),
        (failed(Crash("the evaluate stage crashed")), "and now the service has no worker"),
    ],
    ids=["wrong", "crashed"],
)
def test_a_binary_that_failed_on_a_device_cannot_pass_as_not_run(gateway, outcome, words):
    """The worker is played by the test. It is of a later release, with a field of its own."""
    http = gateway.http
    worker = {"key": "k" * 16, "devices": [{"targets": ["cpu:aarch64"], "memory": 1}]}
    http.post("/v1/leases", json=worker).raise_for_status()
    job = gateway.client.submit(new_net().model(), "cpu:aarch64")
    lease = eventually(lambda: http.post("/v1/leases", json=worker).json()["id"])
    http.post(f"/v1/leases/{lease}:finish", json=to_dict(outcome)).raise_for_status()
    http.post("/v1/workers:leave", json=worker).raise_for_status()
    with pytest.raises(tensormill.Error, match=words):
        job.wait(120)

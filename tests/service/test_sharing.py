"""Teams take turns, and their work is confined."""

import sys
import threading
from pathlib import Path

import pytest

import tensormill
from cluster import new_net, wait_until_in
from processes import eventually
from support import verdicts
from tensormill.pipeline.cancellation import Cancellation
from tensormill.pipeline.confinement import obstacle
from tensormill_stage_server.slots import Slots

# The command, as on a kernel that has no Landlock.
WITHOUT_LANDLOCK = [
    sys.executable,
    "-c",
    """import errno, os, sys, pyseccomp as s
calls = s.SyscallFilter(s.ALLOW)
calls.add_rule(s.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
calls.load()
os.execv(sys.executable, [sys.executable, "-m", "tensormill", *sys.argv[1:]])""",
]


@pytest.mark.thorough
def test_teams_take_turns_in_the_queue_and_at_a_worker(cluster, stages, any_stores):
    database = [f"--database={x}" for x in filter(None, [any_stores.get("TENSORMILL_DATABASE")])]
    tokens = [cluster.token("--team", team, *database) for team in ("red", "blue")]
    one_at_once = any_stores | {"TENSORMILL_CONCURRENT_JOBS": "1"}
    gateway = cluster.gateway(stages=stages, environment=one_at_once).ready()
    red, blue = (tensormill.Client(gateway.url, token) for token in tokens)
    model = new_net().model()
    for client in red, blue:
        client.submit(model).wait()
    with stages["frontend"].frozen():
        wait_until_in(red.submit(model := new_net().model()), "import")
        jobs = [("red", red.submit(model)) for _ in range(5)]
        jobs += [("blue", blue.submit(model)) for _ in range(3)]
    for _, job in jobs:
        job.wait()
    order = [team for team, job in sorted(jobs, key=lambda x: x[1].status()["started"])]
    assert order == ["blue", "red", "blue", "red", "blue", "red", "red", "red"]

    gateway.stop()
    gateway.start_again("--concurrent-jobs", 8)
    red, blue = (tensormill.Client(gateway.url, token) for token in tokens)
    built = dict(jobs)
    inputs, runs = new_net().inputs, []
    with cluster.processor_taken():
        for team, client in ("red", red), ("red", red), ("red", red), ("blue", blue):
            runs.append(threading.Thread(target=client.job(built[team].id).run, args=[inputs]))
            runs[-1].start()
            eventually(lambda: len(running := runs_of(red, blue)) == len(runs) and all(running))
        eventually(lambda: red.workers()[0]["busy"])
    for run in runs:
        run.join()
    ended = [
        (x["finished"], c is blue) for c in (red, blue) for x in c.jobs() if x["kind"] == "RUN"
    ]
    assert [is_blue for _, is_blue in sorted(ended)][:2] == [False, True]


def runs_of(*clients):
    return [x["stage"] for client in clients for x in client.jobs() if x["kind"] == "RUN"]


def test_a_stage_servers_slot_goes_to_the_team_that_has_waited_longest():
    def call(team):
        with slots.taken(team, Cancellation()):
            order.append(team)

    slots, order, threads = Slots(1), [], []
    with slots.taken("red", Cancellation()):
        for team in "red", "red", "red", "blue", "blue":
            threads.append(threading.Thread(target=call, args=[team]))
            threads[-1].start()
            eventually(lambda: len(slots._waiting) == len(threads))
    for thread in threads:
        thread.join()
    assert order == ["blue", "red", "blue", "red", "red"]


@pytest.mark.skipif(bool(obstacle()), reason=f"this machine cannot confine: {obstacle()}")
def test_every_child_is_confined_and_serves_one_team(cluster):
    def children():
        return {x.pid for x in gateway.descendants() if "tensormill.pipeline.child" in x.cmdline()}

    tokens = [cluster.token("--team", team) for team in ("red", "blue")]
    gateway = cluster.gateway(environment={"ANY_TOKEN": "private"}).ready()
    model, seen = new_net().model(), []
    for token in tokens:
        assert (
            verdicts(tensormill.Client(gateway.url, token).submit(model).wait()) == ["passed"] * 3
        )
        eventually(lambda: len(children()) == 5 + 4 * (len(seen) + 1))  # no quantizer is called
        seen.append(children())
    assert seen[0] < seen[1]
    for pid in seen[0]:
        assert b"ANY_TOKEN" not in Path(f"/proc/{pid}/environ").read_bytes()
        status = Path(f"/proc/{pid}/status").read_text().split()
        assert [status[status.index(x) + 1] for x in ("NoNewPrivs:", "Seccomp:")] == ["1", "2"]
        assert int(status[status.index("CapEff:") + 1], 16) == 0


@pytest.mark.thorough
def test_with_tokens_and_no_landlock_each_part_must_be_told_to_go_on(cluster, stages):
    token = cluster.token()
    gateway = cluster.gateway(stages=stages, command=WITHOUT_LANDLOCK)
    gateway.url = "http://127.0.0.1:1"  # the worker stops before it dials
    worker = cluster.worker(gateway, "old", "--token", token, command=WITHOUT_LANDLOCK)
    for part in gateway, worker, cluster.stage("optimizer", command=WITHOUT_LANDLOCK):
        part.wait_for(r"(?s)offers no Landlock.*--allow-unconfined")
        assert part.popen.wait(60) == 1
    client = tensormill.Client(gateway.start_again("--allow-unconfined").url, token)
    assert verdicts(client.submit(new_net().model()).wait()) == ["passed"] * 3

"""Measure a shared service: a second team's wait, and jobs under random kills.

TENSORMILL_DATABASE, TENSORMILL_REDIS and TENSORMILL_BLOBS must name empty stores, which two
gateways share. It exits with 1 if a figure is over its budget.
"""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from statistics import quantiles
from typing import Any

import httpx2
import psutil

import tensormill
from figures import Figure, show
from service import CLIENTS, JOBS, POLL_SECONDS, different_model

TENSORMILL = [sys.executable, "-m", "tensormill"]
KILLS, SECONDS_BETWEEN_KILLS = 20, 3


class Gateway:
    """This is `tensormill serve`, with its own stage servers and worker."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.url = folder, "http://localhost:0"
        folder.mkdir()
        self.start()

    def start(self) -> None:
        flags = [f"--port={self.url.rpartition(':')[2]}", "--grpc-port=0", "--slots=1"]
        command = [*TENSORMILL, "serve", *flags, f"--data-dir={self._folder}/data"]
        with (self._folder / "log").open("a") as log:
            # In a session of its own, as a service is. Linux shares the processor by sessions.
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
            )
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            sys.exit((self._folder / "log").read_text())
        self.url = line.split()[-1]

    def kill_a(self, part: str, rng: random.Random) -> bool:
        """Kill one process with that word in its command, and return whether there was one."""
        if part == "serve":
            self.process.kill()
            self.process.wait()
            self.start()
            return True
        with suppress(psutil.Error, IndexError):
            every = psutil.Process(self.process.pid).children(recursive=True)
            rng.choice([x for x in every if part in x.cmdline()]).kill()
            return True
        return False

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def queued(client: tensormill.Client, gateways: list[Gateway]) -> list[str]:
    """Submit the jobs with the frontends' children stopped, so that none ends meanwhile."""
    servers = (x for y in gateways for x in psutil.Process(y.process.pid).children())
    children = [
        x for server in servers if "frontend" in server.cmdline() for x in server.children()
    ]
    for child in children:
        child.suspend()
    ids = [client.submit(different_model(n), wait_for_device=True).id for n in range(JOBS)]
    for child in children:
        child.resume()
    return ids


def token_for(team: str) -> str:
    command = [*TENSORMILL, "tokens", "create", "--team", team]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def moment(job: dict[str, Any], name: str) -> float:
    return datetime.fromisoformat(job[name]).timestamp()


def second_team(busy: tensormill.Client, other: tensormill.Client) -> Iterator[Figure]:
    ahead = [x["id"] for x in busy.jobs() if "started" not in x]
    (job := other.submit(different_model(JOBS))).wait()
    status = job.status()
    created, started = moment(status, "created"), moment(status, "started")
    overtook = sum(created < moment(x, "started") < started for x in busy.jobs() if "started" in x)
    yield Figure("One team's jobs that have not started when another submits", len(ahead))
    # Each gateway may have been taking one at that moment.
    yield Figure("Of those, how many start before the other's", overtook, 3)
    yield Figure("The other's job waits, s", started - created)
    yield Figure("And ends after, s", moment(status, "finished") - created)


def under_kills(gateways: list[Gateway], token: str, ids: list[str]) -> Iterator[Figure]:
    waits: list[float] = []
    headers = {"authorization": f"Bearer {token}"}
    clients = [httpx2.Client(headers=headers, trust_env=False) for _ in range(CLIENTS)]

    def watch(first: int) -> int:
        """Return how many of one client's jobs succeed. It asks the gateways in turn."""
        succeeded, turn = 0, first
        with clients[first] as http:
            for id in ids[first::CLIENTS]:
                job: dict[str, Any] = {}
                while "finished" not in job:
                    time.sleep(POLL_SECONDS)
                    start, turn = time.perf_counter(), turn + 1
                    with suppress(httpx2.TransportError):  # that one has just been killed
                        job = http.get(f"{gateways[turn % 2].url}/v1/jobs/{id}").json()
                        waits.append(time.perf_counter() - start)
                succeeded += job["state"] == "SUCCEEDED" and job["ran_on"] == "hardware"
        return succeeded

    rng, kills, start = random.Random(0), 0, time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as threads:
        watching = [threads.submit(watch, first) for first in range(CLIENTS)]
        while kills < KILLS and not all(x.done() for x in watching):
            time.sleep(SECONDS_BETWEEN_KILLS)
            part = rng.choice(["serve", "stage", "worker", "tensormill.pipeline.child"])
            kills += rng.choice(gateways).kill_a(part, rng)
        lost = len(ids) - sum(x.result() for x in watching)
    yield Figure(f"Of {KILLS} kills, those that came too late", KILLS - kills, 1)
    yield Figure(f"Of {JOBS} jobs, those that did not end checked", lost, 1)
    yield Figure("They end after, s", time.perf_counter() - start)
    yield Figure("A status call meanwhile, at p95, ms", quantiles(waits, n=20)[-1] * 1e3, 100)


def measure(folder: Path) -> Iterator[Figure]:
    if "TENSORMILL_DATABASE" not in os.environ:
        sys.exit(__doc__)
    with ExitStack() as stack:
        tokens, gateways = [*map(token_for, ("busy", "other"))], []
        for name in "ab":
            gateways.append(Gateway(folder / name))
            stack.callback(gateways[-1].stop)
        busy, other = (tensormill.Client(gateways[0].url, token) for token in tokens)
        ids = queued(busy, gateways)
        yield from second_team(busy, other)
        yield from under_kills(gateways, tokens[0], ids)


if __name__ == "__main__":
    sys.exit(show(measure))

"""Measure `tensormill serve`. It exits with 1 if a figure is over its budget.

The service runs on SQLite and files, unless TENSORMILL_DATABASE, TENSORMILL_REDIS and
TENSORMILL_BLOBS name empty stores for it.
"""

import hashlib
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

import grpc
import httpx2
import numpy as np
import onnx
from onnx import helper

import tensormill
from compile_cost import residual_chain
from figures import Figure, show, timed
from tensormill.store.blobs import chunks_of
from tensormill.v1.jobs_pb2 import UploadBlobRequest
from tensormill.v1.jobs_pb2_grpc import JobsStub

DIGITS = Path(__file__).parent.parent / "examples" / "digits.onnx"
JOBS, CLIENTS = 200, 20
POLL_SECONDS = 0.25
# Nine layers of 8192 x 8192 floats make 2.4 GB.
LARGE_LAYERS, LARGE_WIDTH = 9, 8192


@dataclass(frozen=True)
class Service:
    pid: int
    url: str
    grpc_address: str
    seconds_to_start: float

    def growth_in_mb(self, work: Callable[[], object]) -> float:
        """Return how far the gateway's resident memory rises above its start during the work."""

        def kilobytes(name: str) -> int:
            status = Path(f"/proc/{self.pid}/status").read_text()
            return int(re.findall(rf"{name}:\s+(\d+)", status)[0])

        Path(f"/proc/{self.pid}/clear_refs").write_text("5")  # which resets the peak
        before = kilobytes("VmRSS")
        work()
        return (kilobytes("VmHWM") - before) * 1024 / 1e6


@contextmanager
def serving(folder: Path) -> Iterator[Service]:
    command = [sys.executable, "-m", "tensormill", "serve", "--port=0", f"--data-dir={folder}/data"]
    start = time.perf_counter()
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            assert process.stdout
            lines = [process.stdout.readline().split() for _ in range(3)]
            if not all(lines):
                sys.exit((folder / "log").read_text())
            yield Service(process.pid, lines[0][-1], lines[2][-1], time.perf_counter() - start)
        finally:
            process.terminate()


def cached_job(service: Service, folder: Path) -> Iterator[Figure]:
    def from_python() -> None:
        report = tensormill.Client(service.url).submit(DIGITS).wait().report
        assert all(stage["cached"] for stage in report["stages"])

    def from_the_command() -> None:
        flags = ["-o", folder / "out.mill", "--server", service.url]
        command = [sys.executable, "-m", "tensormill", "compile", DIGITS, *flags]
        subprocess.run(command, check=True, capture_output=True)

    tensormill.Client(service.url).submit(DIGITS).wait()
    slowest = max(timed(from_python) for _ in range(10))
    yield Figure("A cached job, from submit to bundle, slowest of 10, s", slowest, 1)
    typical = median(timed(from_the_command) for _ in range(5))
    yield Figure("The same as a whole `compile --server` command, median of 5, s", typical)


def different_model(number: int) -> onnx.ModelProto:
    chain = residual_chain(1)
    chain.graph.node[2].attribute[0].f = (number + 1) / (JOBS + 2)
    return chain


def many_jobs(service: Service) -> Iterator[Figure]:
    """Time many jobs. No two models are the same, so every stage runs for each."""
    waits: list[float] = []

    models = [different_model(number) for number in range(JOBS)]

    def one_client(first: int) -> int:
        client = tensormill.Client(service.url)
        jobs = [client.submit(model) for model in models[first::CLIENTS]]
        for job in jobs:
            while True:
                start = time.perf_counter()
                status = job.status()
                waits.append(time.perf_counter() - start)
                if "finished" in status:
                    break
                time.sleep(POLL_SECONDS)
        reports = [job.wait().report for job in jobs]
        assert not any(stage["cached"] for report in reports for stage in report["stages"])
        return sum(report["ran_on"] == "hardware" for report in reports)

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as threads:
        assert sum(threads.map(one_client, range(CLIENTS))) == JOBS
    yield Figure(f"{JOBS} different jobs from {CLIENTS} clients, s", time.perf_counter() - start)
    yield Figure("A status call meanwhile, at p95, ms", quantiles(waits, n=20)[-1] * 1e3, 100)


def large_uploads(service: Service, folder: Path) -> Iterator[Figure]:
    path, options = folder / "large", [("grpc.enable_http_proxy", 0)]
    with path.open("wb") as file:
        for seed in range(10):
            file.write(np.random.default_rng(seed).bytes(10**8))
    with (
        path.open("rb") as file,
        httpx2.Client(base_url=service.url, trust_env=False, timeout=600) as http,
        grpc.insecure_channel(service.grpc_address, options) as channel,
    ):
        blob = f"/v1/blobs/{hashlib.file_digest(file, 'sha256').hexdigest()}"
        parts = (UploadBlobRequest(data=chunk) for chunk in chunks_of(file))
        ways: dict[str, Callable[[], object]] = {
            "PUT": lambda: http.put(blob, content=chunks_of(file)).raise_for_status(),
            "gRPC": lambda: JobsStub(channel).UploadBlob(parts),
            "a form": lambda: http.post("/v1/jobs", files={"model": file}).raise_for_status(),
        }
        for way, send in ways.items():
            yield Figure(f"Memory that 1 GB by {way} adds, MB", service.growth_in_mb(send), 200)
    path.unlink()


def large_model(service: Service, folder: Path) -> Iterator[Figure]:
    shape, nodes, weights = (LARGE_WIDTH, LARGE_WIDTH), [], []
    with (folder / "weights").open("wb") as file:
        for i in range(LARGE_LAYERS):
            values = np.random.default_rng(i).standard_normal(shape, np.float32) / LARGE_WIDTH**0.5
            weight = onnx.TensorProto(name=f"w{i}", dims=shape, data_type=onnx.TensorProto.FLOAT)
            weight.data_location = weight.EXTERNAL
            for key, value in ("location", "weights"), ("offset", file.tell()):
                weight.external_data.add(key=key, value=str(value))
            file.write(values.data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
        size = file.tell()
    first, last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, (1, LARGE_WIDTH))
        for i in (0, LARGE_LAYERS)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
    (folder / "large.onnx").write_bytes(model.SerializeToString())

    def build() -> None:
        report = tensormill.Client(service.url).submit(folder / "large.onnx").wait().report
        assert [c["verdict"] for c in report["comparisons"]] == ["passed"] * 3

    start, growth = time.perf_counter(), service.growth_in_mb(build)
    yield Figure(
        f"A model of {size / 1e9:.1f} GB, from submit to bundle, s", time.perf_counter() - start
    )
    yield Figure("Memory that it adds, MB", growth)


def measure(folder: Path) -> Iterator[Figure]:
    with serving(folder) as service:
        yield Figure("`serve` is ready, s", service.seconds_to_start, 10)
        yield from cached_job(service, folder)
        yield from many_jobs(service)
        yield from large_uploads(service, folder)
        yield from large_model(service, folder)


if __name__ == "__main__":
    sys.exit(show(measure))

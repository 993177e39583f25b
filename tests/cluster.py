"""tensormill's own services, as processes on loopback."""

import fcntl
import itertools
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import httpx2
import psutil
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import tensormill
from forking import cli
from processes import FORKED, Process, eventually, free_port
from support import Net, i64
from tensormill.v1.jobs_pb2_grpc import JobsStub

TENSORMILL = [sys.executable, "-m", "tensormill"]
SERVICES = ("frontend", "optimizer", "quantizer", "codegen:cpu")
STAGE_TOKEN = "a secret of the tests"
_seeds = itertools.count(1)


def new_net():
    """A small model that no cache has seen."""
    net = Net(seed=next(_seeds))
    net.op("Relu", net.op("MatMul", net.random(2, 24), net.normal(24, 16)), name="y")
    return net


def disputed_net():
    """ONNX Runtime takes this power in floating point, so the first comparison fails."""
    net = Net()
    power = net.op("Pow", i64([3, 7]), i64([39, 21]))
    net.op("Add", power, net.input(i64([0, 0])))
    return net


def cached(report):
    return [stage["name"] for stage in report["stages"] if stage["cached"]]


class Gateway(Process):
    def __init__(self, flags, folder, environment, command=(FORKED,)):
        self._again = flags, folder, environment, command
        super().__init__([*command, "serve", *flags], folder, environment)

    def ready(self):
        self.url = self.wait_for(r"ready at (\S+)")[1]
        self.grpc_address = self.wait_for(r"gRPC +(\S+)")[1]
        self.client = tensormill.Client(self.url)
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=120)
        self.channel = grpc.insecure_channel(self.grpc_address, [("grpc.enable_http_proxy", 0)])
        self.stub = JobsStub(self.channel)
        return self

    def start_again(self, *more_flags):
        flags, *rest = self._again
        self.__init__([*flags, *more_flags], *rest)
        return self.ready()

    def cli(self, *arguments, **options):
        return cli(*arguments, "--server", self.url, **options)


class StageServer(Process):
    def __init__(self, service, folder, *flags, command=(FORKED,)):
        self.address = f"127.0.0.1:{free_port()}"
        command = [*command, "stage", service, "--listen", self.address, *flags]
        self._again = command, folder, {"TENSORMILL_STAGE_TOKEN": STAGE_TOKEN}
        self.start_again()

    def start_again(self):
        Process.__init__(self, *self._again)

    @contextmanager
    def frozen(self):
        """A job that reaches this server stays in its child process. Gives the children."""
        self.wait_for("listening")
        if len(self.descendants()) > 1:  # an earlier test's teams have left it spare ones
            self.stop()
            self.start_again()
            self.wait_for("listening")
        children = eventually(self.descendants)
        for child in children:
            child.suspend()
        try:
            yield children
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.resume()


class Cluster:
    """Starts processes, and stops whatever is left of them at the end."""

    def __init__(self, folder):
        self.folder, self.stack = folder, ExitStack()
        self._started = []

    def keep(self, process):
        self._started.append(process)
        self.stack.callback(process.stop)
        return process

    def stage(self, service, *flags, **options):
        return self.keep(StageServer(service, self.folder, *flags, **options))

    def gateway(self, *flags, stages=None, environment=None, **options):
        """With `stages`, by service, it uses those servers. It is not ready yet."""
        ports = ["--port", free_port(), "--grpc-port", free_port()]
        addresses = [f"--stage={name}={server.address}" for name, server in (stages or {}).items()]
        settings = {
            "TENSORMILL_DATA_DIR": str(self.folder / "data"),
            "TENSORMILL_STAGE_TOKEN": STAGE_TOKEN,
            "TMPDIR": str(self.folder),
        }
        flags = [*ports, *addresses, *flags]
        return self.keep(Gateway(flags, self.folder, settings | (environment or {}), **options))

    def worker(self, gateway, name, *flags, command=(FORKED,)):
        """Each has a folder for temporary files, and so a processor, to itself."""
        (self.folder / name).mkdir(exist_ok=True)
        command = [*command, "worker", "--server", gateway.url, "--worker-name", name, *flags]
        worker = self.keep(Process(command, self.folder, {"TMPDIR": str(self.folder / name)}))
        worker.name = name
        return worker

    @contextmanager
    def processor_taken(self, worker=""):
        """That worker, or the gateway's own, can take work but cannot start it."""
        (self.folder / worker).mkdir(exist_ok=True)
        with (self.folder / worker / "tensormill.cpu.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def token(self, *flags):
        done = cli("tokens", "create", "--data-dir", self.folder / "data", *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def close(self):
        self.stack.close()
        for process in self._started:
            print(" ".join(process.command), process.log[-6000:], sep="\n")
            assert "Traceback" not in process.log


def is_working(child):
    """Whether a child process has been given a call. Its folder then holds the call's blobs."""
    return Path(child.cmdline()[4], "blobs").exists()


def wait_until_in(job, stage):
    eventually(lambda: job.status()["stage"] == stage)


def wait_for_workers(client, *names, busy=False):
    def present():
        return {w["name"] for w in client.workers() if w["busy"] or not busy}

    eventually(lambda: present() >= set(names))


def grpc_failure(method, request, **options):
    """The status of a call that must fail, and its kind of error."""
    with pytest.raises(grpc.RpcError) as raised:
        list(method(request, timeout=100, **options))
    return raised.value.code(), dict(raised.value.trailing_metadata()).get("error-kind")


def reflected(channel, service):
    """The methods of a service, as a client with no .proto files finds them."""
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    return [method.name for method in pool.FindServiceByName(service).methods]

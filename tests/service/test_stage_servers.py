"""A stage server on its own, and its limits."""

import hashlib
import select
import socket
import socketserver
import threading
from contextlib import suppress
from time import sleep

import grpc
import pytest
from grpc import StatusCode as Code
from grpc_health.v1 import health_pb2, health_pb2_grpc
from onnx import helper

import tensormill
from cluster import STAGE_TOKEN, grpc_failure, is_working, new_net, reflected
from processes import eventually
from support import DIGITS, describe, f32, i64, make_model, verdicts
from tensormill.pipeline import stages as known
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.stage_server_pb2 import Chunk, DescribeRequest, Part
from tensormill.v1.stage_server_pb2_grpc import StagesStub

ALLOWED = {"metadata": [("authorization", f"Bearer {STAGE_TOKEN}")]}


def channel_to(server):
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


def test_each_has_health_checks_and_reflection_and_needs_the_token(stages):
    for server in stages.values():
        with channel_to(server) as channel:
            request = health_pb2.HealthCheckRequest(service="tensormill.v1.Stages")
            status = health_pb2_grpc.HealthStub(channel).Check(request, wait_for_ready=True)
            assert status.status == status.SERVING
            assert reflected(channel, "tensormill.v1.Stages") == ["Describe", "Run"]
            stub = StagesStub(channel)
            assert grpc_failure(stub.Describe, DescribeRequest())[0] == Code.UNAUTHENTICATED
            assert grpc_failure(stub.Run, iter([]))[0] == Code.UNAUTHENTICATED


def test_the_frontend_answers_with_mlir_and_refuses_a_broken_call(stages):
    data = DIGITS.read_bytes()
    blob = pb.Blob(sha256=hashlib.sha256(data).hexdigest(), size=len(data))
    call = Part(call=known.IMPORT.call(pb.ImportRequest(model=pb.SourceModel(onnx=blob))))
    whole, cut = (Part(chunk=Chunk(sha256=blob.sha256, data=x)) for x in (data, data[:-1]))
    with channel_to(stages["frontend"]) as channel:
        run = StagesStub(channel).Run
        *_, last = parts = list(run(iter([call, whole]), **ALLOWED))
        module = pb.ModuleReply.FromString(last.outcome.reply).module
        assert module.bytecode.startswith(b"ML\xefR")
        digest = module.weights[0].sha256
        weights = b"".join(part.chunk.data for part in parts if part.chunk.sha256 == digest)
        assert hashlib.sha256(weights).hexdigest() == digest

        later = Part(call=pb.Call(stage="import", request=call.call.request + b"\xf8\x07\x01"))
        *_, last = run(iter([later, whole]), **ALLOWED)
        assert "of an earlier release" in last.outcome.failure.message

        for sent, code in (
            ([], Code.INVALID_ARGUMENT),
            ([whole], Code.INVALID_ARGUMENT),
            ([call, call], Code.INVALID_ARGUMENT),
            ([Part(call=pb.Call(stage="import", request=b"\xff"))], Code.INVALID_ARGUMENT),
            ([Part(call=pb.Call(stage="evaluate"))], Code.UNIMPLEMENTED),
            ([call], Code.DATA_LOSS),
            ([call, cut], Code.DATA_LOSS),
        ):
            assert grpc_failure(run, iter(sent), **ALLOWED)[0] == code


@pytest.mark.thorough
def test_a_job_past_the_memory_or_the_time_limit_fails_with_that_cause(cluster, stages):
    optimizer = cluster.stage("optimizer", "--time-limit", 8, "--slots", 1)
    frontend = cluster.stage("frontend", "--memory-limit-gb", 1.5)
    limited = stages | {"frontend": frontend, "optimizer": optimizer}
    client = cluster.gateway(stages=limited).ready().client

    nodes = [helper.make_node("Expand", ["x", "shape"], ["big"])]
    nodes += [helper.make_node("Sin", ["big"], ["y"])]
    greedy = make_model(nodes, [describe("x", f32([1]))], ["y"], {"shape": i64([2**29])})
    with pytest.raises(tensormill.Error, match=r"ran out of memory, at its limit of 1\.5 GB"):
        client.submit(greedy).wait()

    with optimizer.frozen():
        slow = client.submit(new_net().model())
        with pytest.raises(tensormill.Error, match="stopped at its time limit of 8 s"):
            slow.wait()
    assert slow.status()["failed_tries"] == 0
    assert verdicts(slow.rerun().wait()) == ["passed"] * 3


def test_a_wrong_stage_token_fails_jobs_with_that_cause(cluster, stages):
    gateway = cluster.gateway("--no-worker", "--stage-token", "another", stages=stages).ready()
    with pytest.raises(tensormill.Error, match="frontend server refused the call: the stage token"):
        gateway.client.submit(DIGITS).wait()


class Balancer(socketserver.ThreadingTCPServer):
    """Sends each new connection to `replica`, as a name does that has gained an address."""

    daemon_threads = True

    def finish_request(self, near, _):
        host, port = self.replica.address.split(":")
        with suppress(OSError), socket.create_connection((host, port)) as far:
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if ready is near else near).sendall(data)


def test_a_new_replica_gets_work_and_a_long_call_outlives_its_connection(cluster, stages):
    old, new = (cluster.stage("frontend", "--connection-age", 0.5, "--slots", 1) for _ in "ab")
    with Balancer(("127.0.0.1", 0), None) as balancer:
        balancer.replica, balancer.address = old, f"127.0.0.1:{balancer.server_address[1]}"
        threading.Thread(target=balancer.serve_forever, daemon=True).start()
        cluster.stack.callback(balancer.shutdown)
        client = (
            cluster.gateway("--no-worker", stages=stages | {"frontend": balancer}).ready().client
        )
        with old.frozen() as children:
            long = client.submit(new_net().model())
            eventually(lambda: is_working(children[0]))
            new.wait_for("listening")
            balancer.replica = new
            eventually(
                lambda: client.submit(new_net().model()) and not sleep(1) and "import" in new.log
            )
        long.wait()
        assert long.status()["interruptions"] == 0
        assert f"job={long.id}" in old.log

"""This module defines an executor that runs a job's stages on the stage servers.

Blobs stream through the gateway in 1 MiB chunks on every call, so the processes that read users'
files need no credentials and keep no state.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from tensormill.serving import rpc  # isort: skip (it sets gRPC's variables)

import grpc

from tensormill.common.messages import digests_in
from tensormill.errors import Error, InputError
from tensormill.pipeline import stages
from tensormill.pipeline.failures import Interrupted, reply_of
from tensormill.pipeline.stages import Reply, Request, Result, Stage
from tensormill.serving.logs import log
from tensormill.v1.stage_server_pb2 import DescribeRequest, Description, Part
from tensormill.v1.stage_server_pb2_grpc import StagesStub
from tensormill.v1.stages_pb2 import Call, Outcome
from tensormill_gateway.running.work import Errand, MustWait

Code = grpc.StatusCode
_CHANNEL = [
    *rpc.KEEPALIVE,
    *rpc.LARGE_MESSAGES,
    ("grpc.enable_http_proxy", 0),
    # A name with several addresses, such as a headless Kubernetes service, shares the calls.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 2000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_MISCONFIGURED = (Code.UNAUTHENTICATED, Code.UNIMPLEMENTED, Code.INVALID_ARGUMENT)


class StageServer:
    """This is the gateway's connection to one stage server."""

    def __init__(self, name: str, address: str, token: str, authority: Path | None) -> None:
        self.name, self._address, self._was_down = name, address, False
        if authority:
            credentials = grpc.ssl_channel_credentials(authority.read_bytes())
            self.channel = grpc.secure_channel(address, credentials, _CHANNEL)
        else:
            self.channel = grpc.insecure_channel(address, _CHANNEL)
        self.stub = StagesStub(self.channel)
        self.metadata = [("authorization", f"Bearer {token}")]

    def describe(self, seconds: float) -> Description | None:
        """Return the server's description, or None if it does not answer in that time."""
        try:
            description: Description = self.stub.Describe(
                DescribeRequest(), timeout=seconds, metadata=self.metadata, wait_for_ready=True
            )
        except grpc.RpcError as error:
            if error.code() in _MISCONFIGURED:
                raise self.failure(error) from None
            return None
        self._was_down = False
        return description

    def log_if_down(self) -> None:
        """Log why the server is down. Only a call that does not wait is told the cause."""
        try:
            self.stub.Describe(DescribeRequest(), timeout=3, metadata=self.metadata)
        except grpc.RpcError as error:
            if not self._was_down:
                log.warning(
                    "the %s server at %s does not answer: %s. If it is running, check --stage,"
                    " --stage-token, and that --stage-ca-file is given exactly if it uses TLS",
                    *(self.name, self._address, error.details()),
                )
            self._was_down = True

    def is_down(self) -> bool:
        with suppress(Error):  # one that refuses is up, and its jobs should fail with the cause
            return self.describe(seconds=0.2) is None
        return False

    def failure(self, error: grpc.RpcError) -> Error:
        if error.code() in _MISCONFIGURED:
            return self.misconfigured(error.details() or error.code().name)
        return Interrupted(f"the {self.name} server was lost ({error.code().name})")

    def misconfigured(self, cause: str) -> Error:
        return Error(
            f"the service's {self.name} server refused the call: {cause}",
            "its operator should check --stage and --stage-token",
        )


@dataclass(frozen=True)
class OnServers:
    # By a service's name, or by that and a family, as in "codegen:cpu".
    servers: Mapping[str, StageServer]
    work: Errand

    def versions(self, stage: Stage[Request, Reply]) -> list[str]:
        server = self._server(stage)
        if (description := server.describe(seconds=3)) is None:
            server.log_if_down()
            raise MustWait(server.name, f"waiting for the {server.name} server, which is down")
        if stage.name not in description.versions:
            raise server.misconfigured(f"it has no stage {stage.name!r}")
        return [description.versions[stage.name]]

    def __call__(self, stage: Stage[Request, Reply], request: Request) -> Result[Reply]:
        exchange = _Exchange(self._server(stage), self.work)
        call = stage.call(request, self.work.job.id, self.work.team)
        outcome = exchange.run(call, digests_in(request))
        reply = stage.reply.FromString(reply_of(outcome))
        return Result(reply, version=exchange.versions[stage.name])

    def _server(self, stage: Stage[Request, Reply]) -> StageServer:
        service = next(name for name, names in stages.services().items() if stage.name in names)
        family = self.work.job.spec.target.partition(":")[0]
        if server := self.servers.get(f"{service}:{family}") or self.servers.get(service):
            return server
        raise Error(f"the service has no {service} server for {family}", "choose another target")


class _Exchange:
    """An exchange is one `Run` call. gRPC takes what is sent from another thread."""

    def __init__(self, server: StageServer, work: Errand) -> None:
        self._server, self._work = server, work
        self._answered = threading.Event()
        self._failure: Exception | None = None
        self.versions: dict[str, str] = {}

    def run(self, call: Call, digests: list[str]) -> Outcome:
        server = self._server
        answers = server.stub.Run(self._parts(call, digests), metadata=server.metadata)
        try:
            with self._work.cancellation.stopping(answers.cancel):
                return self._receive(answers)
        except grpc.RpcError as error:
            raise self._failure or server.failure(error) from None
        finally:
            answers.cancel()
            self._answered.set()

    def _parts(self, call: Call, digests: list[str]) -> Iterator[Part]:
        yield Part(call=call)
        self._answered.wait()  # so that no download sits open while the call waits for a slot
        try:
            for digest in digests if self.versions else ():
                yield from rpc.blob_parts(digest, self._work.read(digest))
        except Exception as error:
            self._failure = error  # the server will refuse the call, for want of the blob

    def _receive(self, answers: Any) -> Outcome:
        for digest, parts in groupby(answers, lambda part: part.chunk.sha256):
            if digest:
                self._store(digest, parts)
                continue
            for part in parts:
                if part.HasField("outcome"):
                    outcome: Outcome = part.outcome
                    return outcome
                self.versions = dict(part.accepted.versions)
                self._answered.set()
        raise Interrupted(f"the {self._server.name} server ended the call without an outcome")

    def _store(self, digest: str, parts: Iterator[Part]) -> None:
        if self._work.hold(digest):
            return
        with self._work.upload(digest) as upload:
            for part in parts:
                upload.write(part.chunk.data)
            try:
                upload.finish()
            except InputError:
                raise Interrupted(
                    f"a blob from the {self._server.name} server was damaged"
                ) from None

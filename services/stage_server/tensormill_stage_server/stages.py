"""This module answers stage calls, each in a warm child process."""

import hmac
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tensormill.common.messages import digests_in
from tensormill.errors import Error
from tensormill.pipeline import stages
from tensormill.pipeline.cancellation import Cancellation, Cancelled
from tensormill.pipeline.children import Child, Limits, Pool
from tensormill.pipeline.failures import failed
from tensormill.serving import logs, rpc
from tensormill.serving.logs import log
from tensormill.store.blobs import BlobStore
from tensormill.v1 import stage_server_pb2 as pb
from tensormill.v1.stages_pb2 import Call, ChildCall, CodegenRequest, Outcome
from tensormill_stage_server.slots import Slots

Code = grpc.StatusCode


class _Refused(Exception):
    """This error refuses a call. Its arguments are a status code and the details."""


class Stages:
    """This class implements the `Stages` service.

    `service` is a name such as "frontend" or "codegen:cpu".
    """

    def __init__(self, service: str, token: str, slots: int, limits: Limits) -> None:
        kind, _, self._family = service.partition(":")
        names = stages.services()[kind]
        self._description = pb.Description(versions={n: stages.BY_NAME[n].version() for n in names})
        self._token, self._slots = token, Slots(slots)
        self.pool = Pool(limits, names, slots)

    def Describe(self, _: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.Description:
        self._authenticate(context)
        return self._description

    def Run(self, parts: Iterator[pb.Part], context: grpc.ServicerContext) -> Iterator[pb.Part]:
        self._authenticate(context)
        cancellation = Cancellation()
        context.add_callback(cancellation.cancel)
        try:
            call = next(parts, pb.Part()).call
            wanted = digests_in(self._request_of(call))
            try:
                with self._slots.taken(call.team, cancellation):
                    cancellation.check()
                    yield pb.Part(accepted=self._description)
                    outcome = yield from self._work(call, wanted, parts, cancellation)
            finally:
                with suppress(OSError):
                    self.pool.warm()
            with logs.about(call.job):
                log.info("%s %s", call.stage, "failed" if outcome.failure.message else "ended")
            yield pb.Part(outcome=outcome)
        except _Refused as refused:
            context.abort(*refused.args)
        except (Cancelled, grpc.RpcError):
            context.cancel()

    def _authenticate(self, context: grpc.ServicerContext) -> None:
        given = dict(context.invocation_metadata() or ()).get("authorization", "")
        if self._token and not hmac.compare_digest(
            str(given).encode(), f"Bearer {self._token}".encode()
        ):
            context.abort(Code.UNAUTHENTICATED, "the stage token is missing or wrong")

    def _request_of(self, call: Call) -> Any:
        if not call.stage:
            raise _Refused(Code.INVALID_ARGUMENT, "the first part must be the call")
        if call.stage not in self._description.versions:
            raise _Refused(Code.UNIMPLEMENTED, f"this server has no stage {call.stage[:80]!r}")
        try:
            request = stages.BY_NAME[call.stage].request.FromString(call.request)
        except DecodeError:
            raise _Refused(Code.INVALID_ARGUMENT, "the request cannot be read") from None
        family = request.target.partition(":")[0] if isinstance(request, CodegenRequest) else ""
        if self._family not in ("", family):
            raise _Refused(Code.UNIMPLEMENTED, f"this server compiles only for {self._family}")
        return request

    def _work(
        self, call: Call, wanted: list[str], parts: Iterator[pb.Part], cancellation: Cancellation
    ) -> Generator[pb.Part, None, Outcome]:
        try:
            with self.pool.child(call.team) as child, cancellation.stopping(child.kill):
                return (yield from _answer(child, call, wanted, parts))
        except Error as error:
            return failed(error)
        except OSError as error:
            cause = f"the {call.stage} stage's server cannot keep its files: {error}"
            return failed(Error(cause, "free some space there, or set its TMPDIR"))


def _answer(
    child: Child, call: Call, wanted: list[str], parts: Iterator[pb.Part]
) -> Generator[pb.Part, None, Outcome]:
    with child.scratch() as blobs:
        _receive(parts, wanted, blobs)
        outcome = child.call(ChildCall(call=call, blob_folder=str(blobs.folder)))
        for digest in digests_in(stages.BY_NAME[call.stage].reply.FromString(outcome.reply)):
            if digest not in wanted:
                yield from rpc.blob_parts(digest, blobs.chunks(digest))
    return outcome


def _receive(parts: Iterator[pb.Part], wanted: list[str], blobs: BlobStore) -> None:
    missing = set(wanted)
    for digest, group in groupby(parts, lambda part: part.chunk.sha256):
        if digest not in missing:
            raise _Refused(Code.INVALID_ARGUMENT, "a part is not a chunk of a blob that is due")
        if blobs.receive(part.chunk.data for part in group).sha256 != digest:
            raise _Refused(Code.DATA_LOSS, "a blob does not match its digest")
        missing.remove(digest)
    if missing:
        raise _Refused(Code.DATA_LOSS, "a blob that the request names was not sent")

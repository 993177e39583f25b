"""This module serves the job API over gRPC, with health checks and reflection."""

import asyncio
import time
from asyncio import to_thread
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from tensormill.serving import rpc  # isort: skip (it sets gRPC's variables)

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tensormill.errors import Error, InputError
from tensormill.serving.logs import log
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.report_pb2 import Report
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.receiving import IDLE_SECONDS
from tensormill_gateway.refusals import Refusal, Stalled, our_fault, statuses
from tensormill_gateway.service import Service

_JOBS = pb.DESCRIPTOR.services_by_name["Jobs"]
# Details travel as a header, and clients refuse large ones.
_LONGEST_DETAILS = 600
Context = grpc.aio.ServicerContext[Any, Any]


class _Methods:
    """This class implements the RPCs.

    Each takes the caller's team and the request. `jobs.proto` documents them.
    """

    def __init__(self, service: Service) -> None:
        self._service = service

    async def SubmitJob(self, team: str, request: pb.SubmitJobRequest) -> pb.Job:
        return await to_thread(self._service.submit, team, request.spec, request.idempotency_key)

    async def RerunJob(self, team: str, request: pb.RerunJobRequest) -> pb.Job:
        spec, known = request.spec, pb.JobSpec.DESCRIPTOR.fields_by_name
        fields = list(request.update_mask.paths) or [field.name for field, _ in spec.ListFields()]
        if unknown := [name for name in fields if name not in known]:
            raise InputError(f"a spec has no field {unknown[0][:80]!r}", f"use {', '.join(known)}")
        key = request.idempotency_key
        return await to_thread(self._service.rerun, team, request.id, spec, fields, key)

    async def RunJob(self, team: str, request: pb.RunJobRequest) -> pb.Job:
        key = request.idempotency_key
        return await to_thread(self._service.run, team, request.id, request.spec, key)

    async def GetJob(self, team: str, request: pb.GetJobRequest) -> pb.Job:
        return await self._service.get(team, request.id, request.wait)

    async def ListJobs(self, team: str, request: pb.ListJobsRequest) -> pb.JobList:
        return await to_thread(self._service.jobs.page, team, request)

    async def WatchJob(self, team: str, request: pb.WatchJobRequest) -> AsyncIterator[pb.JobEvent]:
        async for event in self._service.watch(team, request.id, request.after):
            if event:
                yield event

    async def CancelJob(self, team: str, request: pb.JobId) -> pb.Job:
        return await to_thread(self._service.cancel, team, request.id)

    async def DeleteJob(self, team: str, request: pb.JobId) -> Empty:
        await to_thread(self._service.delete, team, request.id)
        return Empty()

    async def GetReport(self, team: str, request: pb.JobId) -> Report:
        return await to_thread(self._service.jobs.report, team, request.id)

    def DownloadBundle(self, team: str, request: pb.JobId) -> AsyncIterator[pb.Content]:
        return self._download(team, request.id, "bundle")

    def DownloadOutputs(self, team: str, request: pb.JobId) -> AsyncIterator[pb.Content]:
        return self._download(team, request.id, "outputs")

    async def FindBlob(self, team: str, request: pb.FindBlobRequest) -> Blob:
        return await to_thread(self._service.find_blob, team, request.sha256)

    async def UploadBlob(self, team: str, requests: AsyncIterator[pb.UploadBlobRequest]) -> Blob:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                first = await anext(requests, pb.UploadBlobRequest())
        except TimeoutError:
            raise Stalled(f"no data came for {IDLE_SECONDS} s", "send it again") from None

        async def chunks() -> AsyncIterator[bytes]:
            yield first.data
            async for request in requests:
                yield request.data

        return await self._service.upload(team, chunks(), first.sha256)

    async def ListTargets(self, team: str, _: Empty) -> pb.TargetList:
        return await to_thread(self._service.targets, team)

    async def ListWorkers(self, team: str, _: Empty) -> pb.WorkerList:
        return pb.WorkerList(workers=await to_thread(self._service.workers.serving, team))

    async def _download(self, team: str, id: str, what: str) -> AsyncIterator[pb.Content]:
        _, chunks = await to_thread(self._service.download, team, id, what)
        while (data := await to_thread(next, chunks, None)) is not None:
            yield pb.Content(data=data)


@asynccontextmanager
async def _answering(service: Service, name: str, context: Context) -> AsyncIterator[str]:
    """Yield the caller's team, and turn errors into statuses."""
    start, code = time.perf_counter(), "CANCELLED"
    try:
        authorization = dict(context.invocation_metadata() or ()).get("authorization", "")
        yield await to_thread(service.tokens.user, str(authorization))
        code = "OK"
    except Exception as error:
        if context.done():  # the caller has gone
            raise asyncio.CancelledError from None
        if not isinstance(error, Error):
            log.exception("the call %s failed", name)
        known = error if isinstance(error, Error) else our_fault()
        code = statuses(known)[1]
        details = str(known)[:_LONGEST_DETAILS]
        await context.abort(grpc.StatusCode[code], details, (("error-kind", known._kind),))
    finally:
        service.jobs.metrics.requests.labels("grpc", name, code).observe(
            time.perf_counter() - start
        )


def _handler(service: Service, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
    """Return a method's handler.

    Requests are decoded here, since gRPC would report a malformed one as our fault.
    """
    answer: Callable[[str, Any], Any] = getattr(_Methods(service), method.name)

    def decoded(data: bytes) -> Any:
        try:
            return GetMessageClass(method.input_type).FromString(data)
        except DecodeError:
            raise InputError(
                f"the request is not a {method.input_type.full_name}", "see jobs.proto"
            ) from None

    async def received(requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[Any]:
        async for data in requests:
            yield decoded(data)
        # A cancelled stream ends as a whole one does, but nothing can be sent to it.
        await context.send_initial_metadata(())

    async def unary(request: Any, context: Context) -> bytes:
        async with _answering(service, method.name, context) as team:
            given = received(request, context) if method.client_streaming else None
            reply: Awaitable[Any] = answer(team, given or decoded(request))
            return bytes((await reply).SerializeToString())

    async def streaming(request: bytes, context: Context) -> None:
        async with _answering(service, method.name, context) as team:
            async for reply in answer(team, decoded(request)):
                await context.write(reply.SerializeToString())

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming)
    if method.client_streaming:
        return grpc.stream_unary_rpc_method_handler(unary)
    return grpc.unary_unary_rpc_method_handler(unary)


async def make_server(service: Service) -> tuple[grpc.aio.Server, Callable[[], Awaitable[None]]]:
    """Return the server, and a loop that keeps its health status true."""
    server = grpc.aio.server(options=[*rpc.KEEPALIVE, *rpc.OWN_PORT])
    handlers = {method.name: _handler(service, method) for method in _JOBS.methods}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(_JOBS.full_name, handlers)]
    )
    checks = health.aio.HealthServicer()
    await checks.set(_JOBS.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [_JOBS.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)

    async def keep_health() -> None:
        while True:
            await asyncio.sleep(2)
            status = "NOT_SERVING"
            with suppress(Refusal):
                await to_thread(service.check_health)
                status = "SERVING"
            for name in "", _JOBS.full_name:
                await checks.set(name, health_pb2.HealthCheckResponse.ServingStatus.Value(status))

    return server, keep_health

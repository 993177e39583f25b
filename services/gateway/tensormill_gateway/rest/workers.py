"""This module defines the routes that workers call. A lease opens only the blobs of its own call.

A worker may be of a later release, so fields that this one lacks are skipped.
"""

from asyncio import to_thread

from fastapi import APIRouter, Request, Response

from tensormill.common.messages import blobs_in, from_dict
from tensormill.pipeline import stages
from tensormill.v1.stages_pb2 import Blob, Outcome
from tensormill.v1.workers_pb2 import Announcement, Lease
from tensormill_gateway.refusals import NotFound, Unavailable
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.bodies import answer
from tensormill_gateway.rest.callers import TheService, WorkersTeam
from tensormill_gateway.rest.resources import Digest
from tensormill_gateway.rest.schema import RAW, json_of, route
from tensormill_gateway.stores.workers import OFFERS

router = APIRouter(prefix="/v1", tags=["for workers"])
# Well within a lease, since asking for work is how an idle worker shows that it is alive.
_WAIT_SECONDS = 2
# An outcome has figures for each layer.
_LARGEST_OUTCOME = 64 << 20


async def _announcement(request: Request) -> Announcement:
    return from_dict(Announcement, await bodies.read_json(request), "the body", strict=False)


@router.post("/leases", **route(Lease, body=json_of(Announcement)))
async def take_lease(request: Request, service: TheService, team: WorkersTeam) -> Response:
    """Announces a worker, and waits a moment for work that its devices can do."""
    workers = service.workers
    worker = await to_thread(workers.announce, team, await _announcement(request))
    waiting = workers.signals.until(
        OFFERS, lambda: workers.lease(team, worker), lambda lease: lease.id, _WAIT_SECONDS
    )
    lease = await bodies.while_connected(request, waiting)
    if workers.signals.closed and not lease.id:
        raise Unavailable("the gateway is stopping", "try again")
    return answer(lease)


@router.post("/workers:leave", **route(None, status=204, body=json_of(Announcement)))
async def leave(request: Request, service: TheService, team: WorkersTeam) -> Response:
    """Any work that the worker has goes to another at once."""
    await to_thread(service.workers.leave, team, await _announcement(request))
    return Response(status_code=204)


@router.post("/leases/{id}:renew", **route(None, 404, status=204))
async def renew_lease(id: str, service: TheService, _: WorkersTeam) -> Response:
    """A lease lasts 10 s from its last renewal. 404 means that the work is no longer wanted."""
    await to_thread(service.workers.renew, id)
    return Response(status_code=204)


@router.post("/leases/{id}:finish", **route(None, 404, status=204, body=json_of(Outcome)))
async def finish_lease(id: str, request: Request, service: TheService, _: WorkersTeam) -> Response:
    """Gives the call's outcome, after any blobs that it names."""
    await to_thread(service.workers.leased, id)
    outcome = from_dict(
        Outcome, await bodies.read_json(request, _LARGEST_OUTCOME), "the body", strict=False
    )
    await to_thread(service.workers.finish, id, outcome)
    return Response(status_code=204)


@router.get("/leases/{id}/blobs/{sha256}", **route(RAW, 404, 410))
async def fetch_blob(id: str, sha256: Digest, service: TheService, _: WorkersTeam) -> Response:
    """A blob that the call names."""
    team, call = await to_thread(service.workers.leased, id)
    for blob in blobs_in(stages.BY_NAME[call.stage].request.FromString(call.request)):
        if blob.sha256 == sha256:
            chunks = await to_thread(service.content, team, sha256)
            return bodies.attachment(chunks, blob.size, sha256, sha256)
    raise NotFound("the call names no such blob", "fetch only the blobs in its request")


@router.put("/leases/{id}/blobs/{sha256}", **route(Blob, 404, 507, body=RAW))
async def return_blob(
    id: str, sha256: Digest, request: Request, service: TheService, _: WorkersTeam
) -> Response:
    """A blob that the outcome will name."""
    team, call = await to_thread(service.workers.leased, id)
    chunks = bodies.stream(request, service.max_upload_bytes, service.too_large())
    return answer(await service.upload(team, chunks, sha256, call.job))

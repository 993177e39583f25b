"""This module defines the routes for blobs, targets and the state of the service."""

from asyncio import to_thread
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tensormill.common.versions import product_version
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.stages_pb2 import Blob
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.bodies import answer
from tensormill_gateway.rest.callers import Team, TheService
from tensormill_gateway.rest.schema import RAW, route

router = APIRouter()
Digest = Annotated[str, Path(json_schema_extra={"pattern": "^[0-9a-fA-F]{64}$"})]


@router.head("/v1/blobs/{sha256}", tags=["blobs"], **route(None, 404))
async def find_blob(sha256: Digest, service: TheService, team: Team) -> Response:
    """Whether the team has uploaded this file, so that it need not be sent again."""
    blob = await to_thread(service.find_blob, team, sha256)
    return Response(headers={"Content-Length": str(blob.size)})


@router.put("/v1/blobs/{sha256}", tags=["blobs"], **route(Blob, 507, body=RAW))
async def upload_blob(
    sha256: Digest, request: Request, service: TheService, team: Team
) -> Response:
    """The body is the file. It is refused unless it has that SHA-256."""
    chunks = bodies.stream(request, service.max_upload_bytes, service.too_large())
    return answer(await service.upload(team, chunks, sha256))


@router.get("/v1/targets", tags=["service"], **route(pb.TargetList))
async def list_targets(service: TheService, team: Team) -> Response:
    """What the service compiles for."""
    return answer(await to_thread(service.targets, team))


@router.get("/v1/workers", tags=["service"], **route(pb.WorkerList))
async def list_workers(service: TheService, team: Team) -> Response:
    """The workers that are alive, and that the team may use."""
    return answer(pb.WorkerList(workers=await to_thread(service.workers.serving, team)))


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", tags=["service"], **route(pb.Health, 403, 503, public=True))
async def check_health(service: TheService) -> Response:
    """Whether this gateway can run jobs: its database and blob store answer, and have room."""
    await to_thread(service.check_health)
    return answer(pb.Health(status="ok", version=product_version()))


@router.get("/readyz", tags=["service"], **route(pb.Health, 403, 503, public=True))
async def check_readiness(service: TheService) -> Response:
    """Whether to send this gateway requests. With a full disk it still has to take deletes."""
    await to_thread(service.check_readiness)
    return answer(pb.Health(status="ok", version=product_version()))


@router.get(
    "/metrics",
    tags=["service"],
    **route({"text/plain": {"schema": {"type": "string"}}}, 403, public=True),
)
async def get_metrics(service: TheService) -> Response:
    """Get the metrics, for Prometheus."""
    text = await to_thread(service.jobs.metrics.render)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

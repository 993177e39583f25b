"""This module defines the routes for jobs."""

import json
from asyncio import to_thread
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator

from tensormill.common.messages import M, from_dict, to_dict
from tensormill.v1 import jobs_pb2 as pb
from tensormill.v1.report_pb2 import Report
from tensormill_gateway import validation
from tensormill_gateway.receiving import receive
from tensormill_gateway.refusals import Refusal, WrongMediaType
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.bodies import answer
from tensormill_gateway.rest.callers import Team, TheService, refuse_unknown_query
from tensormill_gateway.rest.forms import Form
from tensormill_gateway.rest.schema import BINARY, RAW, form_of, json_of, of, route
from tensormill_gateway.service import MAX_WAIT_SECONDS, Service

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], dependencies=[Depends(refuse_unknown_query)])
Key = Annotated[
    str,
    Header(
        alias="Idempotency-Key",
        description="A second request with the same key gives the first one's job.",
    ),
]
State = Annotated[
    Literal["QUEUED", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLED"], BeforeValidator(str.upper)
]
_MODEL_FILES = {
    "model": BINARY | {"description": "The ONNX, StableHLO or TFLite file."},
    "external_data": {
        "type": "array",
        "items": BINARY,
        "description": "Each file's name is the location that the model gives for it.",
    },
    "inputs": BINARY | {"description": "An .npz to run the comparisons on."},
    "calibration": BINARY | {"description": "An .npz, or a zip or tar of arrays, images or text."},
    "validation": BINARY | {"description": "The same, to judge the gates on."},
    "labels": BINARY | {"description": "A CSV of file names and classes."},
    "tokenizer": BINARY | {"description": "A tokenizer.json."},
    "generation": BINARY | {"description": "For a decoder: a bundle's language.json."},
    "functions": BINARY | {"description": "ONNX functions that stand in for operators."},
    "kernels": BINARY | {"description": "Tile kernels that stand in for operators."},
    "expected": BINARY | {"description": "An .npz of the framework's outputs for the inputs."},
    "baseline": BINARY | {"description": "A bundle to measure against. That needs an author."},
}
_RUN_FILES = {"inputs": BINARY | {"description": "An .npz with an array for each input."}}
_CREATING = (409, 415, 429, 507)
_LAST_SEQUENCE = 2**62


async def _read(
    request: Request,
    service: Service,
    team: str,
    kind: type[M],
    files: tuple[str, ...],
    check: Callable[[M], object] = lambda _: None,
) -> tuple[M, dict[str, str]]:
    """Return the message from a form or from JSON, and the file name of each part."""
    content_type = request.headers.get("content-type", "")
    media = content_type.partition(";")[0].strip().lower()
    if media == "multipart/form-data":
        form = Form(content_type, kind, files, partial(service.jobs.blobs.upload, team), check)
        chunks = bodies.stream(request, service.max_upload_bytes, service.too_large())
        return await receive(chunks, form), form.filenames
    if media not in ("", "application/json", "application/x-www-form-urlencoded"):  # as curl -d
        raise WrongMediaType(
            f"the body is {media[:80]!r}", f"send a form with the part {files[0]!r}, or JSON"
        )
    advice = f"check its quotes and commas, or send a file as curl -F {files[0]}=@FILE does"
    return from_dict(kind, await bodies.read_json(request, advice=advice), "the body"), {}


def _accepted(job: pb.Job) -> Response:
    return answer(job, 202, {"Location": f"/v1/jobs/{job.id}"})


@router.post(
    "",
    **route(
        pb.Job, *_CREATING, status=202, body=form_of(pb.JobSpec, _MODEL_FILES) | json_of(pb.JobSpec)
    ),
)
async def submit_job(request: Request, service: TheService, team: Team, key: Key = "") -> Response:
    """Send a form with the files, or JSON that names blobs. It answers once the job is durable."""
    spec, filenames = await _read(
        request, service, team, pb.JobSpec, tuple(_MODEL_FILES), validation.options
    )
    spec.name = spec.name or filenames.get("model", "")
    spec.file_names.update(
        {part: name for part, name in filenames.items() if part != "external_data"}
    )
    return _accepted(await to_thread(service.submit, team, spec, key))


@router.get("", **route(pb.JobList))
async def list_jobs(
    service: TheService,
    team: Team,
    state: Annotated[list[State], Query(default_factory=list, description="Any of these.")],
    target: Annotated[str, Query(description="A target, or a family such as cpu.")] = "",
    name: Annotated[str, Query(description="Text that the name contains, in any case.")] = "",
    search: Annotated[str, Query(description="Text in the name, a file's name or the id.")] = "",
    precision: Annotated[str, Query(description="Such as int8.")] = "",
    page_size: Annotated[int, Query(ge=1, le=500)] = 50,
    page_token: Annotated[str, Query(description="The last page's next_page_token.")] = "",
) -> Response:
    """The team's jobs, newest first."""
    wanted = pb.ListJobsRequest(
        states=state,
        target=target,
        name=name,
        search=search,
        precision=precision,
        page_size=page_size,
        page_token=page_token,
    )
    return await to_thread(lambda: answer(service.jobs.page(team, wanted)))


@router.post("/{id}:cancel", **route(pb.Job, 404))
async def cancel_job(id: str, service: TheService, team: Team) -> Response:
    """Stops the running work too. A job that has ended stays as it is."""
    return answer(await to_thread(service.cancel, team, id))


@router.post("/{id}:rerun", **route(pb.Job, 404, *_CREATING, status=202, body=json_of(pb.JobSpec)))
async def rerun_job(
    id: str, request: Request, service: TheService, team: Team, key: Key = ""
) -> Response:
    """A new job like this one. Each field in the body replaces the spec's, and null resets it."""
    given = await bodies.read_json(request)
    changes = from_dict(pb.JobSpec, given, "the body")
    return _accepted(await to_thread(service.rerun, team, id, changes, given, key))


@router.post(
    "/{id}:run",
    **route(
        pb.Job,
        404,
        *_CREATING,
        status=202,
        body=form_of(pb.RunSpec, _RUN_FILES) | json_of(pb.RunSpec),
    ),
)
async def run_job(
    id: str, request: Request, service: TheService, team: Team, key: Key = ""
) -> Response:
    """A new job that runs this one's bundle on a worker. Its result is at its `/outputs`."""
    await service.get(team, id, 0)
    spec, _ = await _read(request, service, team, pb.RunSpec, tuple(_RUN_FILES))
    return _accepted(await to_thread(service.run, team, id, spec, key))


@router.get("/{id}", **route(pb.Job, 404))
async def get_job(
    id: str,
    request: Request,
    service: TheService,
    team: Team,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for it to end.")
    ] = 0,
) -> Response:
    """The job as it is now, or as it is when it ends or the wait does."""
    getting = service.get(team, id, wait)
    return answer(await (bodies.while_connected(request, getting) if wait else getting))


@router.delete("/{id}", **route(None, 404, 409, status=204))
async def delete_job(id: str, service: TheService, team: Team) -> Response:
    """Removes a job that has ended, with its report and its bundle."""
    await to_thread(service.delete, team, id)
    return Response(status_code=204)


_EVENT = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": of(pb.JobEvent),
        },
    },
}


@router.get("/{id}/events", **route({"text/event-stream": {"schema": _EVENT}}, 404))
async def watch_job(
    id: str,
    service: TheService,
    team: Team,
    after: Annotated[int, Query(ge=0, le=_LAST_SEQUENCE, description="A sequence number.")] = 0,
    last: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=_LAST_SEQUENCE)] = 0,
) -> Response:
    """Server-sent events: all so far, and then each as it happens, until the job ends."""
    await service.get(team, id, 0)

    async def lines() -> AsyncIterator[str]:
        with suppress(Refusal):  # the caller sees an early end, and connects again
            async for event in service.watch(team, id, max(after, last)):
                if event is None:
                    yield ": still here\n\n"
                else:
                    yield f"id: {event.sequence}\ndata: {json.dumps(to_dict(event))}\n\n"

    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines(), media_type="text/event-stream", headers=unbuffered)


@router.get("/{id}/report", **route(Report, 404, 409))
async def get_report(id: str, service: TheService, team: Team) -> Response:
    """A job has a report if it succeeded, or if it failed on a comparison or a gate."""
    return await to_thread(lambda: answer(service.jobs.report(team, id)))


@router.get("/{id}/bundle", **route(RAW, 404, 409, 410))
async def download_bundle(id: str, service: TheService, team: Team) -> Response:
    """The `.mill` file."""
    blob, chunks = await to_thread(service.download, team, id, "bundle")
    return bodies.attachment(chunks, blob.size, blob.sha256, f"{id}.mill")


@router.get("/{id}/outputs", **route(RAW, 404, 409, 410))
async def download_outputs(id: str, service: TheService, team: Team) -> Response:
    """A run's outputs, as an `.npz`."""
    blob, chunks = await to_thread(service.download, team, id, "outputs")
    return bodies.attachment(chunks, blob.size, blob.sha256, f"{id}.npz")

"""This module shows each stage's IR. It reads byte ranges of the bundle, and never the weights."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse

from tensormill.errors import InputError
from tensormill.runtime.bundle import Bundle
from tensormill.store.blobs import LostBlob
from tensormill.v1.jobs_pb2 import Job
from tensormill_gateway.dashboard.answers import file_name, link, new_router, page, to_save
from tensormill_gateway.dashboard.highlighting import highlight, lexer_for
from tensormill_gateway.dashboard.visitors import Team
from tensormill_gateway.refusals import Lost, NotFound, TooLarge
from tensormill_gateway.rest.callers import TheService
from tensormill_gateway.service import Service
from tensormill_gateway.stores.jobs import lacks

router = new_router()
_PAGE_LINES = 300
_LARGEST_LISTING = 64 << 20
_LONGEST_SEARCH = 200


def _digest(job: Job) -> str:
    return job.bundle.sha256 or job.rejected_bundle.sha256


@contextmanager
def _opened(service: Service, team: str, job: Job) -> Iterator[Bundle]:
    if not _digest(job):
        raise lacks(job, "bundle")
    try:
        with Bundle("the bundle", service.jobs.blobs.open(team, _digest(job))) as bundle:
            yield bundle
    except (InputError, LostBlob):
        raise Lost("the blob store has lost or damaged the bundle", "re-run the job") from None


def _read(service: Service, team: str, job: Job, stage: str) -> tuple[dict[str, str], str, bytes]:
    """Return the members by stage, the stage, and its text. By default, that is the last graph."""
    with _opened(service, team, job) as bundle:
        members = {listing.stage: listing.member for listing in bundle.manifest.listings}
        graphs = [name for name in members if name in ("optimize", "fuse", "quantize")]
        if (stage := stage or (graphs or list(members))[-1]) not in members:
            raise NotFound(f"there is no stage {stage[:80]!r}", f"choose from {', '.join(members)}")
        if bundle.size(members[stage]) > _LARGEST_LISTING:
            raise TooLarge(
                f"the listing of {stage} is over {_LARGEST_LISTING >> 20} MiB",
                f"download the bundle, and use `tensormill inspect --stage {stage}`",
            )
        return members, stage, bundle.read(members[stage])


def _pattern(text: str) -> re.Pattern[str] | None:
    """Return a pattern for the text, also as MLIR spells it in a name.

    There a quote and each byte beyond ASCII are in hexadecimal.
    """
    spelt = "".join(
        chr(b) if 32 <= b < 127 and b != 34 else f"\\{b:02X}"
        for b in text.replace("\\", "\\\\").encode()
    )
    return re.compile(f"{re.escape(text)}|{re.escape(spelt)}", re.IGNORECASE) if text else None


@router.get("/jobs/{id}/ir")
def ir_page(
    id: str,
    request: Request,
    service: TheService,
    team: Team,
    stage: str = "",
    q: Annotated[str, Query(max_length=_LONGEST_SEARCH)] = "",
    line: Annotated[int, Query(ge=0, description="Show this line among its neighbours.")] = 0,
    part: Annotated[int, Query(ge=0, description="Which page of the matches.")] = 0,
) -> Response:
    if not _digest(job := service.jobs.get(team, id)):
        return page(request, "nothing-yet.html", job=job, tab="ir")
    members, stage, data = _read(service, team, job, stage)
    lines, wanted = (
        data.decode(errors="replace").removesuffix("\n").split("\n"),
        _pattern(q.strip()),
    )
    numbers: range | list[int] = range(1, len(lines) + 1)
    if searching := bool(wanted) and not line:
        numbers = [number for number in numbers if wanted and wanted.search(lines[number - 1])]
    elif line:
        part = (line - 1) // _PAGE_LINES
    last = max(len(numbers) - 1, 0) // _PAGE_LINES
    part, here = min(part, last), partial(link, f"/jobs/{id}/ir", stage=stage, q=q)

    def address(other: int) -> str:
        return here(part=other) if searching else here(line=other * _PAGE_LINES + 1)

    lexer, first = lexer_for(members[stage]), part * _PAGE_LINES
    return page(
        request,
        "ir.html",
        job=job,
        stages=list(members),
        stage=stage,
        q=q,
        here=here,
        searching=searching,
        shown=[(n, highlight(lines[n - 1], lexer, wanted)) for n in numbers[first:][:_PAGE_LINES]],
        first=first,
        count=len(numbers),
        previous=address(part - 1) if part else "",
        following=address(part + 1) if part < last else "",
    )


@router.get("/jobs/{id}/ir/{stage}")
def download_listing(id: str, stage: str, service: TheService, team: Team) -> Response:
    members, stage, data = _read(service, team, job := service.jobs.get(team, id), stage)
    return to_save(
        PlainTextResponse(data), file_name(job, f"-{PurePosixPath(members[stage]).name}")
    )

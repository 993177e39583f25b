"""This module serves the form for a new job, with its uploads and its look at the model."""

import os
import secrets
import tempfile
from asyncio import to_thread
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from fastapi import Request, Response

from tensormill import targets
from tensormill.inputs import frontends, specs, target_options
from tensormill.targets import cpus
from tensormill.v1.jobs_pb2 import Job, JobSpec, TargetList
from tensormill.v1.report_pb2 import Report
from tensormill_gateway import validation
from tensormill_gateway.dashboard import job_form, shape_fields
from tensormill_gateway.dashboard.answers import new_router, page, redirect
from tensormill_gateway.dashboard.visitors import Posted, Team, require_our_page
from tensormill_gateway.refusals import TooLarge
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.callers import TheService
from tensormill_gateway.service import Service
from tensormill_gateway.stores.jobs import require_compile

router = new_router()
_LARGEST_PARSED_FILE = 16 << 20


@dataclass(frozen=True)
class _Upload(os.PathLike[str]):
    """This is a copy of an upload, which an error calls by the user's name for it."""

    path: str
    name: str

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.name


@contextmanager
def _opened_upload(service: Service, team: str, digest: str, name: str) -> Iterator[_Upload]:
    if service.find_blob(team, digest).size > _LARGEST_PARSED_FILE:
        raise TooLarge(f"{name!r} is over {_LARGEST_PARSED_FILE >> 20} MiB", "check the file")
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(service.content(team, digest))
        file.flush()
        yield _Upload(file.name, name)


def _earlier(service: Service, team: str, id: object) -> tuple[Job, Report | None]:
    """Return the job that the form starts from, and its report."""
    if not id:
        return Job(), None
    job, report = service.jobs.with_report(team, str(id))
    require_compile(job)
    return job, report


def _likeliest(offered: TargetList) -> str:
    """Return the target to preselect. A family lists its fastest targets last."""
    runnable = [target.name for target in offered.targets if target.workers]
    if (common := targets.families()["cpu"].common) in runnable or not runnable:
        return common
    plain = [x.name for x in cpus.CPUS if x.name in runnable and x.is_default_for("f32")]
    return (plain or runnable)[-1]


@router.get("/jobs/new")
def new_job_page(request: Request, service: TheService, team: Team, like: str = "") -> Response:
    spec, offered = _earlier(service, team, like)[0].spec, service.targets(team)
    values = job_form.values_of(spec)
    if not like:
        values |= {"target": _likeliest(offered), "precision": "f32"}
    return page(
        request,
        "new-job.html",
        like=like,
        spec=spec,
        values=values,
        defaults=job_form.values_of(JobSpec()),
        targets=offered.targets,
        is_custom=targets.is_custom,
        suffixes=frontends.suffixes(),
        target_options=target_options.declared().values(),
        methods=specs.METHODS,
        max_bytes=service.max_upload_bytes,
        key=secrets.token_hex(8),
    )


@router.post("/uploads")
async def upload_from_page(request: Request, service: TheService, team: Team) -> Response:
    require_our_page(request, request.headers.get("x-csrf-token", ""))
    chunks = bodies.stream(request, service.max_upload_bytes, service.too_large())
    return bodies.answer(await service.upload(team, chunks, ""))


@router.post("/jobs/new/inputs")
async def inputs_part(request: Request, service: TheService, team: Team, form: Posted) -> Response:
    """The whole model is looked at, since a job's shapes or cuts may be what is wrong with it."""
    earlier, report = await to_thread(_earlier, service, team, form.get("like"))
    model = validation.job_spec(job_form.model_in(form, earlier.spec))
    if model.kernels:
        await to_thread(service.tokens.require_author, team, "a job with kernels")
    found = await bodies.while_connected(request, service.checks.check(team, model))
    shapes, is_same = (
        shape_fields.fields_of(found.inputs, earlier.spec),
        model.model == earlier.spec.model,
    )
    return await to_thread(
        page,
        request,
        "model-inputs.html",
        found=found,
        shapes=shapes,
        shown_shapes=shape_fields.mark_of(shapes) if is_same else "",
        timed_at=report.inputs if report and is_same else (),
    )


@router.post("/jobs/new")
def submit_from_page(service: TheService, team: Team, form: Posted) -> Response:
    like = str(form.get("like", ""))
    earlier = _earlier(service, team, like)[0].spec
    spec = job_form.spec_from(form, earlier, partial(_opened_upload, service, team))
    key, every = job_form.key_of(form, spec), JobSpec.DESCRIPTOR.fields_by_name
    job = service.rerun(team, like, spec, every, key) if like else service.submit(team, spec, key)
    return redirect(f"/jobs/{job.id}")

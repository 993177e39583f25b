"""This module serves the form for a new job, with its uploads and its look at the model."""

import secrets
from asyncio import to_thread

from fastapi import Request, Response

from tensormill import targets
from tensormill.inputs import specs, target_options
from tensormill.v1.jobs_pb2 import Job, JobSpec, TargetList
from tensormill_gateway import validation
from tensormill_gateway.dashboard import job_form
from tensormill_gateway.dashboard.answers import new_router, page, redirect
from tensormill_gateway.dashboard.visitors import Posted, Team, require_our_page
from tensormill_gateway.refusals import WrongState
from tensormill_gateway.rest import bodies
from tensormill_gateway.rest.callers import TheService
from tensormill_gateway.service import Service

router = new_router()


def _earlier(service: Service, team: str, id: object) -> Job:
    """Return the job that the form starts from."""
    if not id:
        return Job()
    if (job := service.jobs.get(team, str(id))).kind != Job.COMPILE:
        raise WrongState(f"job {job.id} is a run", f"re-run its compile job, {job.parent}")
    return job


def _likeliest(offered: TargetList) -> str:
    """Return the target to preselect. A family lists its fastest targets last."""
    runnable = [target.name for target in offered.targets if target.workers]
    if (common := targets.families()["cpu"].common) in runnable or not runnable:
        return common
    return ([name for name in runnable if name.startswith("cpu:")] or runnable)[-1]


@router.get("/jobs/new")
def new_job_page(request: Request, service: TheService, team: Team, like: str = "") -> Response:
    spec, offered = _earlier(service, team, like).spec, service.targets(team)
    values = job_form.values_of(spec)
    if not like:
        values |= {"target": _likeliest(offered), "precision": "f32"}
    return page(
        request,
        "new-job.html",
        like=like,
        spec=spec,
        values=values,
        # A chip's description only comes with an earlier job.
        targets=[
            x for x in offered.targets if x.name == spec.target or not targets.is_custom(x.name)
        ],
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
    earlier = await to_thread(_earlier, service, team, form.get("like"))
    spec = job_form.spec_from(form, earlier.spec)
    model = validation.job_spec(
        JobSpec(
            model=spec.model,
            external_data=spec.external_data,
            functions=spec.functions,
            kernels=spec.kernels,
        )
    )
    if model.kernels:
        await to_thread(service.tokens.require_author, team, "a job with kernels")
    found = await bodies.while_connected(request, service.checks.check(team, model))
    shapes = job_form.first_shapes(found.inputs, earlier.spec)
    is_same_model = model.model == earlier.spec.model or not earlier.spec.shapes
    mark = job_form.mark_of(shapes) if is_same_model else ""
    return await to_thread(
        page, request, "model-inputs.html", found=found, shapes=shapes, shown_shapes=mark
    )


@router.post("/jobs/new")
def submit_from_page(service: TheService, team: Team, form: Posted) -> Response:
    like = str(form.get("like", ""))
    spec = job_form.spec_from(form, _earlier(service, team, like).spec)
    key, every = job_form.key_of(form, spec), JobSpec.DESCRIPTOR.fields_by_name
    job = service.rerun(team, like, spec, every, key) if like else service.submit(team, spec, key)
    return redirect(f"/jobs/{job.id}")

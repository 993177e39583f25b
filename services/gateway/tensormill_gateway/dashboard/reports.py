"""This module shows a job's accuracy and speed, and re-runs it with layers promoted."""

import secrets

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from tensormill import targets
from tensormill.errors import InputError
from tensormill.inputs.precision_table import BY_THE_SEARCH
from tensormill.report import accuracy, standalone
from tensormill.report.speed import Speed
from tensormill.v1.jobs_pb2 import Job, JobSpec
from tensormill.v1.report_pb2 import Report
from tensormill_gateway.dashboard.answers import file_name, new_router, page, redirect, to_save
from tensormill_gateway.dashboard.job_form import key_of
from tensormill_gateway.dashboard.visitors import Posted, Team
from tensormill_gateway.rest.callers import TheService

router = new_router()


def _promoted(spec: JobSpec, report: Report) -> dict[str, str]:
    """Return the layers that have more bits than the rest, by the table or by the search."""
    table = spec.layer_precisions
    chosen = {name: table[name] for name in table if table[name] not in ("int8", spec.precision)}
    return chosen | {x.name: x.precision for x in report.layers if x.why == BY_THE_SEARCH}


@router.get("/jobs/{id}/accuracy")
def accuracy_page(id: str, request: Request, service: TheService, team: Team) -> Response:
    job, report = service.jobs.with_report(team, id)
    if report is None:
        return page(request, "nothing-yet.html", job=job, tab="accuracy")
    promoted = _promoted(job.spec, report)
    promotion = {"form": "promotion", "promoted": promoted, "key": secrets.token_hex(8)}
    return page(
        request,
        "accuracy.html",
        job=job,
        report=report,
        verdict=accuracy.verdict_on(report, job.state == Job.FAILED),
        errors=accuracy.Errors(report),
        promotion=promotion if any(layer.adjustable for layer in report.layers) else None,
    )


@router.get("/jobs/{id}/speed")
def speed_page(id: str, request: Request, service: TheService, team: Team) -> Response:
    job, report = service.jobs.with_report(team, id)
    if report is None or not report.bundle_bytes:
        return page(request, "nothing-yet.html", job=job, tab="speed")
    return page(request, "speed.html", job=job, report=report, speed=Speed(report))


@router.get("/jobs/{id}/layers.csv")
def download_layers(id: str, service: TheService, team: Team) -> Response:
    job, table = service.jobs.get(team, id), accuracy.layers_csv(service.jobs.report(team, id))
    return to_save(Response(table, media_type="text/csv"), file_name(job, "-layers.csv"))


@router.get("/jobs/{id}/report.html")
def download_report(id: str, service: TheService, team: Team) -> Response:
    job = service.jobs.get(team, id)
    text = standalone.render(job.spec.name, service.jobs.report(team, id), job.error)
    return to_save(HTMLResponse(text), file_name(job, ".html"))


@router.post("/jobs/{id}/promote")
def promote(id: str, service: TheService, team: Team, form: Posted) -> Response:
    """Layers go by number, since a browser would change the line ends in a name."""
    spec, report = service.jobs.get(team, id).spec, service.jobs.report(team, id)
    shown = {
        str(r.number): r.layer.name for r in accuracy.Errors(report).rows if r.layer.adjustable
    }
    numbers, before = set(map(str, form.getlist("layer"))), _promoted(spec, report)
    if not numbers <= shown.keys():
        raise InputError("the form names a layer that cannot be promoted", "load the page again")
    target = targets.resolve(spec.target, chip=spec.chip)
    wider = target.promotes_to if spec.precision == "int8" else "f32"
    ticked = {shown[number]: before.get(shown[number], wider) for number in numbers}
    unticked = (before.keys() & shown.values()) - ticked.keys()
    if not unticked and ticked.keys() <= before.keys():
        raise InputError("nothing would change", "tick a layer to promote it, or untick one")
    table = {name: p for name, p in spec.layer_precisions.items() if name not in unticked} | ticked
    # Or the search would promote them again.
    table |= dict.fromkeys(unticked - spec.layer_precisions.keys(), spec.precision)
    changes = JobSpec(layer_precisions=table)
    again = service.rerun(team, id, changes, ["layer_precisions"], key_of(form, changes))
    return redirect(f"/jobs/{again.id}")

"""This module shows the workers, the targets and their queues."""

from fastapi import Request, Response

from tensormill_gateway.dashboard.answers import new_router, page
from tensormill_gateway.dashboard.visitors import Team, own_address
from tensormill_gateway.rest.callers import TheService

router = new_router()


@router.get("/workers")
def workers_page(request: Request, service: TheService, team: Team) -> Response:
    servers = service.checks.resources.servers
    return page(
        request,
        "workers.html",
        workers=service.workers.serving(team),
        targets=service.targets(team).targets,
        unfinished=service.jobs.unfinished(team),
        waiting=service.workers.waiting(team),
        down={name: server.is_down() for name, server in servers.items()},
        server=own_address(request),
    )

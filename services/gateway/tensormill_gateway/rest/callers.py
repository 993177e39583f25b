"""This module provides what a route depends on: the service, and who is calling."""

from asyncio import to_thread
from typing import Annotated

from fastapi import Depends, Request

from tensormill.errors import InputError, one_value_each
from tensormill_gateway.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _user(request: Request) -> str:
    tokens = (await _service(request)).tokens
    return await to_thread(tokens.user, request.headers.get("authorization", ""))


async def _worker(request: Request) -> str | None:
    tokens = (await _service(request)).tokens
    return await to_thread(tokens.worker, request.headers.get("authorization", ""))


async def refuse_unknown_query(request: Request) -> None:
    """Refuse an unknown parameter, or `?target=...` on a submit would be ignored in silence."""
    parameters = request.scope["route"].dependant.query_params
    known = [parameter.alias for parameter in parameters]
    lists = [x.alias for x in parameters if "list[" in str(x.field_info.annotation)]
    one_value_each(
        "the query", (x for x in request.query_params.multi_items() if x[0] not in lists)
    )
    if unknown := [name for name in request.query_params if name not in known]:
        raise InputError(
            f"this route has no parameter {unknown[0][:80]!r}",
            f"use {', '.join(known)}" if known else "a job's options go in its spec",
        )


TheService = Annotated[Service, Depends(_service)]
Team = Annotated[str, Depends(_user)]
# None for a worker that serves every team.
WorkersTeam = Annotated[str | None, Depends(_worker)]

"""This module wraps every request: it checks the origin, handles errors and records the time."""

import re
import time
from asyncio import to_thread

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tensormill.errors import Error
from tensormill.serving.logs import log
from tensormill.serving.network import is_loopback
from tensormill.v1.jobs_pb2 import Problem
from tensormill_gateway.refusals import Forbidden, our_fault, statuses
from tensormill_gateway.rest.bodies import answer
from tensormill_gateway.service import Service

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "2"},
}


def problem(error: Error, status: int | None = None) -> Response:
    status = status or statuses(error)[0]
    text = str(error).encode(errors="backslashreplace").decode()
    return answer(Problem(error=text, error_kind=error._kind), status, _HEADERS.get(status))


def _foreign(headers: Headers, scheme: str) -> str | None:
    """Return the header, if any, that shows that another site's page made a browser send this."""
    host = headers.get("host", "localhost")
    if not is_loopback(re.sub(r":[0-9]*\Z", "", host)):
        return "Host"
    own = f"{scheme}://{host}".lower()
    return None if headers.get("origin", own).lower() == own else "Origin"


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, started = time.perf_counter(), False

        async def sending(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
                route = getattr(scope.get("route"), "name", "other")
                timing = self._service.jobs.metrics.requests.labels(
                    "rest", route, message["status"]
                )
                timing.observe(time.perf_counter() - start)
            await send(message)

        try:
            header = _foreign(Headers(scope=scope), scope["scheme"])
            if header and not await to_thread(self._service.tokens.needed):
                raise Forbidden(
                    f"this service has no tokens, so it refuses a foreign {header} header",
                    "call it as http://localhost, or make a token with `tensormill tokens create`",
                )
            await self._app(scope, receive, sending)
        except ClientDisconnect:
            await problem(Error("the request was cut short"), 400)(scope, receive, sending)
        except Exception as error:
            if started:  # closing the connection early is all that is left
                log.warning("an answer was broken off: %s", str(error).partition("\n")[0])
                return
            if not isinstance(error, Error):
                log.exception("a request failed")
            await problem(error if isinstance(error, Error) else our_fault())(
                scope, receive, sending
            )

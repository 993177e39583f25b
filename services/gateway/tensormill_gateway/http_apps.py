"""This module puts the routes of the REST API and the dashboard together."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from tensormill.common.versions import product_version
from tensormill.errors import InputError
from tensormill_gateway.dashboard import routes as dashboard
from tensormill_gateway.refusals import NotFound
from tensormill_gateway.rest import jobs, resources, schema, workers
from tensormill_gateway.rest.guard import Guard, problem
from tensormill_gateway.service import Service

_DESCRIPTION = "Compiles machine-learning models to fast, checked binaries."
_SEE_DOCS = "the service describes its API at /docs"

_ROUTERS = [jobs.router, resources.router, workers.router, *dashboard.ROUTERS]


def public_app(service: Service) -> FastAPI:
    app: FastAPI = FastAPIOffline(
        title="tensormill",
        redoc_url=None,
        redirect_slashes=False,
        # Swagger's page would otherwise send the schema's address to its own site.
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
    )
    for router in _ROUTERS:
        app.include_router(router)
    app.openapi = lambda: _openapi(app, service)  # type: ignore[method-assign]
    return _finished(app, service)


def workers_app(service: Service) -> FastAPI:
    """Make the app for the gateway's own worker, which needs no public address or certificate."""
    app = FastAPI(openapi_url=None)
    app.include_router(workers.router)
    return _finished(app, service)


def _finished(app: FastAPI, service: Service) -> FastAPI:
    app.state.service = service
    app.add_middleware(Guard, service)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return problem(InputError(f"{first['loc'][1]} is not valid: {first['msg']}", _SEE_DOCS))

    @app.exception_handler(HTTPException)
    async def bad_route(request: Request, error: HTTPException) -> Response:
        if page := dashboard.no_such_page(request):
            return page
        if error.status_code == NotFound.status:
            cause = f"the service has no route {request.scope['path'][:200]!r}"
            return problem(NotFound(cause, f"give clients the address with no path; {_SEE_DOCS}"))
        response = problem(InputError(error.detail.lower(), _SEE_DOCS), error.status_code)
        if error.status_code == 405:
            response.headers["Allow"] = _methods_of(request.scope["path"]) or "GET, HEAD"
        return response

    return app


def _methods_of(path: str) -> str:
    """Return all the methods that a path allows.

    Starlette would give those of the first route for the path alone.
    """
    every: list[Any] = [route for router in _ROUTERS for route in router.routes]
    found = [route for route in every if route.path_regex.match(path)]
    same = [route for route in found if route.path == found[0].path]
    return ", ".join(sorted({method for route in same for method in route.methods}))


def _openapi(app: FastAPI, service: Service) -> dict[str, Any]:
    if not app.openapi_schema:
        app.openapi_schema = get_openapi(
            title=app.title, version=product_version(), description=_DESCRIPTION, routes=app.routes
        )
        app.openapi_schema["components"] = {
            "schemas": schema.components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        }
        for operations in app.openapi_schema["paths"].values():
            for method, operation in operations.items():
                operation["responses"].pop("422", None)  # `bad_parameter` answers 400
                for response in operation["responses"].values() if method == "head" else ():
                    response.pop("content", None)
    optional: list[dict[str, Any]] = [] if service.tokens.known_to_be_needed else [{}]
    return app.openapi_schema | {"security": [{"token": []}, *optional]}

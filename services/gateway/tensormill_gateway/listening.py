"""This module runs the event loop, with the REST and gRPC servers on it."""

import asyncio
import gc
import socket
import sys
import time
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import uvicorn
from fastapi import FastAPI

from tensormill.errors import Error
from tensormill.serving import rpc
from tensormill.serving.lifetime import stop_signals
from tensormill.serving.logs import log
from tensormill.serving.network import Certificate, address
from tensormill_gateway import grpc_api, welcome
from tensormill_gateway.assembly import Gateway
from tensormill_gateway.http_apps import public_app, workers_app
from tensormill_gateway.local import LocalParts
from tensormill_gateway.settings import Settings
from tensormill_gateway.sockets import bound

# They mostly wait, for the database or the blob store.
_THREADS = 48
_STARTING_SECONDS = 120
# For requests under way at a stop.
_DRAINING_SECONDS = 3


def listen(
    gateway: Gateway,
    settings: Settings,
    local: LocalParts,
    public: socket.socket,
    model: str | None,
) -> None:
    """Serve REST and gRPC until a signal asks for a stop."""

    async def run() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS, "request"))
        for number in stop_signals():
            loop.add_signal_handler(number, stop.set)
        async with AsyncExitStack() as stack:
            grpc_server, keep_health = await grpc_api.make_server(gateway.service)
            host, port = public.getsockname()[:2]
            grpc_port = rpc.listen(
                grpc_server, address(host, settings.grpc_port), settings.certificate
            )
            await _start_local_parts(gateway, settings, local, stack, stop)
            if stop.is_set():
                return
            stack.push_async_callback(to_thread, gateway.stop_jobs)
            await to_thread(gateway.start_jobs, settings.concurrent_jobs)

            await grpc_server.start()
            stack.push_async_callback(grpc_server.stop, _DRAINING_SECONDS)
            stack.callback(asyncio.ensure_future(keep_health()).cancel)
            app = public_app(gateway.service)
            await stack.enter_async_context(_serving(app, public, settings.certificate))
            stack.callback(gateway.service.jobs.signals.close)
            gc.freeze()  # a full collection of what was imported would hold up every request
            sys.setswitchinterval(
                0.001
            )  # a request changes threads often, and waits this long each time
            url = welcome.ready(settings, gateway.service, host, port, grpc_port)
            if model:
                stack.callback(
                    asyncio.create_task(welcome.submit(gateway.service, model, url)).cancel
                )
            await stop.wait()
            log.info("stopping")

    asyncio.run(run())


async def _start_local_parts(
    gateway: Gateway,
    settings: Settings,
    local: LocalParts,
    stack: AsyncExitStack,
    stop: asyncio.Event,
) -> None:
    """Start the local worker, and wait for it and the local stage servers.

    No job starts before the worker is there, or the first would end as not run.
    """
    service = gateway.service
    if settings.local_worker:
        private = stack.enter_context(bound("127.0.0.1", 0))
        await stack.enter_async_context(_serving(workers_app(service), private, None))
        local.start_worker(
            f"http://127.0.0.1:{private.getsockname()[1]}", service.tokens.local_worker
        )
    stack.push_async_callback(to_thread, local.stop)

    def missing() -> list[str]:
        servers = [gateway.runner.resources.servers[name] for name in local.addresses]
        names = [f"{s.name} server" for s in servers if s.describe(seconds=0.1) is None]
        joined = any(w.name == local.worker_name for w in service.workers.serving(None))
        return names if joined or not settings.local_worker else [*names, "worker"]

    deadline = time.monotonic() + _STARTING_SECONDS
    while (names := await to_thread(missing)) and not stop.is_set():
        if time.monotonic() > deadline:
            raise Error(f"the {names[0]} did not start", "see its errors above")
        await asyncio.sleep(0.05)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `listen` handles them


@asynccontextmanager
async def _serving(
    app: FastAPI, bound_socket: socket.socket, certificate: Certificate | None
) -> AsyncIterator[None]:
    server = _Server(
        uvicorn.Config(
            app,
            ssl_certfile=certificate.chain if certificate else None,
            ssl_keyfile=certificate.key if certificate else None,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_DRAINING_SECONDS,
        )
    )
    serving = asyncio.create_task(server.serve([bound_socket]))
    while not server.started and not serving.done():
        await asyncio.sleep(0.01)
    try:
        if serving.done():
            raise Error(f"cannot listen: {serving.exception()}", "choose another --port")
        yield
    finally:
        server.should_exit = True
        await asyncio.wait([serving])

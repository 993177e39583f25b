"""Starts everything in order, and stops it again."""

import gc
import socket
from contextlib import ExitStack

from tensormill.errors import Error
from tensormill.serving.lifetime import until_stopped
from tensormill.serving.network import address
from tensormill.sources import model_files
from tensormill_gateway.local import LocalParts
from tensormill_gateway.settings import Settings, sole_user_of


def serve(settings: Settings, model: str | None) -> None:
    if model:
        model_files(model)  # so that a wrong path is refused now
    with until_stopped(), ExitStack() as stack:
        if settings.database is None:
            stack.enter_context(sole_user_of(settings.data_dir))
        public = stack.enter_context(bound(settings.host, settings.port))
        local = LocalParts(settings)
        stack.callback(local.stop)

        # These imports take seconds, in which the stage servers can start.
        gc.disable()  # they make little garbage, and looking for it adds a quarter
        from tensormill_gateway.assembly import assemble
        from tensormill_gateway.listening import listen

        gc.freeze()
        gc.enable()
        listen(assemble(settings, local), settings, local, public, model)


def bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that a caller who is early is refused and not kept waiting."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, kind, protocol, _, where = min(found, key=lambda entry: entry[0])  # IPv4 first
        made = socket.socket(family, kind, protocol)
        try:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind(where)
        except OSError:
            made.close()
            raise
    except (OSError, UnicodeError) as error:
        raise Error(
            f"cannot listen on {address(host, port)}: {getattr(error, 'strerror', None) or error}",
            "check --host, stop the program that has that port, or choose another with --port",
        ) from None
    return made

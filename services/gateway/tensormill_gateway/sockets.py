"""This module binds the gateway's ports."""

import socket

from tensormill.errors import Error
from tensormill.serving.network import address


def bound(host: str, port: int) -> socket.socket:
    """Return a socket that does not listen yet, so that an early caller is refused at once."""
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

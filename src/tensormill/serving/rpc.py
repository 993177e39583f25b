"""This module holds the gRPC settings that both ends of a connection must agree on."""

import os
from collections.abc import Iterable, Iterator

# Read when gRPC is imported. We start children with exec alone, which needs no fork handlers.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from tensormill.errors import Error
from tensormill.serving.network import Certificate
from tensormill.v1.stage_server_pb2 import Chunk, Part

# A peer that has gone without a word is noticed within a quarter of a minute.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 3000),
    ("grpc.keepalive_timeout_ms", 12_000),
    ("grpc.http2.ping_timeout_ms", 12_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
]
# Otherwise a second server on the same port would take half of the calls in silence.
OWN_PORT = [("grpc.so_reuseport", 0)]
# A module is one message.
LARGE_MESSAGES = [("grpc.max_receive_message_length", -1)]


def listen(
    server: grpc.Server | grpc.aio.Server, address: str, certificate: Certificate | None
) -> int:
    """Bind the server to an address, and return the port."""
    try:
        if certificate is None:
            return server.add_insecure_port(address)
        pair = (certificate.key.read_bytes(), certificate.chain.read_bytes())
        return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        raise Error(
            f"cannot listen for gRPC on {address}",
            "stop the program that has that port, or choose another",
        ) from None


def blob_parts(digest: str, chunks: Iterable[bytes]) -> Iterator[Part]:
    yield Part(chunk=Chunk(sha256=digest))  # since a blob can be empty
    for data in chunks:
        yield Part(chunk=Chunk(sha256=digest, data=data))

"""This module handles addresses, certificates and tokens."""

import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from tensormill.common.files import PathLike
from tensormill.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path


def certificate(chain: Path | None, key: Path | None) -> Certificate | None:
    if chain is None and key is None:
        return None
    if chain is None or key is None:
        raise InputError("TLS needs a certificate and its key", "give --tls-cert and --tls-key")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
    except OSError as error:
        raise InputError(
            f"cannot use the certificate {str(chain)!r} with the key {str(key)!r}: {error}",
            "give PEM files that belong together, with no password on the key",
        ) from None
    return Certificate(chain, key)


def trusting(authority: PathLike) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot read certificates from {str(authority)!r}: {error}",
            "give the PEM file of the authority that signed the server's certificate",
        ) from None


def checked_token(token: str | None, label: str) -> str:
    """Return the token without the line break that a secret from a file often has."""
    text = token.strip() if isinstance(token, str) else ""
    if not isinstance(token, str | None) or not (text.isascii() and text.isprintable()):
        raise InputError(f"{label} has characters that no token has", "copy the token again")
    return text

"""This module speaks HTTP to a gateway, turning refusals into errors and outages into delays.

REST passes proxies, and keeps gRPC out of the thin client.
"""

import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar

import httpx2
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from tensormill.common.files import PathLike
from tensormill.common.messages import M, from_dict, to_dict
from tensormill.common.versions import product_version
from tensormill.errors import Error, InputError, of_kind
from tensormill.serving.network import checked_token, is_loopback, trusting
from tensormill.store.blobs import chunks_of, sha256
from tensormill.v1.stages_pb2 import Blob

T = TypeVar("T")
_TIMEOUT = httpx2.Timeout(90, connect=10)
_PASSING_STATUSES = (408, 502, 503, 504)
_LONGEST_PAUSE = 2.0


class Outage(Error):
    """The service is out of reach, and may answer later."""


class Connection:
    """A connection serves any number of threads.

    Every request that it is given must be safe to repeat.
    """

    def __init__(
        self, url: str, token: str | None, ca_file: PathLike | None, patience: float
    ) -> None:
        base = _base_url(url)
        self.url, self._patience = str(base).rstrip("/"), patience
        # Until then, silence more likely means a wrong address than an outage.
        self._has_answered = False
        self.on_outage: Callable[[str], object] = lambda _: None
        headers = {"User-Agent": f"tensormill/{product_version()}"}
        if token := checked_token(token, "the token"):
            headers["Authorization"] = f"Bearer {token}"
        self._http = httpx2.Client(
            base_url=base,
            headers=headers,
            timeout=_TIMEOUT,
            verify=trusting(ca_file) if ca_file else True,
            trust_env=not is_loopback(base.host),  # a proxy would reach its own loopback
        )
        weakref.finalize(self, self._http.close)

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Repeat the attempt for as long as an outage may be waited for."""
        deadline, pause = None, 0.1
        while True:
            start = time.monotonic()
            try:
                return attempt()
            except Outage as outage:
                if deadline is None and self._has_answered and self._patience:
                    cause = str(outage).partition("\n")[0]
                    self.on_outage(f"{cause}; trying again for up to {self._patience:g} s")
                deadline = deadline or time.monotonic() + self._patience
                if not self._has_answered or start >= deadline or not self._patience:
                    raise outage from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    @contextmanager
    def stream(self, method: str, path: str, **details: Any) -> Iterator[httpx2.Response]:
        """Send a request once, and yield its streaming response."""
        try:
            with self._http.stream(method, path, **details) as response:
                if not response.is_success:
                    raise self._refusal(response)
                self._has_answered = True
                yield response
        except httpx2.RequestError as error:
            cause = f"cannot reach {self.url}: {str(error) or type(error).__name__}"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = (
                    "use a name that the certificate has, and name its authority with --ca-file"
                )
                raise Error(cause, advice) from None
            advice = "check the address, and that `tensormill serve` is running there"
            if not self._has_answered and "refused" not in cause:
                advice += ". Use its REST port, and https:// exactly if it has TLS"
            raise Outage(cause, advice) from None

    def call(
        self,
        method: str,
        path: str,
        reply: type[M],
        body: Message | Mapping[str, Any] | None = None,
        **details: Any,
    ) -> M:
        data = to_dict(body) if isinstance(body, Message) else body

        def attempt() -> M:
            with self.stream(method, path, json=data, **details) as response:
                response.read()
            try:
                answer = {} if reply is Empty else response.json()
                return from_dict(reply, answer, "the answer", strict=False)
            except (InputError, ValueError):
                raise self._stranger(response) from None

        return self.patiently(attempt)

    def upload(self, path: str, file: BinaryIO, size: int) -> None:
        def attempt() -> None:
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            with self.stream("PUT", path, content=chunks_of(file), headers=headers) as response:
                response.read()

        self.patiently(attempt)

    def download(self, path: str, blob: Blob, file: BinaryIO) -> None:
        def attempt() -> None:
            file.seek(0)
            file.truncate()
            with self.stream("GET", path) as response:
                file.writelines(response.iter_bytes())
            if sha256(file) != blob.sha256:
                raise Error(f"the download from {self.url} was damaged on its way", "try again")

        self.patiently(attempt)

    def _refusal(self, response: httpx2.Response) -> Error:
        response.read()
        status = response.status_code
        try:
            problem = response.json()
            message, kind = str(problem["error"]), str(problem["error_kind"])
        except (KeyError, TypeError, ValueError):  # from a proxy, or the answer to a HEAD
            message, kind = str(self._stranger(response)), "not-found" if status == 404 else ""
        else:
            self._has_answered = True
        if status in _PASSING_STATUSES:
            return Outage(message)
        is_callers_fault = 400 <= status < 500 and status not in (410, 429)
        return of_kind(kind, message, InputError if is_callers_fault else Error)

    def _stranger(self, response: httpx2.Response) -> Error:
        return Error(
            f"{self.url} answered {response.status_code} {response.reason_phrase},"
            " but not as tensormill does",
            "check the address, and any proxy in between",
        )


def _base_url(url: str) -> httpx2.URL:
    try:
        base = httpx2.URL(url.strip() if "://" in url else f"http://{url.strip()}")
        if base.scheme in ("http", "https") and base.host and (base.port or 1) in range(1, 65536):
            return base.copy_with(query=None, fragment=None, userinfo=b"")
    except (AttributeError, TypeError, ValueError, httpx2.InvalidURL):
        pass
    raise InputError(f"{url!r} is not the address of a service", "write http://localhost:8470")

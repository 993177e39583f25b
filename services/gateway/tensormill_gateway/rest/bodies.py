"""This module reads requests' bodies as they arrive, and writes answers."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from fastapi import Request
from fastapi.responses import JSONResponse, StreamingResponse
from google.protobuf.message import Message
from starlette.requests import ClientDisconnect

from tensormill.common.messages import to_dict
from tensormill.errors import InputError, one_value_each
from tensormill_gateway.receiving import limited
from tensormill_gateway.refusals import TooLarge
from tensormill_gateway.validation import MAX_MESSAGE_BYTES

T = TypeVar("T")
_CHECK = "check its quotes and commas"


def stream(request: Request, limit: int, refusal: TooLarge) -> AsyncIterator[bytes]:
    """Return the body's chunks.

    A body that says it is too large is refused before any of it is read.
    """
    declared = request.headers.get("content-length", "")
    if declared.isascii() and declared.isdigit() and int(declared[:30]) > limit:
        raise refusal
    return limited(request.stream(), limit, refusal)


def too_much_json(limit: int = MAX_MESSAGE_BYTES) -> TooLarge:
    return TooLarge(f"the JSON is over {limit >> 20} MiB", "send files as blobs, or as form parts")


def parse_json(data: bytes | bytearray, label: str, advice: str = _CHECK) -> Any:
    try:
        return json.loads(data, object_pairs_hook=partial(one_value_each, label))
    except (RecursionError, ValueError) as error:
        raise InputError(f"{label} is not JSON: {error}", advice) from None


async def read_json(request: Request, limit: int = MAX_MESSAGE_BYTES, advice: str = _CHECK) -> Any:
    data = b"".join([chunk async for chunk in stream(request, limit, too_much_json(limit))])
    return parse_json(data or b"{}", "the body", advice)


async def while_connected(request: Request, wait: Awaitable[T]) -> T:
    """Give up a wait when the caller goes. The body must have been read."""

    async def departure() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    waiting, leaving = asyncio.ensure_future(wait), asyncio.create_task(departure())
    try:
        await asyncio.wait([waiting, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not waiting.done():
            raise ClientDisconnect
        return waiting.result()
    finally:
        waiting.cancel()
        leaving.cancel()


def answer(
    message: Message, status: int = 200, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse(to_dict(message), status, headers)


def attachment(chunks: Iterator[bytes], size: int, digest: str, name: str) -> StreamingResponse:
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f'attachment; filename="{name}"',
        "ETag": f'"{digest}"',
    }
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")

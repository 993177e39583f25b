"""This module takes an upload from the network to a thread, a chunk at a time."""

import asyncio
from collections.abc import AsyncIterator
from typing import Protocol, TypeVar

from tensormill.store.blobs import CHUNK_BYTES
from tensormill_gateway.refusals import Stalled, TooLarge

T_co = TypeVar("T_co", covariant=True)
IDLE_SECONDS = 60


class Sink(Protocol[T_co]):
    def write(self, data: bytes) -> None: ...

    def finish(self) -> T_co: ...

    def close(self) -> None: ...


async def limited(
    chunks: AsyncIterator[bytes], limit: int, refusal: TooLarge
) -> AsyncIterator[bytes]:
    """Yield the same chunks, unless they add up to more than the limit or stop coming."""
    while True:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise Stalled(f"no data came for {IDLE_SECONDS} s", "send the request again") from None
        if chunk is None:
            return
        if (limit := limit - len(chunk)) < 0:
            raise refusal
        yield chunk


async def receive(chunks: AsyncIterator[bytes], sink: Sink[T_co]) -> T_co:
    """Write the chunks to the sink.

    Nothing is read while it writes, so an upload takes little memory.
    """
    try:
        pending = bytearray()
        async for chunk in chunks:
            pending += chunk
            if len(pending) >= CHUNK_BYTES:
                await asyncio.to_thread(sink.write, bytes(pending))
                pending.clear()
        await asyncio.to_thread(sink.write, bytes(pending))
        return await asyncio.to_thread(sink.finish)
    finally:
        await asyncio.shield(asyncio.to_thread(sink.close))

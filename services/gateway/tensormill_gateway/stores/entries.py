"""This module caches the service's stage replies in Redis or in a folder."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.errors import InputError
from tensormill.serving.logs import log
from tensormill.store.cache import EntryFolder

_PREFIX = "tensormill:v1:"
# Redis refuses 512 MiB, and stalls its other clients well before that.
_LARGEST_ENTRY = 128 << 20
# So that a Redis that hangs costs one timeout now and then, not one for each stage.
_SKIP_SECONDS = 5.0


class FolderEntries(EntryFolder):
    def __init__(self, folder: Path, lifetime: float) -> None:
        super().__init__(folder)
        self._lifetime = lifetime

    def expire(self) -> None:
        with suppress(OSError):
            for entry in os.scandir(self.folder):
                if entry.stat().st_mtime < time.time() - self._lifetime:
                    Path(entry.path).unlink()


class RedisEntries:
    def __init__(self, url: str, lifetime: float) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        try:
            self._redis = redis.Redis.from_url(
                url.strip(),
                socket_connect_timeout=1,
                socket_timeout=2,
                # Once, for a connection that Redis has closed since its last use.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
        except (TypeError, ValueError):
            raise InputError("--redis is not a Redis address", "write redis://host:6379") from None
        self._lifetime = max(round(lifetime), 1)
        self._skip_until = 0.0
        self._failing = False
        self._ask(self._redis.ping)

    def get(self, key: str) -> bytes | None:
        found = self._ask(lambda: self._redis.getex(_PREFIX + key, ex=self._lifetime))
        return found if isinstance(found, bytes) else None

    def put(self, key: str, value: bytes) -> None:
        if len(value) <= _LARGEST_ENTRY:
            self._ask(lambda: self._redis.set(_PREFIX + key, value, ex=self._lifetime))

    def expire(self) -> None:
        """Do nothing, since Redis expires entries itself."""

    def _ask(self, command: Callable[[], Any]) -> Any:
        import redis

        if time.monotonic() < self._skip_until:
            return None
        try:
            answer = command()
        except (redis.RedisError, OSError, TypeError, ValueError) as error:
            if isinstance(error, redis.TimeoutError):
                self._skip_until = time.monotonic() + _SKIP_SECONDS
            if not self._failing:
                log.warning("Redis failed, so stages are being redone: %s", error)
            self._failing = True
            return None
        if self._failing:
            log.info("Redis answers again")
        self._failing = False
        return answer

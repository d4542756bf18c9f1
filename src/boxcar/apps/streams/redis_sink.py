"""Events to Redis, by way of a bounded buffer that rides out its absence."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError

from boxcar.apps.streams.tally import Tally
from boxcar.core.errors import UsageError

log = logging.getLogger(__name__)

_MOST_BUFFERED_BYTES = 64 * 2**20
_BATCH = 256
_TIMEOUT, _PAUSE = 5.0, 0.5


@dataclass(frozen=True)
class RedisSettings:
    url: str = field(repr=False)
    mode: str = "stream"
    prefix: str = "boxcar:"
    length: int = 10_000
    buffer: int = 10_000

    def client(self) -> redis.Redis:
        """It connects when first used."""
        try:
            if "@" in "".join(self.url.split("/")[3:]) and not self.url.startswith("unix:"):
                raise ValueError  # the start of the password would be taken for a host
            client: redis.Redis = redis.Redis.from_url(
                self.url if "://" in self.url else f"redis://{self.url}",
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 0),
            )
            # This checks the URL's options.
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, redis.RedisError):
            raise UsageError(
                "--redis takes a URL like redis://:PASSWORD@HOST:6379/0. Percent-encode any / ? "
                "or # in the password."
            ) from None
        return client


class _Waiting(NamedTuple):
    stream: str
    text: str
    tally: Tally


class RedisSink:
    def __init__(self, settings: RedisSettings) -> None:
        self._settings, self._client = settings, settings.client()
        self._buffer: deque[_Waiting] = deque()
        self._bytes = 0
        self._arrival = asyncio.Event()
        self._closing = False
        self.error: str | None = None
        self._sender = asyncio.create_task(self._send_always())

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def add(self, stream: str, text: str, tally: Tally) -> None:
        self._buffer.append(_Waiting(stream, text, tally))
        self._bytes += len(text)
        self._drop_oldest()
        self._arrival.set()

    async def close(self) -> None:
        self._closing = True
        self._arrival.set()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._sender, 2)
        if self._buffer:
            log.warning("%d events never reached Redis.", len(self._buffer))
        await self._client.aclose()

    async def _send_always(self) -> None:
        # The first batch may be empty, so that a wrong URL shows before any event is due.
        while True:
            batch = [self._buffer.popleft() for _ in range(min(_BATCH, len(self._buffer)))]
            self._bytes -= sum(len(each.text) for each in batch)
            unsent, reason = await self._send(batch)
            self._report(reason)
            if reason:
                self._buffer.extendleft(reversed(unsent))
                self._bytes += sum(len(each.text) for each in unsent)
                self._drop_oldest()
                await asyncio.sleep(_PAUSE)
                continue
            while not self._buffer:
                if self._closing:
                    return
                self._arrival.clear()
                await self._arrival.wait()

    async def _send(self, batch: list[_Waiting]) -> tuple[list[_Waiting], str | None]:
        """Returns the events to send again later, and why."""
        settings, pipeline = self._settings, self._client.pipeline(transaction=False)
        for stream, text, _ in batch:
            if settings.mode == "pubsub":
                pipeline.publish(settings.prefix + stream, text)
            else:
                key = settings.prefix + stream
                pipeline.xadd(key, {"event": text}, maxlen=settings.length, approximate=False)
        if not batch:
            pipeline.ping()
        try:
            replies = await pipeline.execute(raise_on_error=False)
        except (redis.RedisError, OSError, asyncio.TimeoutError) as error:
            return batch, str(error) or type(error).__name__

        unsent, reason = [], None
        for event, reply in zip(batch, replies, strict=False):
            if not isinstance(reply, Exception):
                event.tally.published += 1
                event.tally.redis_error = None
            elif _concerns_one_key(reply):
                _count_as_refused(event, reply)
            else:  # out of memory, read-only, busy or unable to save: all of them pass
                unsent.append(event)
                reason = str(reply)
        return unsent, reason

    def _drop_oldest(self) -> None:
        while len(self._buffer) > self._settings.buffer or self._bytes > _MOST_BUFFERED_BYTES:
            oldest = self._buffer.popleft()
            self._bytes -= len(oldest.text)
            oldest.tally.dropped["redis"] += 1

    def _report(self, reason: str | None) -> None:
        if reason and not self.error:
            log.warning("Redis takes no events, so they are buffered: %s", reason)
        elif self.error and not reason:
            log.info("Redis is back.")
        self.error = reason


def _concerns_one_key(refusal: Exception) -> bool:
    """Sending such an event again would not help, and would hold up the other streams'."""
    return isinstance(refusal, NoPermissionError) or str(refusal).startswith("WRONGTYPE")


def _count_as_refused(event: _Waiting, refusal: Exception) -> None:
    if event.tally.redis_error is None:
        log.warning("Stream %s: Redis refuses its events: %s", event.stream, refusal)
    event.tally.dropped["redis"] += 1
    event.tally.redis_error = f"Redis refuses its events: {refusal}"

"""Events to Redis, as entries of a stream or as published messages."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoPermissionError

from boxcar.core.errors import UsageError
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkUnavailableError

_TIMEOUT = 5.0


@dataclass(frozen=True)
class RedisSettings:
    url: str = field(repr=False)
    mode: str = "stream"
    prefix: str = "boxcar:"
    length: int = 10_000
    buffer: int = Sink.buffer

    def check(self) -> None:
        self.client()

    def open(self) -> RedisSink:
        return RedisSink(self)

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


class RedisSink(Sink):
    name = "redis"
    title = "Redis"

    def __init__(self, settings: RedisSettings) -> None:
        self._settings, self._client = settings, settings.client()
        self.buffer = settings.buffer

    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        settings, pipeline = self._settings, self._client.pipeline(transaction=False)
        for stream, text, _ in batch:
            key = settings.prefix + stream
            if settings.mode == "pubsub":
                pipeline.publish(key, text)
            else:
                pipeline.xadd(key, {"event": text}, maxlen=settings.length, approximate=False)
        if not batch:
            pipeline.ping()
        try:
            replies = await pipeline.execute(raise_on_error=False)
        except (redis.RedisError, OSError, asyncio.TimeoutError) as error:
            raise SinkUnavailableError(str(error) or type(error).__name__) from error
        return [_refusal_in(reply) for reply in replies[: len(batch)]]

    async def close(self) -> None:
        await self._client.aclose()


def _refusal_in(reply: object) -> Refusal | None:
    if not isinstance(reply, Exception):
        return None
    # The rest are temporary: out of memory, read-only, busy, or unable to save.
    about_one_key = isinstance(reply, NoPermissionError) or str(reply).startswith("WRONGTYPE")
    return Refusal(str(reply), final=about_one_key)

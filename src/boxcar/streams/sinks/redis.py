"""Sends events to Redis, as entries of a Redis Stream or as pub/sub messages."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from boxcar.core.errors import UsageError
from boxcar.core.settings import ANY_CASE, setting
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.network import Url
from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkSettings, SinkUnavailableError

if TYPE_CHECKING:
    from redis.asyncio import Redis

_TIMEOUT = 5.0


class RedisSettings(SinkSettings):
    """The flags that start with --redis."""

    sink_name = "redis"

    url: Url = setting("Send the streams' events to this Redis.", "URL", "", is_secret=True)
    mode: Annotated[Literal["stream", "pubsub"], ANY_CASE] = setting(
        "Add them to a Redis Stream, or publish them.", default="stream"
    )
    prefix: str = setting("The start of each key, before the stream's id.", "TEXT", "boxcar:")
    length: int = setting("How many events each Redis Stream keeps.", "N", 10_000, ge=1)

    def check(self) -> None:
        self.client()

    def open(self, replica: Replica) -> RedisSink:
        return RedisSink(self)

    def client(self) -> Redis:
        """Returns a client that connects when it is first used."""
        from redis.asyncio import Redis, RedisError
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        try:
            if "@" in "".join(self.url.split("/")[3:]) and not self.url.startswith("unix:"):
                raise ValueError  # the start of the password would be taken for a host
            client: Redis = Redis.from_url(
                self.url if "://" in self.url else f"redis://{self.url}",
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 0),
            )
            # This checks the URL's options.
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise UsageError(
                "--redis takes a URL like redis://:PASSWORD@HOST:6379/0. Percent-encode any / ? "
                "or # in the password."
            ) from None
        return client


class RedisSink(Sink):
    """Sends each batch as one Redis pipeline, with a key or a channel for each stream."""

    name = "redis"
    title = "Redis"

    def __init__(self, settings: RedisSettings) -> None:
        self._settings, self._client = settings, settings.client()
        self.buffer = settings.buffer

    async def deliver(self, batch: Sequence[Message]) -> Sequence[Refusal | None]:
        from redis.exceptions import RedisError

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
        except (RedisError, OSError, asyncio.TimeoutError) as error:
            raise SinkUnavailableError(str(error) or type(error).__name__) from error
        return [_refusal_in(reply) for reply in replies[: len(batch)]]

    async def close(self) -> None:
        await self._client.aclose()


def _refusal_in(reply: object) -> Refusal | None:
    from redis.exceptions import NoPermissionError

    if not isinstance(reply, Exception):
        return None
    # The rest are temporary: out of memory, read-only, busy, or unable to save.
    about_one_key = isinstance(reply, NoPermissionError) or str(reply).startswith("WRONGTYPE")
    return Refusal(str(reply), final=about_one_key)

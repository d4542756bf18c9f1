"""Server-sent events, for the clients that have the gateway's /events open."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import async_timeout

_KEEP_ALIVE_SECONDS = 10


@dataclass(eq=False)
class _Subscriber:
    """One open reply, with the events that it has yet to be sent."""

    stream: str | None
    """The stream whose events it gets, or None for all streams."""
    backlog: deque[str]
    arrival: asyncio.Event = field(default_factory=asyncio.Event)


class ServerSentEvents:
    """Copies each event to all subscribers. A slow one loses its oldest events, and delays none."""

    def __init__(self, max_backlog: int) -> None:
        self._max_backlog = max_backlog
        self._subscribers: set[_Subscriber] = set()
        self._closed = False

    def send(self, stream: str, text: str) -> None:
        for subscriber in self.subscribers_of(stream):
            subscriber.backlog.append(text)
            subscriber.arrival.set()

    def close(self) -> None:
        self._closed = True
        for subscriber in self._subscribers:
            subscriber.arrival.set()

    def subscribers_of(self, stream: str) -> list[_Subscriber]:
        return [each for each in self._subscribers if each.stream in (None, stream)]

    async def subscribe(self, stream: str | None) -> AsyncIterator[str]:
        """Yields the body of one subscriber's reply, until it disconnects or the gateway stops."""
        subscriber = _Subscriber(stream, deque(maxlen=self._max_backlog))
        self._subscribers.add(subscriber)
        try:
            yield "retry: 1000\n\n"
            while not self._closed:
                try:
                    async with async_timeout.timeout(_KEEP_ALIVE_SECONDS):
                        await subscriber.arrival.wait()
                except asyncio.TimeoutError:
                    yield ": still here\n\n"
                subscriber.arrival.clear()
                while subscriber.backlog:
                    yield f"data: {subscriber.backlog.popleft()}\n\n"
        finally:
            self._subscribers.discard(subscriber)

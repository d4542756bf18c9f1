"""Events to whoever has the gateway's /events open."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import async_timeout

_KEEP_ALIVE_SECONDS = 10


@dataclass(eq=False)
class _Watcher:
    stream: str | None
    """The stream that it watches, or None for all of them."""
    backlog: deque[str]
    arrival: asyncio.Event = field(default_factory=asyncio.Event)


class ServerSentEvents:
    """A slow watcher loses its oldest events, and holds up nobody."""

    def __init__(self, backlog: int) -> None:
        self._backlog = backlog
        self._watchers: set[_Watcher] = set()
        self._closed = False

    def send(self, stream: str, text: str) -> None:
        for watcher in self.watchers_of(stream):
            watcher.backlog.append(text)
            watcher.arrival.set()

    def close(self) -> None:
        self._closed = True
        for watcher in self._watchers:
            watcher.arrival.set()

    def watchers_of(self, stream: str) -> list[_Watcher]:
        return [watcher for watcher in self._watchers if watcher.stream in (None, stream)]

    async def watch(self, stream: str | None) -> AsyncIterator[str]:
        """The body of one watcher's reply."""
        watcher = _Watcher(stream, deque(maxlen=self._backlog))
        self._watchers.add(watcher)
        try:
            yield "retry: 1000\n\n"
            while not self._closed:
                try:
                    async with async_timeout.timeout(_KEEP_ALIVE_SECONDS):
                        await watcher.arrival.wait()
                except asyncio.TimeoutError:
                    yield ": still here\n\n"
                watcher.arrival.clear()
                while watcher.backlog:
                    yield f"data: {watcher.backlog.popleft()}\n\n"
        finally:
            self._watchers.discard(watcher)

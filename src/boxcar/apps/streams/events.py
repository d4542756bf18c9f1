"""What was found in a frame, and handing that to Redis and to whoever is watching."""

from __future__ import annotations

import asyncio
import base64
import json
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, NamedTuple

import cv2

from boxcar.apps.streams.redis_sink import RedisSink
from boxcar.apps.streams.stream import Stream
from boxcar.apps.streams.tally import Tally
from boxcar.core.arrays import Pixels
from boxcar.core.detections import Detections

SCHEMA_VERSION = 1
_BACKLOG, _PREVIEW_BACKLOG = 1000, 16
_PREVIEW_SECONDS, _PREVIEW_SIDE = 0.15, 640
_KEEP_ALIVE_SECONDS = 10


class Event(NamedTuple):
    stream: Stream
    frame: int
    captured_at: float
    position: float | None
    found: Detections
    model: str
    version: int

    def to_dict(self) -> dict[str, Any]:
        captured_at = datetime.fromtimestamp(self.captured_at, timezone.utc)
        return {
            "schema_version": SCHEMA_VERSION,
            "stream": self.stream.id,
            "frame": self.frame,
            "captured_at": captured_at.isoformat(timespec="milliseconds"),
            "position": self.position,
            "model": self.model,
            "model_version": self.version,
            **self.found.to_dict(),
            "metadata": self.stream.metadata,
        }


@dataclass(eq=False)
class _Watcher:
    stream: str | None
    previews: bool
    backlog: deque[str]
    """A slow watcher loses its oldest events, and holds up nobody."""
    arrival: asyncio.Event = field(default_factory=asyncio.Event)

    def give(self, text: str) -> None:
        self.backlog.append(text)
        self.arrival.set()


class Events:
    def __init__(self, redis: RedisSink | None) -> None:
        self.redis = redis
        self._watchers: set[_Watcher] = set()
        self._previews: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._closed = False

    def publish(self, event: Event, tally: Tally, bgr: Pixels) -> None:
        name, content = event.stream.id, event.to_dict()
        text = json.dumps(content)
        if self.redis:
            self.redis.add(name, text, tally)
        else:
            tally.published += 1
        for watcher in self._watching(name, previews=False):
            watcher.give(text)
        if self._watching(name, previews=True):
            now, last = time.monotonic(), self._previews.get(name)
            if last is None or (last[1].done() and now - last[0] >= _PREVIEW_SECONDS):
                self._previews[name] = now, asyncio.create_task(self._preview(content, bgr))

    async def watch(self, stream: str | None, previews: bool) -> AsyncIterator[str]:
        """As server-sent events."""
        backlog: deque[str] = deque(maxlen=_PREVIEW_BACKLOG if previews else _BACKLOG)
        watcher = _Watcher(stream, previews, backlog)
        self._watchers.add(watcher)
        try:
            yield "retry: 1000\n\n"
            while not self._closed:
                try:
                    await asyncio.wait_for(watcher.arrival.wait(), _KEEP_ALIVE_SECONDS)
                except asyncio.TimeoutError:
                    yield ": still here\n\n"
                watcher.arrival.clear()
                while backlog:
                    yield f"data: {backlog.popleft()}\n\n"
        finally:
            self._watchers.discard(watcher)

    def end_watching(self) -> None:
        self._closed = True
        for watcher in self._watchers:
            watcher.arrival.set()

    def _watching(self, name: str, previews: bool) -> list[_Watcher]:
        return [w for w in self._watchers if w.previews == previews and w.stream in (None, name)]

    async def _preview(self, content: dict[str, Any], bgr: Pixels) -> None:
        text = json.dumps(content | {"preview": await asyncio.to_thread(_data_url, bgr)})
        for watcher in self._watching(content["stream"], previews=True):
            watcher.give(text)


def _data_url(bgr: Pixels) -> str:
    scale = min(1, _PREVIEW_SIDE / max(bgr.shape))
    small = cv2.resize(bgr, [max(1, round(side * scale)) for side in bgr.shape[1::-1]])
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"

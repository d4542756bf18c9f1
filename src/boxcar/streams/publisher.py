"""Handing each event to every sink, and previews to the gateway's page."""

from __future__ import annotations

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import cv2

from boxcar.streams.event import Event
from boxcar.streams.sinks.outbox import Delivery, Outbox
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sinks.sink import Message, Sink
from boxcar.streams.tally import Tally
from boxcar.vision.video.frame import Frame

_WATCHER_BACKLOG = 1000
_BACKLOG = 16
_PERIOD_SECONDS, _MAX_SIDE = 0.15, 640


class Publisher:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self.outboxes = [Outbox(sink) for sink in sinks]
        """The outboxes of the sinks that the user asked for."""
        self._watchers = ServerSentEvents(_WATCHER_BACKLOG)
        self._every_outbox = [*self.outboxes, Outbox(self._watchers)]
        self.previews = Previews()

    def publish(self, event: dict[str, Any], tally: Tally) -> None:
        message = Message(event["stream"], json.dumps(event), event["id"])
        delivery = Delivery(message, tally, len(self._every_outbox))
        for outbox in self._every_outbox:
            outbox.add(delivery)

    def problem(self) -> str | None:
        """Says why the first failing sink takes no events, or returns None."""
        for outbox in self.outboxes:
            if outbox.error:
                return f"{outbox.sink.title} takes no events: {outbox.error}"
        return None

    def watch(self, stream: str | None, previews: bool) -> AsyncIterator[str]:
        """Yields the events, or their previews, as server-sent events."""
        return (self.previews.sink if previews else self._watchers).watch(stream)

    async def close(self) -> None:
        await asyncio.gather(self.previews.sink.close(), *(o.close() for o in self._every_outbox))


class Previews:
    def __init__(self) -> None:
        self.sink = ServerSentEvents(_BACKLOG)
        self._latest: dict[str, tuple[float, asyncio.Task[None]]] = {}

    def offer(self, event: Event, frame: Frame) -> None:
        """Encodes the frame only if someone watches, and a preview is due."""
        if not self.sink.watchers_of(stream := event.stream.id):
            return
        now = time.monotonic()
        if stream in self._latest:
            started, encoding = self._latest[stream]
            if not encoding.done() or now - started < _PERIOD_SECONDS:
                return
        self._latest[stream] = now, asyncio.create_task(self._send(event, frame))

    async def _send(self, event: Event, frame: Frame) -> None:
        content = event.to_dict() | {"preview": await asyncio.to_thread(_data_url, frame)}
        await self.sink.deliver([Message(event.stream.id, json.dumps(content), event.id)])


def _data_url(frame: Frame) -> str:
    scale = min(1, _MAX_SIDE / max(frame.size))
    width, height = (max(1, round(side * scale)) for side in frame.size)
    small = frame.pixels("bgr", size=(width, height), antialias=False)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"

"""A few events a second with their frame as a JPEG, for the gateway's page."""

from __future__ import annotations

import asyncio
import base64
import json
import time

import cv2

from boxcar.streams.event import Event
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sinks.sink import Message
from boxcar.vision.video.frame import Frame

_BACKLOG = 16
_PERIOD_SECONDS, _LONGEST_SIDE = 0.15, 640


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
    scale = min(1, _LONGEST_SIDE / max(frame.size))
    width, height = (max(1, round(side * scale)) for side in frame.size)
    small = frame.pixels("bgr", size=(width, height), antialias=False)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"

"""Small pictures of the streams, for the gateway's page."""

from __future__ import annotations

import asyncio
import base64
import json
import threading
import time
from collections.abc import Awaitable, Callable

import cv2

from boxcar.core.errors import VideoError
from boxcar.streams.event import Event
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sources.capture import Recorded, capture
from boxcar.streams.stream import Stream
from boxcar.vision.video.frame import Frame

_MAX_BACKLOG = 16
_MIN_PERIOD_SECONDS, _MAX_SIDE = 0.15, 640
_MAX_PICTURE_SECONDS = 20


class Previews:
    """Sends a few of each stream's events a second to the page, each with its frame as a JPEG."""

    def __init__(self, saved: Callable[[], Awaitable[None]]) -> None:
        """`saved` is `Publisher.saved`. A preview waits for it, as it may hold a zone's event."""
        self.subscribers, self._saved = ServerSentEvents(_MAX_BACKLOG), saved
        self._latest: dict[str, tuple[float, asyncio.Task[None]]] = {}

    def send_if_due(self, event: Event, frame: Frame) -> None:
        """Sends a preview, if the stream has a subscriber and its last one is old enough."""
        if not self.subscribers.subscribers_of(stream := event.stream.id):
            return
        now = time.monotonic()
        if stream in self._latest:
            started, encoding = self._latest[stream]
            if not encoding.done() or now - started < _MIN_PERIOD_SECONDS:
                return
        self._latest[stream] = now, asyncio.create_task(self._send(event, frame))

    async def _send(self, event: Event, frame: Frame) -> None:
        jpeg = base64.b64encode(await asyncio.to_thread(_small_jpeg, frame)).decode()
        await self._saved()
        content = event.to_dict() | {"preview": f"data:image/jpeg;base64,{jpeg}"}
        self.subscribers.send(event.stream.id, json.dumps(content))


def first_picture(stream: Stream) -> bytes:
    """Opens the source, and returns its first frame as a small JPEG.

    It blocks, and raises `VideoError` if no frame can be read.
    """
    deadline = time.monotonic() + _MAX_PICTURE_SECONDS
    for captured in capture(stream.source, stream.tls, threading.Event()):
        if isinstance(captured, Recorded):
            frames = [captured.frame] if captured.frame else []
        else:
            frames = captured.connection.video.decode(captured.packet) or []
        if frames:
            return _small_jpeg(frames[0])
        if time.monotonic() > deadline:
            break
    raise VideoError("it sends nothing that can be decoded")


def _small_jpeg(frame: Frame) -> bytes:
    scale = min(1, _MAX_SIDE / max(frame.size))
    width, height = (max(1, round(side * scale)) for side in frame.size)
    small = frame.pixels("bgr", size=(width, height), antialias=False)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes()

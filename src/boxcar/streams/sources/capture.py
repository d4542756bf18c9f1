"""One connection to a source, read with PyAV. Everything here blocks, so it gets a thread."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import av

from boxcar.core.errors import VideoError
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls
from boxcar.vision.video.frame import Frame
from boxcar.vision.video.reader import Video, open_video

_UNDECODABLE_SECONDS = 20.0  # longer than any usual gap between keyframes
_JUMP_SECONDS = 10.0


class Recorded(NamedTuple):
    """A recording's frame. Each is wanted, so each is decoded as it is read."""

    frame: Frame | None
    """None where it is damaged."""
    at: float
    """In seconds of the system's clock."""
    position: float
    """In seconds from the recording's start."""


class Connection:
    """To a live source."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.blind_since = math.inf
        """Since when pictures were wanted and none came, on the monotonic clock."""


class Live(NamedTuple):
    """A live source's frame. Many are never wanted, so it is not decoded yet."""

    packet: av.Packet[Any]
    at: float
    connection: Connection


def capture(source: Source, tls: Tls, stopping: threading.Event) -> Iterator[Recorded | Live]:
    """Ends with a recording, or when told to. Any other end is a `VideoError`."""
    with (
        tls.ffmpeg_options(source) as options,
        open_video(source.location, source.kind, options) as video,
    ):
        video.codec.thread_count = 1  # streams are decoded side by side
        frames = _recorded(video) if is_recording(source, video) else _live(video, stopping)
        for captured in frames:
            if stopping.is_set():
                return
            yield captured


def is_recording(source: Source, video: Video) -> bool:
    downloaded = source.location.startswith("http") and video.container.duration
    return source.kind == "file" or bool(downloaded)


def _recorded(video: Video) -> Iterator[Recorded]:
    for recorded in video.recorded_frames():
        yield Recorded(recorded.frame, time.time(), recorded.time)


def _live(video: Video, stopping: threading.Event) -> Iterator[Live]:
    clock, connection, asked = CaptureClock(), Connection(video), time.monotonic()
    tick = float(video.stream.time_base or 0)
    for packet in video.container.demux(video.stream):
        if stopping.is_set():
            return
        now = time.monotonic()
        if now - connection.blind_since > _UNDECODABLE_SECONDS:
            raise VideoError("it sends nothing that can be decoded")
        if packet.size:
            stamp = packet.dts if packet.dts is not None else packet.pts
            seconds = None if stamp is None else stamp * tick
            yield Live(packet, time.time() - clock.behind(seconds, asked, now), connection)
            asked = time.monotonic()
    raise VideoError("it ended")


class CaptureClock:
    """How long ago a packet was due, which shows a backlog that is still in the socket."""

    def __init__(self) -> None:
        self._offset = math.inf
        self._last = -math.inf

    def behind(self, stamp: float | None, asked: float, now: float) -> float:
        if stamp is None:
            return 0
        step, self._last = stamp - self._last, stamp
        # A packet that had to be waited for is fresh, whatever the camera's clock has drifted to.
        fresh = now - asked > max(step / 2, 0.01) or abs(step) > _JUMP_SECONDS
        self._offset = now - stamp if fresh else min(self._offset, now - stamp)
        return now - stamp - self._offset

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
from boxcar.vision.video.failures import USE_THE_STREAM
from boxcar.vision.video.frame import Frame
from boxcar.vision.video.reader import Video, open_video
from boxcar.vision.video.timeline import MAX_STEP_OF_BROADCASTS

_MAX_UNDECODABLE_SECONDS = 20.0  # longer than any usual gap between keyframes
_MIN_STEP = 0.001
_SEGMENTED_FORMATS = ("hls", "dash")


class Recorded(NamedTuple):
    """A recording's frame. Every one is detected, so it is decoded as it is read."""

    frame: Frame | None
    """The decoded frame, or None if it is damaged."""
    at: float
    """When it was read, in seconds of the system's clock."""
    position: float
    """Its seconds from the recording's start."""
    number: int
    """Its place in the recording, from 0."""


class Connection:
    """One connection to a live source."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.undecodable_since = math.inf
        """When decoding began to give no pictures, on the monotonic clock."""


class Live(NamedTuple):
    """A live source's packet. Many are dropped, so it is not decoded yet."""

    packet: av.Packet[Any]
    at: float
    """When it was captured, as `CaptureClock` estimates it, in seconds of the system's clock."""
    seconds: float
    """The same time on the monotonic clock."""
    connection: Connection


def capture(
    source: Source, tls: Tls, stopping: threading.Event, threads: int = 1
) -> Iterator[Recorded | Live]:
    """Yields a source's frames until a recording ends or `stopping` is set.

    Any other end is a `VideoError`. `threads` is 1 for streams, which are decoded side by side.
    With 0, FFmpeg chooses.
    """
    with (
        tls.ffmpeg_options(source) as options,
        open_video(source.location, source.kind, options) as video,
    ):
        video.codec.thread_count = threads
        frames = _recorded(video) if _is_recording(source, video) else _live(video, stopping)
        for captured in frames:
            if stopping.is_set():
                return
            yield captured


def _is_recording(source: Source, video: Video) -> bool:
    downloaded = source.location.startswith("http") and video.container.duration
    return source.kind == "file" or bool(downloaded)


def _recorded(video: Video) -> Iterator[Recorded]:
    for recorded in video.recorded_frames():
        yield Recorded(recorded.frame, time.time(), recorded.time, recorded.number)


def _live(video: Video, stopping: threading.Event) -> Iterator[Live]:
    clock, connection, requested_at = CaptureClock(), Connection(video), time.monotonic()
    tick = float(video.stream.time_base or 0)
    # Segments arrive seconds at a time. They are played at their own pace, as a player does.
    pace = video.timeline() if video.container.format.name in _SEGMENTED_FORMATS else None
    started, pictures = requested_at, 0
    for packet in video.container.demux(video.stream):
        ticks = packet.dts if packet.dts is not None else packet.pts
        stamp = None if ticks is None else ticks * tick
        if pace and packet.size:
            position = pace.time_of(stamp)
            started = max(started, time.monotonic() - position)  # a late segment delays the rest
            stopping.wait(started + position - time.monotonic())
        if stopping.is_set():
            return
        now = time.monotonic()
        if now - connection.undecodable_since > _MAX_UNDECODABLE_SECONDS:
            raise VideoError("it sends nothing that can be decoded")
        if packet.size:
            pictures += 1
            due = clock.due(stamp, requested_at, now)
            yield Live(packet, time.time() - max(0, now - due), due, connection)
            requested_at = time.monotonic()
    if video.has_still_format and pictures == 1:
        raise VideoError(f"it sends one picture, and not a video. {USE_THE_STREAM}")
    raise VideoError("it ended")


class CaptureClock:
    """Estimates when each packet was captured. The times rise, whatever the camera's clock does.

    A packet that had to be waited for gets the time of its arrival. One that was already in the
    socket gets the previous packet's time plus the step in the camera's timestamps, so that a
    backlog shows as lag.
    """

    def __init__(self) -> None:
        self._stamp: float | None = None
        self._due = -math.inf

    def due(self, stamp: float | None, requested_at: float, now: float) -> float:
        """Returns the capture time of a packet, given when its read began and ended."""
        step = 0 if stamp is None or self._stamp is None else stamp - self._stamp
        # A packet that had to be waited for is fresh, whatever the camera's clock has drifted to.
        fresh = now - requested_at > max(step / 2, 0.01) or not 0 < step <= MAX_STEP_OF_BROADCASTS
        due = now if fresh else min(now, self._due + step)
        self._stamp, self._due = stamp, max(due, self._due + _MIN_STEP)
        return self._due

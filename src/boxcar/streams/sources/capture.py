"""One connection to a source, decoded with PyAV. Everything here blocks, so it gets a thread."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from boxcar.core.errors import VideoError
from boxcar.streams.sources.source import Source
from boxcar.streams.sources.tls import Tls
from boxcar.streams.tally import Cause
from boxcar.vision.video.frame import Frame
from boxcar.vision.video.reader import Video, open_video

_UNDECODABLE_SECONDS = 20.0  # longer than any usual gap between keyframes
_MOST_BEHIND = 0.5
_JUMP_SECONDS = 10.0


class Captured(NamedTuple):
    frame: Frame | Cause
    """The frame, or the cause for which it was dropped."""
    at: float
    """In seconds of the system's clock."""
    position: float | None = None
    """In seconds from a recording's start. None for a live source."""


def capture(source: Source, tls: Tls, stopping: threading.Event) -> Iterator[Captured]:
    """Ends with a recording, or when told to. Any other end is a `VideoError`."""
    with (
        tls.ffmpeg_options(source) as options,
        open_video(source.location, source.kind, options) as video,
    ):
        downloaded = source.location.startswith("http") and video.container.duration
        frames = _recorded(video) if source.kind == "file" or downloaded else _live(video, stopping)
        for captured in frames:
            if stopping.is_set():
                return
            yield captured


def _recorded(video: Video) -> Iterator[Captured]:
    for recorded in video.recorded_frames():
        yield Captured(recorded.frame or "damaged", time.time(), recorded.time)


def _live(video: Video, stopping: threading.Event) -> Iterator[Captured]:
    clock = CaptureClock()
    video.stream.codec_context.thread_type = "SLICE"  # a thread a frame would hold frames back
    skipping = False
    asked = last_picture = time.monotonic()
    for packet in video.container.demux(video.stream):
        if stopping.is_set():
            return
        now = time.monotonic()
        if not packet.size:
            continue
        stamp = packet.dts if packet.dts is not None else packet.pts
        seconds = None if stamp is None else float(stamp * packet.time_base)
        behind = clock.behind(seconds, asked, now)
        # Once a frame is skipped, those that build on it cannot be decoded either.
        skipping = behind > _MOST_BEHIND or (skipping and not packet.is_keyframe)
        captured_at = time.time() - behind
        if skipping:
            yield Captured("busy", captured_at)
        elif (frames := video.decode(packet)) is None:
            yield Captured("damaged", captured_at)
        else:
            for frame in frames:
                last_picture = now
                yield Captured(frame, captured_at)
        if now - last_picture > _UNDECODABLE_SECONDS:
            raise VideoError("it sends nothing that can be decoded")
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

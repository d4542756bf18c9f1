"""One connection to a source, decoded with PyAV. Everything here blocks, so it gets a thread."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import av

from boxcar.apps.streams.source import Source
from boxcar.apps.streams.tally import Cause

OPEN_SECONDS, STALL_SECONDS = 10.0, 5.0
_UNDECODABLE_SECONDS = 20.0  # longer than any usual gap between keyframes
_MOST_BEHIND = 0.5
_JUMP_SECONDS = 10.0
# Without `file`, so that a playlist cannot name one of this machine's.
_NETWORK = "tcp,udp,rtp,srtp,tls,crypto,http,https,httpproxy,rtmp,rtmps"
_OPTIONS = {
    "network": {"protocol_whitelist": _NETWORK, "rtsp_transport": "tcp", "fpsprobesize": "0"},
    "file": {"protocol_whitelist": "file"},
    "device": {},
}


class SourceError(Exception):
    """Its message never holds the URL."""


class Captured(NamedTuple):
    frame: av.VideoFrame | Cause
    """Or why there is none."""
    at: float
    """In seconds of the system's clock."""
    position: float | None = None
    """In seconds from a recording's start. None for a live source."""


def capture(source: Source, stopping: threading.Event) -> Iterator[Captured]:
    """Ends with a recording, or when told to. Any other end is a `SourceError`."""
    try:
        with av.open(
            source.location,
            format="v4l2" if source.kind == "device" else None,
            options=_OPTIONS[source.kind],
            timeout=None if source.kind == "file" else (OPEN_SECONDS, STALL_SECONDS),
            metadata_errors="replace",
        ) as container:
            if not container.streams.video:
                raise SourceError("it has no video")
            downloaded = source.location.startswith("http") and container.duration
            if source.kind == "file" or downloaded:
                yield from _recorded(container, stopping)
            else:
                yield from _live(container, stopping)
    except av.error.ExitError:
        raise SourceError("it does not answer") from None
    except (av.FFmpegError, OSError) as error:
        raise SourceError(str(error.strerror or type(error).__name__)) from None


def _recorded(
    container: av.container.InputContainer, stopping: threading.Event
) -> Iterator[Captured]:
    stream = container.streams.video[0]
    start, position = None, 0.0
    for packet in container.demux(stream):
        for frame in _decoded(packet):
            if stopping.is_set():
                return
            if not isinstance(frame, str) and frame.time is not None:
                start = frame.time if start is None else start
                position = round(frame.time - start, 6)
            yield Captured(frame, time.time(), position)


def _live(container: av.container.InputContainer, stopping: threading.Event) -> Iterator[Captured]:
    stream, clock = container.streams.video[0], CaptureClock()
    stream.codec_context.thread_type = "SLICE"  # a thread a frame would hold frames back
    skipping = False
    asked = last_picture = time.monotonic()
    for packet in container.demux(stream):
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
        frames: list[av.VideoFrame | Cause] = ["busy"] if skipping else _decoded(packet)
        for frame in frames:
            last_picture = last_picture if isinstance(frame, str) else now
            yield Captured(frame, captured_at)
        if now - last_picture > _UNDECODABLE_SECONDS:
            raise SourceError("it sends nothing that can be decoded")
        asked = time.monotonic()
    raise SourceError("it ended")


def _decoded(packet: av.Packet[av.VideoStream]) -> list[av.VideoFrame | Cause]:
    try:
        return list(packet.decode())
    except av.InvalidDataError:
        return ["damaged"]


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

"""A live source's frames that are not decoded yet, and which of them to decode.

Nothing is decoded until the detector can take a frame. What lies before the newest keyframe is then
not needed at all.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from boxcar.streams.sources.capture import Connection, Live
from boxcar.streams.tally import Cause
from boxcar.vision.video.frame import Frame

_MAX_FRAMES, _MAX_BYTES = 1000, 16 * 2**20
_MAX_BEHIND_SECONDS = 1.0


class Waiting(NamedTuple):
    live: Live
    number: int
    cause: Cause
    """The cause that it is counted under if it is dropped."""


class Decoded(NamedTuple):
    frame: Frame | None
    source: Waiting | None
    """The packet that completed the frame."""
    dropped: list[Cause]
    passing_seconds: float
    """CPU time spent on the frames before it."""


class Backlog:
    def __init__(self, connection: Connection, drop: Callable[[Cause], None]) -> None:
        self.connection = connection
        self.keyframe_gap = 0.0
        """The seconds between keyframes, or since the last one where that is longer."""
        self._drop = drop
        self._waiting: deque[Waiting] = deque()
        self._bytes = 0
        self._keyframe_at, self._last_gap = time.time(), 0.0
        self._needs_keyframe = self._jumped = False

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def has_picture(self) -> bool:
        return len(self._waiting) > (self._reordered if self._jumped else 0)

    def add(self, waiting: Waiting) -> None:
        packet, at = waiting.live.packet, waiting.live.at
        self.keyframe_gap = max(self._last_gap, at - self._keyframe_at)
        if packet.is_keyframe:
            self._last_gap, self._keyframe_at = at - self._keyframe_at, at
            if self._needs_keyframe:
                self._needs_keyframe, self.connection.blind_since = False, math.inf
        elif len(self._waiting) >= _MAX_FRAMES or self._bytes > _MAX_BYTES:
            self.give_up()
        if self._needs_keyframe:
            self._drop(waiting.cause)
            return
        self._waiting.append(waiting)
        self._bytes += packet.size
        # A keyframe comes out of the decoder only once the frames that it is held for have gone in.
        start = len(self._waiting) - 1 - self._reordered
        if start > 0 and self._waiting[start].live.packet.is_keyframe:
            self._skip(start)

    def give_up(self) -> None:
        """Drops every frame until the next keyframe, because each depends on those before it."""
        self._skip(len(self._waiting))
        self._needs_keyframe = True
        self.connection.blind_since = min(self.connection.blind_since, time.monotonic())

    def newest(self) -> Callable[[], Decoded]:
        """Returns the job that decodes the newest frame."""
        return self._job(len(self._waiting))

    def cheapest(self, asked_at: float) -> Callable[[], Decoded]:
        """Returns the job that decodes the next frame, or that gives none if it is too old.

        A keyframe's age is taken at `asked_at`, so that a long wait for a turn does not count
        against it.
        """
        if self._waiting:
            first = self._waiting[0].live
            now = asked_at if first.packet.is_keyframe else time.time()
            if now - first.at > _MAX_BEHIND_SECONDS and not self._is_about_to_jump:
                self.give_up()
        return self._job(1 + (self._reordered if self._jumped else 0))

    @property
    def _is_about_to_jump(self) -> bool:
        return any(each.live.packet.is_keyframe for each in islice(self._waiting, 1, None))

    @property
    def _reordered(self) -> int:
        return int(self.connection.video.codec.reorder_depth)

    def _popped(self, count: int) -> list[Waiting]:
        popped = [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]
        self._bytes -= sum(each.live.packet.size for each in popped)
        return popped

    def _skip(self, count: int) -> None:
        for waiting in self._popped(count):
            self._drop(waiting.cause)
        self._jumped = True

    def _job(self, count: int) -> Callable[[], Decoded]:
        packets, jumped = self._popped(count), self._jumped
        self._jumped = jumped and not packets
        return lambda: _decode(self.connection, packets, jumped, self._reordered)


def _decode(connection: Connection, packets: list[Waiting], jumped: bool, held: int) -> Decoded:
    """Decodes packets, and returns the last frame.

    The decoder holds `held` back to reorder them.
    """
    video, dropped = connection.video, list[Cause]()
    frame = source = None
    if jumped and packets:
        video.codec.flush_buffers()  # or it would give out frames from before the jump
    started = passed = time.thread_time()
    for left, waiting in zip(range(len(packets), 0, -1), packets, strict=True):
        passed = time.thread_time()
        video.codec.skip_frame = "NONREF" if left > 1 + held else "DEFAULT"
        frames = video.decode(waiting.live.packet)
        if frames:
            dropped += [source.cause] if source else []
            frame, source = frames[-1], waiting
        else:
            dropped.append("damaged" if frames is None else waiting.cause)
    connection.blind_since = math.inf if frame else min(connection.blind_since, time.monotonic())
    return Decoded(frame, source, dropped, passed - started)

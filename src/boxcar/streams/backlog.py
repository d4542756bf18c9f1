"""A live source's packets that are not decoded yet, and the choice of which to decode."""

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
    """A packet in the backlog."""

    live: Live
    number: int
    cause: Cause
    """The cause that it is counted under if it is dropped."""


class Decoded(NamedTuple):
    """The result of one decoding job."""

    frame: Frame | None
    source: Waiting | None
    """The packet that completed the frame."""
    dropped: list[Cause]
    catch_up_seconds: float
    """CPU time spent on earlier frames, only to reach this one."""


class Backlog:
    """The packets of one connection to a camera, from its newest keyframe on.

    Nothing is decoded until the detector can take a frame, and the packets before a keyframe are
    dropped without being decoded. `Intake` then asks for one of two jobs, which it runs in a
    thread. `newest` decodes the whole backlog to reach the latest frame. `cheapest` decodes only
    the next frame, for when the cores are busy.

    It holds at most 1,000 packets or 16 MiB. Past that, it waits for the next keyframe.
    """

    def __init__(self, connection: Connection, drop: Callable[[Cause], None]) -> None:
        self.connection = connection
        self.keyframe_gap = 0.0
        """The seconds between keyframes, or since the last one where that is longer."""
        self._drop = drop
        self._waiting: deque[Waiting] = deque()
        self._bytes = 0
        self._keyframe_at, self._last_gap = time.time(), 0.0
        self._needs_keyframe = self._has_skipped = False

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def has_picture(self) -> bool:
        """Whether enough packets wait for the decoder to give a frame."""
        return len(self._waiting) > (self._reorder_depth if self._has_skipped else 0)

    def add(self, waiting: Waiting) -> None:
        packet, at = waiting.live.packet, waiting.live.at
        self.keyframe_gap = max(self._last_gap, at - self._keyframe_at)
        if packet.is_keyframe:
            self._last_gap, self._keyframe_at = at - self._keyframe_at, at
            if self._needs_keyframe:
                self._needs_keyframe, self.connection.undecodable_since = False, math.inf
        elif len(self._waiting) >= _MAX_FRAMES or self._bytes > _MAX_BYTES:
            self.drop_until_keyframe()
        if self._needs_keyframe:
            self._drop(waiting.cause)
            return
        self._waiting.append(waiting)
        self._bytes += packet.size
        # Skip to a keyframe only once enough packets follow it to push it out of the decoder.
        start = len(self._waiting) - 1 - self._reorder_depth
        if start > 0 and self._waiting[start].live.packet.is_keyframe:
            self._skip(start)

    def drop_until_keyframe(self) -> None:
        """Drops every frame until the next keyframe, because each depends on those before it."""
        self._skip(len(self._waiting))
        self._needs_keyframe = True
        self.connection.undecodable_since = min(self.connection.undecodable_since, time.monotonic())

    def newest(self) -> Callable[[], Decoded]:
        """Returns the job that decodes the newest frame."""
        return self._job(len(self._waiting))

    def cheapest(self, waiting_since: float) -> Callable[[], Decoded]:
        """Returns the job that decodes the next frame. The job gives none if that frame is too old.

        A keyframe's age is measured at `waiting_since`, when the stream began to wait for the
        detector, so that a long wait does not make every keyframe too old.
        """
        if self._waiting:
            first = self._waiting[0].live
            now = waiting_since if first.packet.is_keyframe else time.time()
            if now - first.at > _MAX_BEHIND_SECONDS and not self._has_later_keyframe:
                self.drop_until_keyframe()
        return self._job(1 + (self._reorder_depth if self._has_skipped else 0))

    @property
    def _has_later_keyframe(self) -> bool:
        return any(each.live.packet.is_keyframe for each in islice(self._waiting, 1, None))

    @property
    def _reorder_depth(self) -> int:
        return int(self.connection.video.codec.reorder_depth)

    def _pop(self, count: int) -> list[Waiting]:
        popped = [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]
        self._bytes -= sum(each.live.packet.size for each in popped)
        return popped

    def _skip(self, count: int) -> None:
        for waiting in self._pop(count):
            self._drop(waiting.cause)
        self._has_skipped = True

    def _job(self, count: int) -> Callable[[], Decoded]:
        packets, has_skipped = self._pop(count), self._has_skipped
        self._has_skipped = has_skipped and not packets
        return lambda: _decode(self.connection, packets, has_skipped, self._reorder_depth)


def _decode(
    connection: Connection, packets: list[Waiting], has_skipped: bool, held: int
) -> Decoded:
    """Decodes packets, and returns the last frame that they give.

    `held` is the number of frames that the decoder holds back to reorder them.
    """
    video, dropped = connection.video, list[Cause]()
    frame = source = None
    if has_skipped and packets:
        video.codec.flush_buffers()  # or it would give out frames from before the skip
    started = last_started = time.thread_time()
    for left, waiting in zip(range(len(packets), 0, -1), packets, strict=True):
        last_started = time.thread_time()
        video.codec.skip_frame = "NONREF" if left > 1 + held else "DEFAULT"
        frames = video.decode(waiting.live.packet)
        if frames:
            if source:
                dropped.append(source.cause)
            frame, source = frames[-1], waiting
        else:
            dropped.append("damaged" if frames is None else waiting.cause)
    if frame:
        connection.undecodable_since = math.inf
    else:
        connection.undecodable_since = min(connection.undecodable_since, time.monotonic())
    return Decoded(frame, source, dropped, last_started - started)

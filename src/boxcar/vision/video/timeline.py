"""From the timestamps that a video carries to the times at which a player shows its frames."""

from __future__ import annotations

import heapq
import math
from collections import deque
from statistics import median
from typing import Any

import av
from av.video.frame import PictureType

# As FFmpeg has them: a longer step is a new clock, and not a pause. The first is for formats
# such as MPEG-TS, whose clock may restart.
MAX_STEP_OF_BROADCASTS, MAX_STEP = 10.0, 30 * 3600.0
_MAX_REORDERED = 32  # frames that a decoder holds back; H.264 and HEVC allow 16
_STEPS_REMEMBERED = 5


class Timeline:
    """Gives frames times that always rise, and follow their stamps wherever those make sense."""

    def __init__(self, period: float, max_step: float, start: float | None = None) -> None:
        """`start` is the stamp of time 0, if the container states one."""
        self._steps = deque([period], _STEPS_REMEMBERED)
        self._max_step = max(max_step, 3 * period)
        self._start, self._offset = start, 0.0
        self._time: float | None = None
        self._stamp: float | None = None

    def time_of(self, stamp: float | None, following: float | None = None) -> float:
        """The next frame's time. The `following` frame's stamp shows if this one's is wrong."""
        if self._time is None:
            self._time = self._first(stamp)
        else:
            self._time = self._after(self._time, stamp, following)
        self._stamp = stamp
        return self._time

    def _first(self, stamp: float | None) -> float:
        if stamp is None:
            return 0.0
        delay = 0.0 if self._start is None else stamp - self._start  # sound may begin first
        time = delay if 0 < delay <= self._max_step else 0.0
        self._offset = time - stamp
        return time

    def _after(self, last: float, stamp: float | None, following: float | None) -> float:
        step, next_step = self._step_to(stamp, last), self._step_to(following, last)
        if step and not (next_step and next_step < step):
            self._steps.append(step)
            return last + step
        period = median(self._steps)
        if next_step:  # only this frame's stamp is wrong or missing
            return last + min(period, next_step / 2)
        if stamp is not None and stamp != self._stamp:  # the clock has restarted or jumped
            self._offset = last + period - stamp
        return last + period

    def _step_to(self, stamp: float | None, last: float) -> float | None:
        """The seconds from the last stamp to this one. None if it cannot be a later frame's."""
        step = math.nan if stamp is None else stamp + self._offset - last
        return step if 1e-5 < step <= self._max_step else None


class DisplayStamps:
    """Each decoded frame's stamp.

    AVI, and any file that was wrapped around a raw stream, stamp frames in the order in which
    they are decoded. The frames come out in another order, and must then take the stamps in turn.
    """

    def __init__(self) -> None:
        self._waiting: list[float] = []
        self._latest = -math.inf
        self._knows_display_order = self._in_decoding_order = False

    def sent(self, packet: av.Packet[Any]) -> None:
        if packet.pts is None or self._knows_display_order:
            return
        stamp = float(packet.pts * packet.time_base)
        if stamp < self._latest and not self._in_decoding_order:
            self._knows_display_order = True
        elif stamp < self._latest:  # the clock has restarted
            self._waiting.clear()
        self._latest = stamp
        heapq.heappush(self._waiting, stamp)
        if len(self._waiting) > _MAX_REORDERED:
            heapq.heappop(self._waiting)

    def of(self, frame: av.VideoFrame) -> float | None:
        if self._knows_display_order:
            return frame.time
        self._in_decoding_order |= frame.pict_type == PictureType.B
        if self._in_decoding_order:
            return heapq.heappop(self._waiting) if self._waiting else None
        while self._waiting and frame.time is not None and self._waiting[0] <= frame.time + 1e-9:
            heapq.heappop(self._waiting)
        return frame.time

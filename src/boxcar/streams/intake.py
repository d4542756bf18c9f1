"""Holds a stream's frames from their arrival until each is sent to the detector, or dropped."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from boxcar.streams.backlog import Backlog, Waiting
from boxcar.streams.decoding import Decoding
from boxcar.streams.sources.capture import Live, Recorded
from boxcar.streams.sources.reader import Reader
from boxcar.streams.stream import Stream
from boxcar.streams.tally import Cause, Tally
from boxcar.vision.video.frame import Frame


class Taken(NamedTuple):
    """A decoded frame that is on its way to the detector."""

    frame: Frame
    number: int
    at: float
    """When it was captured, in seconds of the system's clock."""
    seconds: float
    """Its time for tracking: its position in a recording, or else the monotonic clock."""
    position: float | None = None
    """Its seconds from a recording's start. None for a live source."""

    @property
    def is_recorded(self) -> bool:
        return self.position is not None


class Intake:
    """The buffer between a stream's `Reader` thread and its `Runner`.

    A recording's frames arrive decoded, and are all passed on in order. A camera's arrive as
    packets and wait in a `Backlog`, so that only a frame which will be detected is decoded.

    The runner calls `wait`, then `take`, and at last `settle` for the frame that it took. The
    intake applies `max_fps` to cameras, and counts each dropped frame in the tally, by its cause.
    """

    def __init__(
        self,
        stream: Stream,
        tally: Tally,
        decoding: Decoding,
        on_lost: Callable[[], None],
        skip: int,
    ) -> None:
        """`on_lost` is called each time that a camera is lost or cannot be reached.

        A recording's first `skip` frames are skipped, as an earlier run has played them.
        """
        self._on_lost = on_lost
        self._period, self._tally, self._decoding = stream.period, tally, decoding
        self._recorded: deque[Taken] = deque()
        self._backlog: Backlog | None = None
        self._arrival = asyncio.Event()
        self._unsettled = 0
        self._next_due_at = self._waiting_since = 0.0
        self._due_frames = 0
        """How many of a camera's waiting frames `max_fps` allows to be detected."""
        self._reader = Reader(stream, tally, self._add, self._state_changed, skip)

    async def wait(self) -> bool:
        """Waits until there is a frame to take. Returns False once a recording has no more."""
        self._reader.is_awaited = True
        self._reader.drain()
        while not self._has_frame:
            if self._tally.state in ("finished", "failed"):
                return False
            self._arrival.clear()
            await self._arrival.wait()
        self._reader.is_awaited = False
        self._waiting_since = time.time()
        return True

    async def take(self) -> Taken | None:
        """Returns the next frame, or None if decoding gave none. The caller must `settle` it."""
        self._reader.drain()
        if self._recorded:
            return self._recorded.popleft()
        backlog, decoding = self._backlog, self._decoding
        assert backlog is not None
        # A camera that keeps up always gives its newest frame. For others, it depends on the load.
        on_time = self._due_frames == 1 and (self._period or len(backlog) == 1)
        catches_up = on_time or decoding.may_catch_up(backlog.keyframe_gap)
        job = backlog.newest() if catches_up else backlog.cheapest(self._waiting_since)
        self._due_frames = 0 if self._period else len(backlog)
        # Keep to the schedule of `max_fps`, but send no burst after a delay.
        was_due_at = self._next_due_at
        self._next_due_at = max(was_due_at + self._period, time.monotonic() + self._period / 2)
        frame, source, dropped, catch_up_seconds = await decoding.run(job)
        decoding.charge(catch_up_seconds)
        for cause in dropped:
            self._settle_one(cause)
        if frame is None or source is None:
            self._next_due_at = was_due_at
            return None
        return Taken(frame, source.number, source.live.at, source.live.seconds)

    def settle(self, taken: Taken, dropped: Cause | None = None) -> None:
        """Records that a frame has been reported, or why it was dropped."""
        self._settle_one(dropped)
        if taken.is_recorded:
            self._reader.allow_one_more()

    def stop(self) -> None:
        self._reader.stop()
        self._tally.dropped["busy"] += self._unsettled
        self._unsettled = 0

    @property
    def _has_frame(self) -> bool:
        if self._recorded:
            return True
        return self._due_frames > 0 and self._backlog is not None and self._backlog.has_picture

    def _state_changed(self) -> None:
        self._arrival.set()
        if self._tally.state == "reconnecting":
            self._on_lost()

    def _add(self, captured: Recorded | Live) -> None:
        number = self._tally.read
        self._tally.read += 1
        self._unsettled += 1
        if isinstance(captured, Live):
            self._add_live(captured, number)
        elif captured.frame is None:
            self._settle_one("damaged")
            self._reader.allow_one_more()
        else:
            at, position = captured.at, captured.position
            self._recorded.append(Taken(captured.frame, captured.number, at, position, position))
        self._arrival.set()

    def _add_live(self, live: Live, number: int) -> None:
        if self._backlog is None or self._backlog.connection is not live.connection:
            if self._backlog is not None:
                self._backlog.drop_until_keyframe()
            self._backlog = Backlog(live.connection, self._settle_one)
        is_due = time.monotonic() >= self._next_due_at
        if is_due:
            self._due_frames += 1
        self._backlog.add(Waiting(live, number, "busy" if is_due else "rate_cap"))

    def _settle_one(self, dropped: Cause | None) -> None:
        self._unsettled -= 1
        if dropped:
            self._tally.dropped[dropped] += 1

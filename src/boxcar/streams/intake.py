"""A stream's frames, from their arrival until each is taken to be detected, or dropped."""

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
    frame: Frame
    number: int
    at: float
    """When it was captured, in seconds of the system's clock."""
    seconds: float
    """Its time for tracking: its position in a recording, or else the monotonic clock."""
    position: float | None = None
    """Its seconds from a recording's start. None for a live source."""


class Intake:
    def __init__(
        self, stream: Stream, tally: Tally, decoding: Decoding, lost: Callable[[], None], skip: int
    ) -> None:
        """`lost` is called each time that a camera fails to give frames.

        A recording's first `skip` frames are passed over.
        """
        self._lost = lost
        self._period, self._tally, self._decoding = stream.period, tally, decoding
        self._recorded: deque[Taken] = deque()
        self._backlog: Backlog | None = None
        self._arrival = asyncio.Event()
        self._unsettled = 0
        self._due = self._asked_at = 0.0
        self._wanted = 0  # how many live frames within `max_fps` have come since the last was taken
        self._reader = Reader(stream, tally, self._add, self._state_changed, skip)

    async def wait(self) -> bool:
        """Waits until there is a frame to take. Returns False once a recording has no more."""
        self._reader.awaited = True
        self._reader.collect()
        while not self._has_frame:
            if self._tally.state in ("finished", "failed"):
                return False
            self._arrival.clear()
            await self._arrival.wait()
        self._reader.awaited = False
        self._asked_at = time.time()
        return True

    async def take(self) -> Taken | None:
        """Takes and decodes the next frame, or returns None.

        The caller must `settle` each frame.
        """
        self._reader.collect()
        if self._recorded:
            return self._recorded.popleft()
        backlog, decoding = self._backlog, self._decoding
        assert backlog is not None
        on_time = self._wanted == 1 and (self._period or len(backlog) == 1)
        catches_up = on_time or decoding.may_catch_up(backlog.keyframe_gap)
        job = backlog.newest() if catches_up else backlog.cheapest(self._asked_at)
        self._wanted = 0 if self._period else len(backlog)
        due = self._due
        self._due = max(due + self._period, time.monotonic() + self._period / 2)
        frame, source, dropped, passing_seconds = await decoding.run(job)
        decoding.charge(passing_seconds)
        for cause in dropped:
            self._count(cause)
        if frame is None or source is None:
            self._due = due
            return None
        return Taken(frame, source.number, source.live.at, source.live.seconds)

    def settle(self, taken: Taken, dropped: Cause | None = None) -> None:
        self._count(dropped)
        if taken.position is not None:
            self._reader.make_room()

    def stop(self) -> None:
        self._reader.stop()
        self._tally.dropped["busy"] += self._unsettled
        self._unsettled = 0

    @property
    def _has_frame(self) -> bool:
        return bool(
            self._recorded or (self._wanted and self._backlog and self._backlog.has_picture)
        )

    def _state_changed(self) -> None:
        self._arrival.set()
        if self._tally.state == "reconnecting":
            self._lost()

    def _add(self, captured: Recorded | Live) -> None:
        number = self._tally.read
        self._tally.read += 1
        self._unsettled += 1
        if isinstance(captured, Live):
            self._add_live(captured, number)
        elif captured.frame is None:
            self._count("damaged")
            self._reader.make_room()
        else:
            at, position = captured.at, captured.position
            self._recorded.append(Taken(captured.frame, captured.number, at, position, position))
        self._arrival.set()

    def _add_live(self, live: Live, number: int) -> None:
        if self._backlog is None or self._backlog.connection is not live.connection:
            if self._backlog is not None:
                self._backlog.give_up()
            self._backlog = Backlog(live.connection, self._count)
        is_due = time.monotonic() >= self._due
        self._wanted += is_due
        self._backlog.add(Waiting(live, number, "busy" if is_due else "rate_cap"))

    def _count(self, dropped: Cause | None) -> None:
        self._unsettled -= 1
        if dropped:
            self._tally.dropped[dropped] += 1

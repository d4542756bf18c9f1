"""The thread that reads a stream's source, and connects again when a live one is lost."""

from __future__ import annotations

import asyncio
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from boxcar.core.errors import VideoError
from boxcar.streams.sources.capture import Live, Recorded, capture
from boxcar.streams.stream import Stream
from boxcar.streams.tally import State, Tally

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.5, 10.0, 10.0
_RECORDED_AHEAD = 4
_MOST_UNANNOUNCED = 16


class _Change(NamedTuple):
    state: State
    reason: str | None


class Reader:
    def __init__(
        self,
        stream: Stream,
        tally: Tally,
        take: Callable[[Recorded | Live], None],
        changed: Callable[[], None],
    ) -> None:
        """`take` gets each frame, and `changed` follows a new state. Both run in the event loop."""
        self.awaited = True
        """While it is not, frames gather until `collect`, as waking the loop is costly."""
        self._gathered: deque[Recorded | Live | _Change] = deque()
        self._stream, self._tally, self._take = stream, tally, take
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._room = threading.Semaphore(_RECORDED_AHEAD)
        self._stopping = threading.Event()
        tally.state, tally.source_error = "connecting", None
        threading.Thread(target=self._read, name=f"stream {stream.id}", daemon=True).start()

    def collect(self) -> None:
        while self._gathered and not self._stopping.is_set():
            item = self._gathered.popleft()
            if isinstance(item, _Change):
                self._enter(*item)
                continue
            if self._tally.state != "running":
                self._enter("running", None)
            self._take(item)

    def make_room(self) -> None:
        """For one more of a recording's frames."""
        self._room.release()

    def stop(self) -> None:
        """At once. The thread ends by itself, when its source next answers or times out."""
        self._stopping.set()
        self._room.release()

    def _read(self) -> None:
        stream, pause = self._stream, _FIRST_PAUSE
        while not self._stopping.is_set():
            started, recorded = time.monotonic(), stream.source.kind == "file"
            try:
                for captured in capture(stream.source, stream.tls, self._stopping):
                    recorded = isinstance(captured, Recorded)
                    if recorded:
                        self._room.acquire()
                        self._stopping.wait(stream.period - (time.monotonic() - started))
                        started = time.monotonic()
                    self._tell(captured)
            except Exception as error:  # noqa: BLE001  # another kind's message could hold the URL
                reason = str(error) if isinstance(error, VideoError) else type(error).__name__
            else:
                return self._tell(_Change("finished", None))
            if recorded:  # starting again would repeat its events
                return self._tell(_Change("failed", reason))
            self._tell(_Change("reconnecting", reason))
            pause = _FIRST_PAUSE if time.monotonic() - started > _STEADY_SECONDS else pause
            self._stopping.wait(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def _tell(self, item: Recorded | Live | _Change) -> None:
        self._gathered.append(item)
        if self.awaited or isinstance(item, _Change) or len(self._gathered) >= _MOST_UNANNOUNCED:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.collect)

    def _enter(self, state: State, reason: str | None) -> None:
        tally, stream = self._tally, self._stream
        error = reason and f"Cannot read {stream.source.shown}: {reason.rstrip('.')}."
        tally.reconnects += state == "reconnecting"
        if (state, error) != (tally.state, tally.source_error):
            level = logging.WARNING if error else logging.INFO
            log.log(level, "Stream %s: %s.%s", stream.id, state, f" {error}" if error else "")
        tally.state, tally.source_error = state, error
        self._changed()

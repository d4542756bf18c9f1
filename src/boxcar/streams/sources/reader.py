"""The thread that reads a stream's source, and connects again when a live one is lost."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tenacity import Retrying, retry_if_result, wait_random_exponential
from tenacity.wait import wait_base

from boxcar.core.errors import VideoError
from boxcar.streams.sources.capture import Live, Recorded, capture
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import Stream
from boxcar.streams.tally import State, Tally

log = logging.getLogger(__name__)

_PAUSES = wait_random_exponential(multiplier=0.5, min=0.25, max=10)
_STEADY_SECONDS = 10
_RECORDED_AHEAD = 4
_MAX_UNANNOUNCED = 16


def keep_restarting(run: Callable[[], bool], stopping: threading.Event, pauses: wait_base) -> None:
    """Calls `run` until it returns True or `stopping` is set.

    The pauses between the calls grow, and start over after a call that lasted a while.
    """

    def attempt() -> str:
        started = time.monotonic()
        if stopping.is_set() or run():
            return "done"
        return "steady" if time.monotonic() - started > _STEADY_SECONDS else "brief"

    def sleep(seconds: float) -> None:
        stopping.wait(seconds)

    retrying = Retrying(sleep, wait=pauses, retry=retry_if_result(lambda ran: ran == "brief"))
    while retrying(attempt) != "done":
        pass


def why_unreadable(source: Source, error: Exception) -> str:
    # Another kind's message could hold the URL.
    reason = str(error) if isinstance(error, VideoError) else type(error).__name__
    return f"Cannot read {source.shown}: {reason.rstrip('.')}."


class _Change(NamedTuple):
    state: State
    error: str | None


class Reader:
    def __init__(
        self,
        stream: Stream,
        tally: Tally,
        take: Callable[[Recorded | Live], None],
        changed: Callable[[], None],
        skip: int,
    ) -> None:
        """`take` gets each frame, and `changed` follows a new state. Both run in the event loop.

        A recording's first `skip` frames are passed over.
        """
        self.awaited = True
        """Whether the loop waits for a frame.

        If not, frames gather until `collect`, which saves waking it.
        """
        self._gathered: deque[Recorded | Live | _Change] = deque()
        self._stream, self._tally, self._take = stream, tally, take
        self._changed, self._skip = changed, skip
        self._loop = asyncio.get_running_loop()
        self._room = threading.Semaphore(_RECORDED_AHEAD)
        self._stopping = threading.Event()
        tally.state, tally.source_error = "connecting", None
        threading.Thread(
            target=keep_restarting,
            args=(self._read, self._stopping, _PAUSES),
            name=f"stream {stream.id}",
            daemon=True,
        ).start()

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
        """Lets the thread read one more of a recording's frames."""
        self._room.release()

    def stop(self) -> None:
        """Returns at once. The thread ends by itself, when its source next answers or times out."""
        self._stopping.set()
        self._room.release()

    def _read(self) -> bool:
        """Reads the source once. Returns False if it is a live one, and was lost."""
        stream, told_at = self._stream, time.monotonic()
        recorded = stream.source.kind == "file"
        try:
            for captured in capture(stream.source, stream.tls, self._stopping):
                recorded = isinstance(captured, Recorded)
                if isinstance(captured, Recorded):
                    if captured.number < self._skip:
                        continue
                    self._room.acquire()
                    self._stopping.wait(stream.period - (time.monotonic() - told_at))
                    told_at = time.monotonic()
                self._tell(captured)
        except Exception as error:  # noqa: BLE001
            message = why_unreadable(stream.source, error)
            # Reading a recording again would repeat its events.
            self._tell(_Change("failed" if recorded else "reconnecting", message))
            return recorded
        self._tell(_Change("finished", None))
        return True

    def _tell(self, item: Recorded | Live | _Change) -> None:
        self._gathered.append(item)
        if self.awaited or isinstance(item, _Change) or len(self._gathered) >= _MAX_UNANNOUNCED:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.collect)

    def _enter(self, state: State, error: str | None) -> None:
        tally, stream = self._tally, self._stream
        tally.reconnects += state == "reconnecting"
        if (state, error) != (tally.state, tally.source_error):
            level = logging.WARNING if error else logging.INFO
            log.log(level, "Stream %s: %s.%s", stream.id, state, f" {error}" if error else "")
        tally.state, tally.source_error = state, error
        self._changed()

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

from boxcar.core.errors import VideoError
from boxcar.streams.sources.capture import Live, Recorded, capture
from boxcar.streams.sources.source import Source
from boxcar.streams.stream import Stream
from boxcar.streams.tally import State, Tally

log = logging.getLogger(__name__)

_PAUSES = wait_random_exponential(multiplier=0.5, min=0.25, max=10)
_STEADY_SECONDS = 10
_MAX_READ_AHEAD = 6
_MAX_IN_INBOX = 16


def _keep_restarting(run: Callable[[], bool], stopping: threading.Event) -> None:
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

    retrying = Retrying(sleep, wait=_PAUSES, retry=retry_if_result(lambda ran: ran == "brief"))
    while retrying(attempt) != "done":
        pass


def why_unreadable(source: Source, error: Exception) -> str:
    # The message of any other kind of error could hold the URL, with its password.
    reason = str(error) if isinstance(error, VideoError) else type(error).__name__
    return f"Cannot read {source.shown}: {reason.rstrip('.')}."


class _StateChange(NamedTuple):
    state: State
    error: str | None


class Reader:
    """Reads one stream's source in a thread, and passes its frames to the event loop.

    A live source that is lost is opened again, with growing pauses. A recording is read once, and
    only a few frames ahead of the detector. The reader sets the tally's `state` and `source_error`.
    `Intake` makes one each time that a stream starts to play.
    """

    def __init__(
        self,
        stream: Stream,
        tally: Tally,
        on_frame: Callable[[Recorded | Live], None],
        on_state: Callable[[], None],
        skip: int,
    ) -> None:
        """Starts the thread. Both callbacks run in the event loop.

        A recording's first `skip` frames are skipped.
        """
        self.is_awaited = True
        """Whether the event loop is waiting for a frame.

        If it is not, frames gather in the inbox until `drain`, which saves waking the loop.
        """
        self._inbox: deque[Recorded | Live | _StateChange] = deque()
        self._stream, self._tally, self._on_frame = stream, tally, on_frame
        self._on_state, self._skip = on_state, skip
        self._loop = asyncio.get_running_loop()
        self._read_ahead = threading.Semaphore(_MAX_READ_AHEAD)
        self._stopping = threading.Event()
        tally.state, tally.source_error = "connecting", None
        threading.Thread(
            target=_keep_restarting,
            args=(self._read, self._stopping),
            name=f"stream {stream.id}",
            daemon=True,
        ).start()

    def drain(self) -> None:
        """Passes the inbox's frames and state changes to the callbacks. Call it in the loop."""
        while self._inbox and not self._stopping.is_set():
            item = self._inbox.popleft()
            if isinstance(item, _StateChange):
                self._set_state(*item)
                continue
            if self._tally.state != "running":
                self._set_state("running", None)
            self._on_frame(item)

    def allow_one_more(self) -> None:
        """Lets the thread read one more of a recording's frames."""
        self._read_ahead.release()

    def stop(self) -> None:
        """Returns at once. The thread ends by itself, when its source next answers or times out."""
        self._stopping.set()
        self._read_ahead.release()

    def _read(self) -> bool:
        """Reads the source once. Returns False if it is a live one, and was lost."""
        stream, posted_at = self._stream, time.monotonic()
        recorded = stream.source.kind == "file"
        try:
            for captured in capture(stream.source, stream.tls, self._stopping):
                recorded = isinstance(captured, Recorded)
                if isinstance(captured, Recorded):
                    if captured.number < self._skip:
                        continue
                    self._read_ahead.acquire()
                    self._stopping.wait(stream.period - (time.monotonic() - posted_at))
                    posted_at = time.monotonic()
                self._post(captured)
        except Exception as error:  # noqa: BLE001
            message = why_unreadable(stream.source, error)
            # Reading a recording again would repeat its events.
            self._post(_StateChange("failed" if recorded else "reconnecting", message))
            return recorded
        self._post(_StateChange("finished", None))
        return True

    def _post(self, item: Recorded | Live | _StateChange) -> None:
        self._inbox.append(item)
        if self.is_awaited or isinstance(item, _StateChange) or len(self._inbox) >= _MAX_IN_INBOX:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.drain)

    def _set_state(self, state: State, error: str | None) -> None:
        tally, stream = self._tally, self._stream
        if state == "reconnecting":
            tally.reconnects += 1
        if (state, error) != (tally.state, tally.source_error):
            level = logging.WARNING if error else logging.INFO
            log.log(level, "Stream %s: %s.%s", stream.id, state, f" {error}" if error else "")
        tally.state, tally.source_error = state, error
        self._on_state()

"""Reading a camera for `boxcar detect`."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from queue import Empty, Queue

from boxcar.core.errors import UsageError, VideoError
from boxcar.streams.sources.capture import Live, Recorded, capture
from boxcar.streams.sources.source import SCHEMES, Source
from boxcar.streams.sources.tls import Tls
from boxcar.vision.video.reader import STALL_SECONDS, RecordedFrame

_POLL_SECONDS = 0.1


class Camera:
    """A camera that a thread reads until `seconds` have passed, or `stopping` is set."""

    def __init__(self, url: str, seconds: float | None) -> None:
        if url.partition("://")[0].lower() not in SCHEMES:
            raise UsageError(
                f"A camera's URL starts with one of {', '.join(SCHEMES)}. Give a file by its path."
            )
        self._source, self._seconds = Source.of_network(url, url), seconds
        self.name = self._source.shown
        """The camera's URL without its secrets."""
        self.stopping = threading.Event()

    def share_before(self, seconds: float) -> float:
        """How much of the run is done after these seconds, from 0 to 1."""
        return seconds / self._seconds if self._seconds else 0

    def frames(self) -> Generator[RecordedFrame, None, None]:
        """Yields the newest frame each time, so a slow detector skips frames and never lags."""
        waiting: Queue[RecordedFrame | VideoError | None] = Queue(1)
        reader = threading.Thread(target=self._read, args=(waiting,), daemon=True)
        reader.start()
        try:
            while not self.stopping.is_set():
                try:
                    frame = waiting.get(timeout=_POLL_SECONDS)
                except Empty:
                    continue
                if isinstance(frame, VideoError):
                    raise frame
                if frame is None or (self._seconds and frame.time >= self._seconds):
                    return
                yield frame
        finally:
            self.stopping.set()
            with suppress(Empty):
                waiting.get_nowait()
            reader.join(STALL_SECONDS)  # FFmpeg crashes if Python exits while it runs

    def _read(self, waiting: Queue[RecordedFrame | VideoError | None]) -> None:
        end = None
        try:
            captured = capture(self._source, Tls(None, True), self.stopping, threads=0)
            for frame, is_live in _decoded(captured):
                if self.stopping.is_set():
                    return
                if is_live:
                    with suppress(Empty):
                        waiting.get_nowait()
                waiting.put(frame)
        except VideoError as error:
            end = error
        if not self.stopping.is_set():
            waiting.put(end)


def _decoded(captured: Iterator[Recorded | Live]) -> Iterator[tuple[RecordedFrame, bool]]:
    """Yields each frame, and whether it is live."""
    number, started = 0, None
    try:
        for each in captured:
            if isinstance(each, Recorded):
                yield RecordedFrame(number, each.position, each.frame), False
                number += 1
                continue
            for frame in (each.connection.video.decode(each.packet) or ())[-1:]:
                started = started or each.seconds
                yield RecordedFrame(number, round(each.seconds - started, 4), frame), True
                number += 1
    except VideoError:
        if number != 1 or started is None:  # a snapshot's URL ends after its one picture
            raise

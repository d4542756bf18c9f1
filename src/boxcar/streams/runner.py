"""One stream at work: a thread reads its frames, and a task has them detected."""

from __future__ import annotations

import asyncio
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from av.video.reformatter import VideoReformatter

from boxcar.core.arrays import Pixels
from boxcar.core.detections import Detections
from boxcar.core.errors import BoxcarError, OverloadedError, RequestError, VideoError
from boxcar.streams.event import Event
from boxcar.streams.publisher import Publisher
from boxcar.streams.sources.capture import Captured, capture
from boxcar.streams.stream import Stream
from boxcar.streams.tally import Cause, State, Tally
from boxcar.vision.images import as_payload

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.5, 10.0, 10.0
_DETECTOR_PAUSE = 0.25
_RECORDED_AHEAD = 4  # a live source has one frame at the detector, which is what keeps it fair


class Answer(NamedTuple):
    found: Detections
    model: str
    version: int


Detect = Callable[[str | None, bytes, Mapping[str, str]], Awaitable[Answer]]


class Runner:
    def __init__(self, stream: Stream, tally: Tally, detect: Detect, publisher: Publisher) -> None:
        self.stream, self.tally = stream, tally
        self._detect, self._publisher = detect, publisher
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[int, Captured]] = deque()
        self._arrival = asyncio.Event()
        self._sent: deque[asyncio.Task[None]] = deque()
        self._unsettled = 0
        self._room = threading.Semaphore(_RECORDED_AHEAD)
        self._stopping = threading.Event()
        self._reformatter = VideoReformatter()
        self._period = 1 / stream.max_fps if stream.max_fps else 0
        self._due = 0.0
        tally.state, tally.source_error, tally.detector_error = "connecting", None, None
        tally.failing = False
        self._worker = self._loop.create_task(self._work())
        threading.Thread(target=self._read, name=f"stream {stream.id}", daemon=True).start()

    def stop(self) -> None:
        """At once. The thread ends by itself, when its source next answers or times out."""
        self._stopping.set()
        self._room.release()
        for task in (self._worker, *self._sent):
            task.cancel()
        self.tally.dropped["busy"] += self._unsettled
        self._unsettled = 0

    def _read(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            started, recorded = time.monotonic(), self.stream.source.kind == "file"
            try:
                for captured in capture(self.stream.source, self.stream.tls, self._stopping):
                    recorded = captured.position is not None
                    if recorded:
                        self._room.acquire()
                        self._stopping.wait(self._period - (time.monotonic() - started))
                        started = time.monotonic()
                    self._tell(self._take, captured)
            except Exception as error:  # noqa: BLE001  # another kind's message could hold the URL
                reason = str(error) if isinstance(error, VideoError) else type(error).__name__
            else:
                return self._tell(self._enter, "finished", None)
            if recorded:  # starting again would repeat its events
                return self._tell(self._enter, "failed", reason)
            self._tell(self._enter, "reconnecting", reason)
            pause = _FIRST_PAUSE if time.monotonic() - started > _STEADY_SECONDS else pause
            self._stopping.wait(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        def unless_stopped() -> None:
            if not self._stopping.is_set():
                method(*arguments)

        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(unless_stopped)

    def _enter(self, state: State, reason: str | None) -> None:
        tally, stream = self.tally, self.stream
        error = reason and f"Cannot read {stream.source.shown}: {reason.rstrip('.')}."
        tally.reconnects += state == "reconnecting"
        if (state, error) != (tally.state, tally.source_error):
            level = logging.WARNING if error else logging.INFO
            log.log(level, "Stream %s: %s.%s", stream.id, state, f" {error}" if error else "")
        tally.state, tally.source_error = state, error

    def _take(self, captured: Captured) -> None:
        tally, live = self.tally, captured.position is None
        if tally.state != "running":
            self._enter("running", None)
        tally.read += 1
        self._unsettled += 1
        if isinstance(captured.frame, str):
            return self._settle(captured, captured.frame)
        if live and self._period:
            now = time.monotonic()
            if now < self._due:
                return self._settle(captured, "rate_cap")
            self._due = max(self._due + self._period, now + self._period / 2)
        if live and self._waiting:
            self._settle(self._waiting.pop()[1], "busy")
        self._waiting.append((tally.read - 1, captured))
        self._arrival.set()
        return None

    def _settle(self, captured: Captured, dropped: Cause | None = None) -> None:
        self._unsettled -= 1
        if dropped:
            self.tally.dropped[dropped] += 1
        if captured.position is not None:
            self._room.release()

    async def _work(self) -> None:
        while True:
            while not self._waiting:
                self._arrival.clear()
                await self._arrival.wait()
            number, captured = self._waiting.popleft()
            try:
                pixels, payload = await asyncio.to_thread(self._converted, captured)
            except VideoError as error:
                self._report_fault(f"Its frames cannot be used: {error}.")
                self._settle(captured, "damaged")
                continue
            while self._sent and self._sent[0].done():
                self._sent.popleft()
            earlier = self._sent[-1] if self._sent else None
            sent = self._loop.create_task(self._send(number, captured, pixels, payload, earlier))
            self._sent.append(sent)
            if captured.position is None:
                await sent

    def _converted(self, captured: Captured) -> tuple[Pixels, bytes]:
        assert not isinstance(captured.frame, str)
        pixels = captured.frame.pixels("bgr", self._reformatter)
        return pixels, as_payload(pixels, "bgr")

    async def _send(
        self,
        number: int,
        captured: Captured,
        pixels: Pixels,
        payload: bytes,
        earlier: asyncio.Task[None] | None,
    ) -> None:
        answer = await self._answer(payload, patient=captured.position is not None)
        if earlier:  # events keep their frames' order
            await earlier
        self._settle(captured, None if answer else "detector")
        if answer:
            self.tally.answered(captured.at)
            event = Event(self.stream, number, captured.at, captured.position, *answer)
            self._publisher.publish(event, self.tally, pixels)

    async def _answer(self, payload: bytes, patient: bool) -> Answer | None:
        while True:
            try:
                answer = await self._detect(self.stream.model, payload, self.stream.parameters)
            except BoxcarError as error:
                self._report_fault(str(error), failing=not isinstance(error, OverloadedError))
                await asyncio.sleep(_DETECTOR_PAUSE)
                if isinstance(error, RequestError) or not patient:
                    return None
            else:
                if self.tally.failing:
                    log.info("Stream %s: its frames are being detected again.", self.stream.id)
                self.tally.detector_error, self.tally.failing = None, False
                return answer

    def _report_fault(self, message: str, failing: bool = True) -> None:
        if self.tally.detector_error is None or (failing and not self.tally.failing):
            log.warning("Stream %s: its frames are not being detected. %s", self.stream.id, message)
        self.tally.detector_error, self.tally.failing = message, failing

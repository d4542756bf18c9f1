"""One stream at work: its frames are detected in turn, and their events published in order."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from av.video.reformatter import VideoReformatter

from boxcar.client.asynchronous import Description
from boxcar.core.errors import BoxcarError, OverloadedError, RequestError, VideoError
from boxcar.streams.decoding import Decoding
from boxcar.streams.detecting import Answer, Detectors, Turns
from boxcar.streams.event import Event
from boxcar.streams.intake import Intake, Taken
from boxcar.streams.motion import MotionGate
from boxcar.streams.publisher import Publisher
from boxcar.streams.stream import Stream
from boxcar.streams.tally import Tally
from boxcar.vision.video.shrinking import shrink

log = logging.getLogger(__name__)

_DETECTOR_PAUSE = 0.25


class Shared(NamedTuple):
    """By all streams."""

    detectors: Detectors
    turns: Turns
    decoding: Decoding
    publisher: Publisher


class _Prepared(NamedTuple):
    taken: Taken
    payload: bytes
    shrunk_for: int | None
    """The detector's version. None where the frame is whole."""
    still: bool


class Runner:
    def __init__(self, stream: Stream, tally: Tally, shared: Shared) -> None:
        self.stream, self.tally, self._shared = stream, tally, shared
        tally.detector_error, tally.failing = None, False
        self._gate = MotionGate(stream.motion) if stream.motion else None
        self._reformatter = VideoReformatter()
        self._sent: deque[asyncio.Task[Answer | None]] = deque()
        self._intake = Intake(stream, tally, shared.decoding)
        self._worker = asyncio.create_task(self._work())

    def stop(self) -> None:
        self._intake.stop()
        for task in (self._worker, *self._sent):
            task.cancel()

    async def _work(self) -> None:
        while True:
            await self._intake.wait()
            with ExitStack() as turn:
                description = None
                with suppress(BoxcarError):  # sending the frame will say why
                    name, description = self._shared.detectors.describe(self.stream.model)
                    turn.callback(await self._shared.turns.wait(name, description))
                if (prepared := await self._next(description)) is None:
                    continue
                sent = self._start(prepared, turn.pop_all())
            # One frame at a time is what gives every camera an equal share.
            if prepared.taken.position is None:
                await sent

    async def _next(self, description: Description | None) -> _Prepared | None:
        if (taken := await self._intake.take()) is None:
            return None
        try:
            return await self._shared.decoding.run(partial(self._prepare, taken, description))
        except VideoError as error:
            self._report_fault(f"Its frames cannot be used: {error}.")
            self._intake.settle(taken, "damaged")
            return None

    def _prepare(self, taken: Taken, description: Description | None) -> _Prepared:
        shrunk = shrink(taken.frame, description.resize if description else None, self._reformatter)
        seconds = taken.at if taken.position is None else taken.position
        still = self._gate is not None and self._gate.is_still(shrunk.bgr, seconds)
        version = description.version if description and not shrunk.is_whole else None
        return _Prepared(taken, shrunk.payload(), version, still)

    def _start(self, prepared: _Prepared, turn: ExitStack) -> asyncio.Task[Answer | None]:
        earlier = self._sent[-1] if self._sent else None
        while self._sent and self._sent[0].done():
            self._sent.popleft()
        sent = asyncio.create_task(self._send(prepared, earlier, turn))
        sent.add_done_callback(lambda _: turn.close())  # it may be cancelled before it starts
        self._sent.append(sent)
        return sent

    async def _send(
        self, prepared: _Prepared, earlier: asyncio.Task[Answer | None] | None, turn: ExitStack
    ) -> Answer | None:
        taken, answer = prepared.taken, None
        if prepared.still and earlier:
            turn.close()
            answer = await earlier
        still = answer is not None and answer.found.size == taken.frame.size
        if not still:
            answer = await self._answer(prepared, turn)
        if earlier:  # events keep their frames' order
            await earlier
        self._intake.settle(taken, None if answer else "detector")
        if answer:
            self.tally.answered(taken.at, still)
            event = Event(self.stream, taken.number, taken.at, taken.position, *answer, still)
            self._shared.publisher.publish(event, self.tally, taken.frame)
        return answer

    async def _answer(self, prepared: _Prepared, turn: ExitStack) -> Answer | None:
        while True:
            try:
                with turn:
                    answer = await self._detect(prepared)
            except BoxcarError as error:
                self._report_fault(str(error), failing=not isinstance(error, OverloadedError))
                await asyncio.sleep(_DETECTOR_PAUSE)
                if isinstance(error, RequestError | VideoError) or prepared.taken.position is None:
                    return None
            else:
                if self.tally.failing:
                    log.info("Stream %s: its frames are being detected again.", self.stream.id)
                self.tally.detector_error, self.tally.failing = None, False
                return answer

    async def _detect(self, prepared: _Prepared) -> Answer:
        stream, frame, shared = self.stream, prepared.taken.frame, self._shared
        answer = await shared.detectors.detect(stream.model, prepared.payload, stream.parameters)
        if prepared.shrunk_for in (None, answer.version) and answer.found.size == frame.size:
            return answer
        # Another version went live. It may need more pixels, or not know of shrunk frames.
        whole = await shared.decoding.run(lambda: shrink(frame, None).payload())
        return await shared.detectors.detect(stream.model, whole, stream.parameters)

    def _report_fault(self, message: str, failing: bool = True) -> None:
        if self.tally.detector_error is None or (failing and not self.tally.failing):
            log.warning("Stream %s: its frames are not being detected. %s", self.stream.id, message)
        self.tally.detector_error, self.tally.failing = message, failing

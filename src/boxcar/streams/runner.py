"""One stream at work: its frames are detected in turn, and their events published in order."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from av.video.reformatter import VideoReformatter

from boxcar.client.description import Description
from boxcar.core.errors import (
    BoxcarError,
    OverloadedError,
    RequestError,
    ServerError,
    UnavailableError,
    UsageError,
    VideoError,
)
from boxcar.streams.decoding import Decoding
from boxcar.streams.detector_access import Detectors, Turns, tiled_answer
from boxcar.streams.intake import Intake, Taken
from boxcar.streams.motion import MotionGate
from boxcar.streams.pipeline import Asking
from boxcar.streams.reporter import Reporter, Result
from boxcar.streams.stages.stage import Scene
from boxcar.streams.stream import Stream
from boxcar.vision.video.shrinking import shrink

log = logging.getLogger(__name__)

_DETECTOR_PAUSE = 0.25
_MAX_FAILURES = 3
_TRITON_IS_AWAY = "The detector is not answering just now."


class Shared(NamedTuple):
    """What all streams share."""

    detectors: Detectors
    turns: Turns
    decoding: Decoding


class _Prepared(NamedTuple):
    taken: Taken
    payload: bytes
    shrunk_for: int | None
    """The version of the detector that it was shrunk for. None if the frame is whole."""
    still: bool


class Runner:
    def __init__(self, reporter: Reporter, shared: Shared) -> None:
        self.reporter, self.tally, self._shared = reporter, reporter.tally, shared
        self._reformatter = VideoReformatter()
        self._sent: deque[asyncio.Task[Result | None]] = deque()
        self._playing = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._is_recording = False
        with suppress(BoxcarError):  # also a stream that is paused keeps the detector of today
            self._model()
        self._pause_or_play()

    @property
    def stream(self) -> Stream:
        return self.reporter.stream

    def adopt(self, stream: Stream) -> None:
        """Takes new settings, and opens the source again only if the change needs that."""
        old = self.stream
        if stream == old:
            return
        if not stream.is_read_as(old):
            self.stop()
            if (stream.source, stream.model) != (old.source, old.model):
                self.reporter.end()
            self._is_recording &= stream.source == old.source
        self.reporter.adopt(stream)
        self._pause_or_play()

    def replay(self) -> None:
        """Plays a recording from its start."""
        if not (self.stream.source.kind == "file" or self.reporter.progress().frames):
            raise UsageError("Only a recording can be played again, and this stream is live.")
        self.stop()
        self.reporter.rewind()
        self._pause_or_play()

    def stop(self) -> None:
        if self._worker:
            self._intake.stop()
            for task in (self._worker, *self._sent):
                task.cancel()
        self._worker = None
        self._sent.clear()

    def _pause_or_play(self) -> None:
        """Applies `paused`.

        A paused recording keeps its place, and a paused camera is disconnected.
        """
        stream = self.stream
        self.tally.paused = stream.paused
        if stream.paused:
            self._playing.clear()
            if not self._is_recording:
                self.stop()
                self.reporter.pipeline.pause()
            return
        self._playing.set()
        if self._worker is None:
            progress, tally = self.reporter.progress(), self.tally
            tally.detector_error, tally.crops_error, tally.failing = None, None, False
            self._is_recording = stream.source.kind == "file" or progress.frames > 0
            if progress.is_finished:
                tally.state, tally.source_error = "finished", None
                return
            self._gate = MotionGate(stream.motion) if stream.motion else None
            decoding, skip = self._shared.decoding, progress.frames
            self._intake = Intake(stream, tally, decoding, self._camera_lost, skip)
            self._worker = asyncio.create_task(self._work())
            self._worker.add_done_callback(self._report_a_crash)

    def _camera_lost(self) -> None:
        """Ends the visits if the camera stays away for `patience`, so that a hiccup counts nobody
        twice.
        """

        def end_visits() -> None:
            if self.tally.state == "reconnecting":
                self.reporter.end()

        if tracking := self.stream.tracking:
            asyncio.get_running_loop().call_later(tracking.patience, end_visits)

    def _report_a_crash(self, task: asyncio.Task[Any]) -> None:
        """Marks the stream as failed if one of its tasks has crashed."""
        if self._worker and not task.cancelled() and (error := task.exception()):
            log.error("Stream %s has stopped.", self.stream.id, exc_info=error)
            self.stop()
            self.tally.state, self.tally.source_error = "failed", f"boxcar failed: {error!r}"

    async def _work(self) -> None:
        while await self._intake.wait():
            await self._playing.wait()
            with ExitStack() as turn:
                description = None
                with suppress(BoxcarError):  # sending the frame will say why
                    name, description = self._shared.detectors.describe(self._model())
                    turn.callback(await self._shared.turns.wait(name, description))
                if (prepared := await self._next(description)) is None:
                    continue
                sent = self._start(prepared, turn.pop_all())
            # One frame at a time is what gives every camera an equal share.
            self._is_recording = prepared.taken.position is not None
            if not self._is_recording:
                await sent
        await asyncio.gather(*self._sent)
        self.reporter.end(is_finished=self.tally.state == "finished")

    async def _next(self, description: Description | None) -> _Prepared | None:
        if (taken := await self._intake.take()) is None:
            return None
        asking, version = None, description.version if description else None
        with suppress(RequestError):  # sending the frame will say why
            asking = self.reporter.pipeline.asking(description) if description else None
        try:
            return await self._shared.decoding.run(partial(self._prepare, taken, asking, version))
        except VideoError as error:
            self._report_fault(f"Its frames cannot be used: {error}.")
            self._intake.settle(taken, "damaged")
            return None

    def _prepare(self, taken: Taken, asking: Asking | None, version: int | None) -> _Prepared:
        resize, region = (asking.resize, asking.region) if asking else (None, ())
        shrunk = shrink(taken.frame, resize, self._reformatter, region)
        still = self._gate is not None and self._gate.is_still(shrunk.bgr, taken.seconds)
        return _Prepared(taken, shrunk.payload(), None if shrunk.is_whole else version, still)

    def _start(self, prepared: _Prepared, turn: ExitStack) -> asyncio.Task[Result | None]:
        earlier = self._sent[-1] if self._sent else None
        while self._sent and self._sent[0].done():
            self._sent.popleft()
        sent = asyncio.create_task(self._send(prepared, earlier, turn))
        sent.add_done_callback(lambda _: turn.close())  # it may be cancelled before it starts
        sent.add_done_callback(self._report_a_crash)
        self._sent.append(sent)
        return sent

    async def _send(
        self, prepared: _Prepared, earlier: asyncio.Task[Result | None] | None, turn: ExitStack
    ) -> Result | None:
        taken, result = prepared.taken, None
        if prepared.still and earlier:
            turn.close()
            result = await earlier
        still = result is not None and result.answer.found.size == taken.frame.size
        if not still:
            result = await self._result(prepared, turn)
        if earlier:  # events keep their frames' order
            await earlier
        try:
            if result:
                with self.reporter.reporting(taken, result, still) as scene:
                    if result.asking.crops_tracks:
                        await self._classify(scene, taken, still)
        except RequestError as error:
            self._report_fault(str(error))
            result = None
        self._intake.settle(taken, None if result else "detector")
        return result

    async def _classify(self, scene: Scene, taken: Taken, still: bool) -> None:
        """Sends the crops that are due. A recording waits for a server that is away."""
        attributes, shared = self.reporter.pipeline.attributes, self._shared
        if (crops := attributes.due(scene, still)) is None:
            if self.tally.crops_error and not attributes.is_failing:
                self.tally.crops_error = None
            return
        while True:
            try:
                payload = await shared.decoding.run(lambda: crops.encode(taken.frame.pixels()))
                answer = await shared.detectors.run_crops(self._model(), payload)
            except BoxcarError as error:
                if self.tally.crops_error is None:
                    log.warning("Stream %s: its crops fail. %s", self.stream.id, error)
                self.tally.crops_error = f"Its objects' attributes are not kept up to date. {error}"
                self.tally.failed_crops += crops.objects
                if taken.position is None or not isinstance(error, UnavailableError):
                    attributes.fail(crops)
                    return
                await asyncio.sleep(_DETECTOR_PAUSE)
            else:
                if self.tally.crops_error:
                    log.info("Stream %s: its crops are being answered again.", self.stream.id)
                self.tally.crops_error = None
                attributes.add(crops, answer)
                return

    async def _result(self, prepared: _Prepared, turn: ExitStack) -> Result | None:
        """Detects in a frame.

        A recording waits while the detector is away, or refuses the stream's settings.
        """
        failures = 0
        while True:
            try:
                with turn:
                    result = await self._detect(prepared)
            except BoxcarError as error:
                overloaded = isinstance(error, OverloadedError)
                away = isinstance(error, UnavailableError) and not overloaded
                self._report_fault(_TRITON_IS_AWAY if away else str(error), failing=not overloaded)
                await asyncio.sleep(_DETECTOR_PAUSE)
                failures += isinstance(error, ServerError) and not (away or overloaded)
                hopeless = isinstance(error, VideoError) or failures == _MAX_FAILURES
                if hopeless or prepared.taken.position is None:
                    return None
            else:
                if self.tally.failing:
                    log.info("Stream %s: its frames are being detected again.", self.stream.id)
                self.tally.detector_error, self.tally.failing = None, False
                return result

    async def _detect(self, prepared: _Prepared) -> Result:
        model, frame, detectors = self._model(), prepared.taken.frame, self._shared.detectors
        description = detectors.describe(model)[1]
        asking = self.reporter.pipeline.asking(description)
        parameters = asking.parameters
        answer = await detectors.detect(model, prepared.payload, parameters)
        if prepared.shrunk_for not in (None, answer.version):
            # Another version went live, and it may need more pixels.
            whole = await self._shared.decoding.run(lambda: shrink(frame, None).payload())
            answer = await detectors.detect(model, whole, parameters)
        if answer.version != description.version:  # it may lack a class that the stream needs
            await detectors.wait_for_description(model)
            self.reporter.pipeline.asking(detectors.describe(model)[1])
        if self.stream.tile:
            pixels = partial(self._shared.decoding.run, frame.pixels)
            send = partial(detectors.detect, model)
            answer = await tiled_answer(
                answer, self.stream.tile, pixels, send, description, parameters
            )
        return Result(answer, description, asking)

    def _model(self) -> str:
        return self.reporter.use_model(self._shared.detectors.labels())

    def _report_fault(self, message: str, failing: bool = True) -> None:
        if self.tally.detector_error is None or (failing and not self.tally.failing):
            log.warning("Stream %s: its frames are not being detected. %s", self.stream.id, message)
        self.tally.detector_error, self.tally.failing = message, failing

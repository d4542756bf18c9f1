"""Runs one stream: sends its frames to the detector, and reports the answers in order."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from av.video.reformatter import VideoReformatter

from boxcar.client.description import Description
from boxcar.core.contract import WINDOW_PARAMETER
from boxcar.core.detections import Detections
from boxcar.core.errors import (
    BoxcarError,
    OverloadedError,
    RequestError,
    ServerError,
    UnavailableError,
    UsageError,
    VideoError,
)
from boxcar.core.geometry import Region
from boxcar.core.options import parameter_text
from boxcar.core.rle import Size
from boxcar.streams.decoding import Decoding
from boxcar.streams.detector_access import Answer, Detectors, DetectorSlots, tiled_answer
from boxcar.streams.intake import Intake, Taken
from boxcar.streams.motion import MotionGate
from boxcar.streams.pipeline import FramePlan
from boxcar.streams.reporter import Reporter, Result
from boxcar.streams.stages.stage import Scene
from boxcar.streams.stream import Stream
from boxcar.streams.windows import Window
from boxcar.vision.video.shrinking import shrink

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_MAX_FAILURES = 3
_WINDOW_LAG = 3  # a recording's window is chosen by the objects of this many frames ago
_DETECTOR_UNAVAILABLE = "The detector is not answering just now."


class Shared(NamedTuple):
    """The resources that all of a gateway's runners share."""

    detectors: Detectors
    slots: DetectorSlots
    decoding: Decoding


class _Prepared(NamedTuple):
    """A frame that is encoded and ready to send."""

    taken: Taken
    payload: bytes
    shrunk_for: int | None
    """The detector version whose input size it was shrunk to. None if it was not shrunk."""
    moved: Region | None
    """The part that has moved, which is empty for the whole frame. None if the frame is still."""


_Sent = asyncio.Task[Result | None]


class _Earlier(NamedTuple):
    """The frames before one, each as the task that gives its result."""

    previous: _Sent
    recent: _Sent
    """The frame whose objects choose the window. In a recording it is a fixed number back, so
    that several frames can be in flight and the answers do not depend on timing."""


class Runner:
    """Drives one stream's frames from its source, through the detector, to its `Reporter`.

        Intake -> shrink, motion gate -> detector -> Reporter -> Publisher

    `Streams` makes one for each stream, and calls `adopt` when the settings change. While the
    stream plays, a worker task waits for a frame and for a free slot at the detector, and starts a
    task that sends the frame.

    A camera has one frame in flight, and drops a frame that fails. A recording has several in
    flight and retries them, as none may be lost. Each task waits for the one before it, so that
    events keep the order of their frames.

    The worker, the `Intake` and the motion gate last until the source is closed. What must outlast
    that, such as tracks and counts, is in the `Reporter`.
    """

    def __init__(self, reporter: Reporter, shared: Shared) -> None:
        self.reporter, self.tally, self._shared = reporter, reporter.tally, shared
        self._reformatter = VideoReformatter()
        self._in_flight: deque[_Sent] = deque()
        self._playing = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._is_recording = False
        with suppress(BoxcarError):  # choose the detector now, even if the stream is paused
            self._model_name()
        self._apply_paused()

    @property
    def stream(self) -> Stream:
        return self.reporter.stream

    def adopt(self, stream: Stream) -> None:
        """Applies new settings. The source is reopened only if the change needs that."""
        old = self.stream
        if stream == old:
            return
        if not stream.is_read_as(old):
            self.stop()
            if (stream.source, stream.model) != (old.source, old.model):
                self.reporter.end()
            if stream.source != old.source:
                self._is_recording = False
        self.reporter.adopt(stream)
        self._apply_paused()

    def replay(self) -> None:
        """Plays a recording from its start."""
        if not (self.stream.source.kind == "file" or self.reporter.progress().frames):
            raise UsageError("Only a recording can be played again, and this stream is live.")
        self.stop()
        self.reporter.rewind()
        self._apply_paused()

    def stop(self) -> None:
        """Closes the source, and cancels the frames in flight. Open visits stay open."""
        if self._worker:
            self._intake.stop()
            for task in (self._worker, *self._in_flight):
                task.cancel()
        self._worker = None
        self._in_flight.clear()

    def _apply_paused(self) -> None:
        """Starts or pauses the worker, as the setting `paused` says.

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
            self._worker.add_done_callback(self._fail_if_crashed)

    def _camera_lost(self) -> None:
        """Ends the open visits if the camera is still disconnected after `patience` seconds.

        A shorter outage keeps them open, so that it counts nobody twice.
        """

        def end_visits() -> None:
            if self.tally.state == "reconnecting":
                self.reporter.end()

        if tracking := self.stream.tracking:
            asyncio.get_running_loop().call_later(tracking.patience, end_visits)

    def _fail_if_crashed(self, task: asyncio.Task[Any]) -> None:
        """Marks the stream as failed if one of its tasks has crashed."""
        if self._worker and not task.cancelled() and (error := task.exception()):
            log.error("Stream %s has stopped.", self.stream.id, exc_info=error)
            self.stop()
            self.tally.state, self.tally.source_error = "failed", f"boxcar failed: {error!r}"

    async def _work(self) -> None:
        while await self._intake.wait():
            await self._playing.wait()
            with ExitStack() as slot:
                description = None
                with suppress(BoxcarError):  # sending the frame will say why
                    name, description = self._shared.detectors.describe(self._model_name())
                    slot.callback(await self._shared.slots.wait(name, description))
                if (prepared := await self._prepare_next(description)) is None:
                    continue
                sent = self._start_sending(prepared, slot.pop_all())
            self._is_recording = prepared.taken.is_recorded
            if not self._is_recording:  # one frame at a time gives every camera an equal share
                await sent
        await asyncio.gather(*self._in_flight)
        self.reporter.end(is_finished=self.tally.state == "finished")

    async def _prepare_next(self, description: Description | None) -> _Prepared | None:
        """Decodes and encodes the next frame. Returns None if that gives no usable frame."""
        if (taken := await self._intake.take()) is None:
            return None
        frame_plan = version = None
        if description:
            version = description.version
            with suppress(RequestError):  # sending the frame will say why
                frame_plan = self.reporter.pipeline.frame_plan(description)
        try:
            return await self._shared.decoding.run(
                partial(self._prepare, taken, frame_plan, version)
            )
        except VideoError as error:
            self._report_fault(f"Its frames cannot be used: {error}.")
            self._intake.settle(taken, "damaged")
            return None

    def _prepare(
        self, taken: Taken, frame_plan: FramePlan | None, version: int | None
    ) -> _Prepared:
        resize, region = (
            (frame_plan.resize, frame_plan.options.region) if frame_plan else (None, ())
        )
        shrunk = shrink(taken.frame, resize, self._reformatter, region)
        in_parts = bool(frame_plan and frame_plan.takes_windows and not self.stream.tile)
        moved = self._gate.moved(shrunk.bgr, taken.seconds, in_parts) if self._gate else ()
        return _Prepared(taken, shrunk.payload(), None if shrunk.is_whole else version, moved)

    def _start_sending(self, prepared: _Prepared, slot: ExitStack) -> _Sent:
        in_flight, earlier = self._in_flight, None
        while len(in_flight) > _WINDOW_LAG and in_flight[0].done():
            in_flight.popleft()
        if in_flight:
            lag = min(_WINDOW_LAG, len(in_flight)) if prepared.taken.is_recorded else 1
            earlier = _Earlier(in_flight[-1], in_flight[-lag])
        sent = asyncio.create_task(self._send(prepared, earlier, slot))
        sent.add_done_callback(lambda _: slot.close())  # it may be cancelled before it starts
        sent.add_done_callback(self._fail_if_crashed)
        in_flight.append(sent)
        return sent

    async def _send(
        self, prepared: _Prepared, earlier: _Earlier | None, slot: ExitStack
    ) -> Result | None:
        """Gets one frame's answer, and reports it once the previous frame has been reported."""
        taken, result = prepared.taken, None
        if prepared.moved is None and earlier:
            slot.close()
            result = await earlier.previous
        still = result is not None and result.answer.found.size == taken.frame.size
        if not still:
            result = await self._detect_with_retries(prepared, earlier, slot)
        if earlier:  # events keep their frames' order
            await earlier.previous
        try:
            if result:
                with self.reporter.reporting(taken, result, still) as scene:
                    if result.frame_plan.crops_tracks:
                        await self._classify(scene, taken, still)
        except RequestError as error:
            self._report_fault(str(error))
            result = None
        self._intake.settle(taken, None if result else "detector")
        return result

    async def _classify(self, scene: Scene, taken: Taken, still: bool) -> None:
        """Runs the second stages on the tracks that are due.

        A recording retries while the server is unavailable. A camera moves on.
        """
        attributes, shared = self.reporter.pipeline.attributes, self._shared
        if (crops := attributes.due(scene, still)) is None:
            if self.tally.crops_error and not attributes.is_failing:
                self.tally.crops_error = None
            return
        while True:
            try:
                payload = await shared.decoding.run(lambda: crops.encode(taken.frame.pixels()))
                answer = await shared.detectors.run_crops(self._model_name(), payload)
            except BoxcarError as error:
                if self.tally.crops_error is None:
                    log.warning("Stream %s: its crops fail. %s", self.stream.id, error)
                self.tally.crops_error = f"Its objects' attributes are not kept up to date. {error}"
                self.tally.failed_crops += crops.objects
                if not (taken.is_recorded and isinstance(error, UnavailableError)):
                    attributes.fail(crops)
                    return
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self.tally.crops_error:
                    log.info("Stream %s: its crops are being answered again.", self.stream.id)
                self.tally.crops_error = None
                attributes.add(crops, answer)
                return

    async def _detect_with_retries(
        self, prepared: _Prepared, earlier: _Earlier | None, slot: ExitStack
    ) -> Result | None:
        """Returns the detector's answer for a frame, or None if the frame is dropped.

        A camera's frame gets one attempt. A recording's is retried for as long as the detector is
        unavailable or refuses the stream's settings, and is dropped after three server errors.
        """
        failures = 0
        while True:
            try:
                with slot:
                    result = await self._detect(prepared, earlier, slot)
            except BoxcarError as error:
                overloaded = isinstance(error, OverloadedError)
                unavailable = isinstance(error, UnavailableError) and not overloaded
                message = _DETECTOR_UNAVAILABLE if unavailable else str(error)
                self._report_fault(message, failing=not overloaded)
                await asyncio.sleep(_RETRY_SECONDS)
                if isinstance(error, ServerError) and not (unavailable or overloaded):
                    failures += 1
                hopeless = isinstance(error, VideoError) or failures == _MAX_FAILURES
                if hopeless or not prepared.taken.is_recorded:
                    return None
            else:
                if self.tally.failing:
                    log.info("Stream %s: its frames are being detected again.", self.stream.id)
                self.tally.detector_error, self.tally.failing = None, False
                return result

    async def _detect(
        self, prepared: _Prepared, earlier: _Earlier | None, slot: ExitStack
    ) -> Result:
        model, frame, detectors = self._model_name(), prepared.taken.frame, self._shared.detectors
        description = detectors.describe(model)[1]
        frame_plan = self.reporter.pipeline.frame_plan(description)
        parameters = frame_plan.parameters
        if earlier and (answer := await self._detect_moved(prepared, earlier, frame_plan, slot)):
            return Result(answer, frame_plan)
        answer = await detectors.detect(model, prepared.payload, parameters)
        if prepared.shrunk_for not in (None, answer.version):
            # Another version went live, and it may need more pixels.
            whole = await self._shared.decoding.run(lambda: shrink(frame, None).payload())
            answer = await detectors.detect(model, whole, parameters)
        if answer.version != description.version:
            # This raises if the new version lacks a class that the stream needs.
            await detectors.wait_for_description(model)
            self.reporter.pipeline.frame_plan(detectors.describe(model)[1])
        if self.stream.tile:
            pixels = partial(self._shared.decoding.run, frame.pixels)
            send = partial(detectors.detect, model)
            answer = await tiled_answer(
                answer, self.stream.tile, pixels, send, description, parameters
            )
        return Result(answer, frame_plan)

    async def _detect_moved(
        self, prepared: _Prepared, earlier: _Earlier, plan: FramePlan, slot: ExitStack
    ) -> Answer | None:
        """Detects only what has moved. Returns None if the whole frame is needed.

        It holds no slot while it waits for an earlier frame, which may be retried for long.
        """
        if not (prepared.moved and plan.resize and plan.takes_windows) or self.stream.tile:
            return None
        model, size = self._model_name(), prepared.taken.frame.size
        if not earlier.recent.done():
            slot.close()
            await earlier.recent
            slot.callback(await self._shared.slots.wait(model, plan.description))
        recent = _objects_to_keep(earlier.recent.result(), plan, size)
        window = None if recent is None else Window.around(prepared.moved, recent, plan.resize)
        if window is None:
            return None
        parameters = {**plan.parameters, WINDOW_PARAMETER: parameter_text(window.bounds)}
        answer = await self._shared.detectors.detect(model, prepared.payload, parameters)
        slot.close()
        last = await earlier.previous
        if last is None or {last.answer.version, prepared.shrunk_for} - {None, answer.version}:
            return None
        before = _objects_to_keep(last, plan, size)
        found = None if before is None else window.merged(before, answer.found, plan.options)
        return None if found is None else answer._replace(found=found)

    def _model_name(self) -> str:
        return self.reporter.use_model(self._shared.detectors.labels())

    def _report_fault(self, message: str, failing: bool = True) -> None:
        if self.tally.detector_error is None or (failing and not self.tally.failing):
            log.warning("Stream %s: its frames are not being detected. %s", self.stream.id, message)
        self.tally.detector_error, self.tally.failing = message, failing


def _objects_to_keep(result: Result | None, plan: FramePlan, size: Size) -> Detections | None:
    """An earlier frame's objects. None if they may not be all that this plan would have found."""
    if result is None or not result.frame_plan.asks_as(plan):
        return None
    found = result.answer.found
    return found if found.size == size and len(found) < plan.options.max_detections else None

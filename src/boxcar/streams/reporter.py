"""What becomes of a stream's answers: its stages, its stores, and then its events."""

from __future__ import annotations

import secrets
import time
from collections import deque
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.client.asynchronous import Description
from boxcar.core.errors import RequestError, UsageError
from boxcar.streams.detecting import Answer
from boxcar.streams.event import Event
from boxcar.streams.intake import Taken
from boxcar.streams.publisher import Publisher
from boxcar.streams.stages.counts import Counts
from boxcar.streams.stages.drawing import draw_scene
from boxcar.streams.stages.pipeline import Pipeline
from boxcar.streams.stages.stage import Occurrence, Scene
from boxcar.streams.stages.thresholds import Thresholds
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.training_frames import TrainingFrames
from boxcar.streams.stream import Stream
from boxcar.streams.tally import Tally
from boxcar.vision.video.frame import Frame

_RECENT_EVENTS = 50


class Outputs(NamedTuple):
    publisher: Publisher
    snapshots: Snapshots
    training_frames: TrainingFrames


class Result(NamedTuple):
    answer: Answer
    description: Description
    passes: NDArray[np.bool_] | None
    """Which rows meet the stream's thresholds, where lower ones were asked for."""


class Reporter:
    """It lasts as long as the stream's id, so that tracks and counts outlive a change."""

    def __init__(self, stream: Stream, outputs: Outputs) -> None:
        self.stream, self._outputs = stream, outputs
        self.tally, self._counts, self._pipeline = Tally(), Counts(), Pipeline()
        self.recent: deque[dict[str, Any]] = deque(maxlen=_RECENT_EVENTS)
        self._run, self._numbers = secrets.token_hex(6), count(1)
        self._last: Event | None = None
        self._thresholds: tuple[Description, Thresholds] | None = None
        self.adopt(stream)

    def adopt(self, stream: Stream) -> None:
        self._close(self._pipeline.adopt(stream))
        self._counts.keep_only(stream)
        self.stream, self._thresholds = stream, None

    def end(self) -> None:
        """Call when its frames stop, so that every `entered` gets its `left`."""
        self._close(self._pipeline.end())

    def status(self) -> dict[str, Any]:
        last_event = self.recent[-1]["id"] if self.recent else None
        status = self.tally.to_dict() | self._counts.to_dict(self.stream)
        return status | {"last_event": last_event}

    def thresholds(self, description: Description) -> Thresholds | None:
        """None where no stage wants lower scores. Raises `RequestError` as the detector would."""
        self._pipeline.use_labels(description.labels)
        # Between tiles, an unsure piece could be merged into a box that is published.
        if (floor := self._pipeline.floor) is None or self.stream.tile:
            return None
        if self._thresholds is None or self._thresholds[0] is not description:
            try:
                options = description.options_for(self.stream.options)
            except UsageError as error:
                raise RequestError(str(error)) from None
            self._thresholds = description, Thresholds(self.stream.parameters, options, floor)
        return self._thresholds[1]

    def report(self, taken: Taken, result: Result, still: bool) -> None:
        """Raises `RequestError` if a stage names a class that the detector lacks."""
        (found, model, version, _), description, passes = result
        self._pipeline.use_labels(description.labels)
        scene = self._pipeline(found, taken.seconds, passes)
        self.tally.answered(taken.at, still)
        place = taken.number, taken.at, taken.position
        self._last = event = Event(self._id(), self.stream, *place, scene, model, version, still)
        self._counts.add(scene.events)
        if scene.events and self.stream.snapshots:
            self._add_snapshot(event, taken.frame)
        if scene.keep and version == description.version:  # else its class names are not known
            self._outputs.training_frames.add(event, taken.frame, description, self.tally)
        if scene.events or self.stream.publish == "frames":
            self._publish(event, self.tally)
        else:
            self.tally.quiet += 1
        self._outputs.publisher.previews.offer(event, taken.frame)

    def _close(self, events: list[Occurrence]) -> None:
        """In an event that is no frame's, and so is left out of the frames' tally."""
        if events and (last := self._last):
            self._counts.add(events)
            nothing = Scene(
                last.scene.seconds, last.scene.found[:0], np.ones(0, bool), events=events
            )
            closing = last._replace(id=self._id(), captured_at=time.time(), scene=nothing)
            self._publish(closing._replace(still=False), Tally())

    def _publish(self, event: Event, tally: Tally) -> None:
        content = event.to_dict()
        self._outputs.publisher.publish(content, tally)
        when = {key: content[key] for key in ("captured_at", "position")}
        self.recent.extend(each | when for each in content.get("events", ()))

    def _add_snapshot(self, event: Event, frame: Frame) -> None:
        scene, counts = event.scene, self._counts.to_dict(event.stream)
        path = self._outputs.snapshots.add(
            event.id, lambda: draw_scene(frame.pixels(), scene, event.stream, counts), self.tally
        )
        for each in scene.events:
            each["snapshot"] = path

    def _id(self) -> str:
        return f"{self._run}-{next(self._numbers)}"

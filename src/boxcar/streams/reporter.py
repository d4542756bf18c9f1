"""What becomes of a stream's answers: its stages, its stores, and then its events."""

from __future__ import annotations

import secrets
import time
from collections import deque
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from boxcar.client.asynchronous import Description
from boxcar.streams.detector_access import Answer
from boxcar.streams.event import Event
from boxcar.streams.intake import Taken
from boxcar.streams.pipeline import Pipeline, Thresholds
from boxcar.streams.publisher import Publisher
from boxcar.streams.stages.drawing import draw_scene
from boxcar.streams.stages.stage import Occurrence, Scene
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
    thresholds: Thresholds | None
    """The thresholds that it was detected with, if the stages wanted lower scores."""


class Reporter:
    """Turns a stream's answers into events.

    It outlives changes, so that tracks and counts do too.
    """

    def __init__(self, stream: Stream, outputs: Outputs) -> None:
        self.tally, self.pipeline, self._outputs = Tally(), Pipeline(stream), outputs
        self.recent: deque[dict[str, Any]] = deque(maxlen=_RECENT_EVENTS)
        self._run, self._numbers = secrets.token_hex(6), count(1)
        self._last: Event | None = None

    @property
    def stream(self) -> Stream:
        return self.pipeline.stream

    def adopt(self, stream: Stream) -> None:
        self._close(self.pipeline.adopt(stream))

    def end(self) -> None:
        """Call when its frames stop, so that every `entered` gets its `left`."""
        self._close(self.pipeline.end())

    def status(self) -> dict[str, Any]:
        last_event = self.recent[-1]["id"] if self.recent else None
        return self.tally.to_dict() | self.pipeline.counts() | {"last_event": last_event}

    def report(self, taken: Taken, result: Result, still: bool) -> None:
        """Publishes one frame's event. Raises `RequestError` if a stage names an unknown class."""
        (found, model, version, _), description, thresholds = result
        self.pipeline.use_labels(description.labels)
        scene = self.pipeline(found, taken.seconds, thresholds)
        self.tally.answered(taken.at, still)
        place = taken.number, taken.at, taken.position
        self._last = event = Event(self._id(), self.stream, *place, scene, model, version, still)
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
        """Publishes the events that end visits.

        They belong to no frame, so the tally leaves them out.
        """
        if events and (last := self._last):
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
        scene, counts = event.scene, self.pipeline.counts()
        path = self._outputs.snapshots.add(
            event.id, lambda: draw_scene(frame.pixels(), scene, event.stream, counts), self.tally
        )
        for each in scene.events:
            each["snapshot"] = path

    def _id(self) -> str:
        return f"{self._run}-{next(self._numbers)}"

"""Turns a stream's answers into events, and keeps the state that outlasts a restart."""

from __future__ import annotations

import hashlib
import hmac
import json
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from boxcar.streams.detector_access import Answer
from boxcar.streams.event import Event, numbered, with_id
from boxcar.streams.event_store.times import iso_time
from boxcar.streams.intake import Taken
from boxcar.streams.model_choice import ModelChoice
from boxcar.streams.pipeline import FramePlan, Pipeline
from boxcar.streams.publisher import Publisher
from boxcar.streams.stages.counts import Counts
from boxcar.streams.stages.drawing import draw_scene
from boxcar.streams.stages.places import with_distinct_names
from boxcar.streams.stages.stage import Occurrence, Scene
from boxcar.streams.stores.snapshots import Snapshots
from boxcar.streams.stores.training_frames import TrainingFrames
from boxcar.streams.stream import Stream
from boxcar.streams.stream_state import Progress, StreamState, identity_of
from boxcar.streams.tally import Tally

# Track ids are reserved on disk in blocks of this size, so that a kill never reuses one.
_RESERVED_TRACK_IDS = 100


class Outputs(NamedTuple):
    """Where all streams' results go."""

    publisher: Publisher
    snapshots: Snapshots
    training_frames: TrainingFrames


class Result(NamedTuple):
    """A frame's answer, with the detector and the request that produced it."""

    answer: Answer
    frame_plan: FramePlan


class _PendingFrame(NamedTuple):
    """A frame that has passed through the stages, and waits for the answer to its crops."""

    publish: Callable[[], None]
    before: StreamState | None
    """The stream's state before this frame. It is the one to store until the frame is published."""


def close_visits_left_open(publisher: Publisher) -> None:
    """Publishes a `left` for each visit that was open when an earlier run was killed."""
    for stream, state in publisher.states.items():
        if state.closing:
            # Its id is the same at each start, in case the store cannot record that it was sent.
            digest = hashlib.sha256(json.dumps(state.closing).encode()).hexdigest()
            closing, counts = with_id(state.closing, f"{digest[:12]}-1"), Counts(state.counts)
            counts.add(closing["events"])
            changes = {"closing": None, "counts": list(counts.totals.items())}
            changes["last_event"] = closing["events"][-1]["id"]
            publisher.mark_changed(stream, state.model_copy(update=changes).model_copy)
            publisher.publish(closing, None)


class Reporter:
    """Turns one stream's answers into events.

    Its `Runner` passes each answer to `reporting`, in the order of the frames. The reporter runs
    the `Pipeline`, gives the event its id, queues any snapshot or training frame, and passes the
    event to the `Publisher`.

    It holds what outlasts a reconnection or a change of settings: the pipeline, the tally, the
    choice of detector and a recording's progress. The publisher stores all but the tally as a
    `StreamState`, from which a new reporter resumes after a restart.
    """

    def __init__(self, stream: Stream, outputs: Outputs) -> None:
        self.tally, self._outputs, self._publisher = Tally(), outputs, outputs.publisher
        state = self._publisher.state_of(stream.id)
        self.pipeline = Pipeline(
            stream, Counts(state.counts), state.places, state.directions, state.next_track_id
        )
        self.model = ModelChoice(state.model)
        self._secret = state.secret
        self._track_ids_reserved_to, self._last_event_id = state.next_track_id, state.last_event
        self._progress = state.progress and state.progress.model_copy()
        self._run_id, self._numbers = secrets.token_hex(6), count(1)
        self._last_frame: Event | None = None
        self._pending: _PendingFrame | None = None
        self._seen_at: dict[int, float] = {}
        """When each track was last seen, on the system's clock."""
        self._mark_changed()

    @property
    def stream(self) -> Stream:
        return self.pipeline.stream

    def progress(self) -> Progress:
        """Returns how far its recording has been played. For a camera, that is always the start."""
        identity = identity_of(self.stream.source)
        if self._progress is None or self._progress.recording != identity:
            self._progress = Progress(recording=identity)
        return self._progress

    def rewind(self) -> None:
        """Ends the open visits, and forgets how far the recording has been played."""
        self.end()
        self._progress = None
        self._publisher.request_write()

    def adopt(self, stream: Stream) -> None:
        """Applies new settings, and ends the visits of the zones that are gone."""
        self._publish_pending()
        self._publish_closing(self.pipeline.adopt(stream))
        self._publisher.request_write()

    def use_model(self, served: Mapping[str, Sequence[str]]) -> str:
        """Returns the name of the stream's detector. Raises `UsageError` if it is not served."""
        name = self.model.for_stream(self.stream, served)
        if self.model.use(self.stream, name):
            self._mark_changed()
        return name

    def revision(self) -> str:
        """Returns a keyed hash of the settings, which changes with the source's password too."""
        settings = json.dumps([self.stream.to_dict(), self.stream.source.location], sort_keys=True)
        return hmac.digest(self._secret.encode(), settings.encode(), "sha256").hex()[:16]

    def end(self, is_finished: bool = False) -> None:
        """Publishes a `left` for each open visit. Call it when the frames stop."""
        self._publish_pending()
        self._publish_closing(self.pipeline.end())
        self._seen_at.clear()
        self._track_ids_reserved_to = self.pipeline.next_track_id
        if is_finished and self._progress:
            self._progress.is_finished = True

    def status(self) -> dict[str, Any]:
        places = [
            {"kind": kind, "id": id, "name": name, "deleted": is_deleted}
            for kind, id, name, _, is_deleted in with_distinct_names(self.pipeline.places)
        ]
        own = {"last_event": self._last_event_id, "model": self.stream.model or self.model.name}
        return self.tally.to_dict() | self.pipeline.counts() | own | {"places": places}

    @contextmanager
    def reporting(self, taken: Taken, result: Result, still: bool) -> Iterator[Scene]:
        """Runs one frame through the stages, and publishes its event when the block ends.

        The block may send the scene's crops to the second stages. Raises `RequestError` if a stage
        names an unknown class.
        """
        self.pipeline.use_labels(result.frame_plan.description.labels)
        before = self._state() if result.frame_plan.crops_tracks else None
        scene = self.pipeline(result.answer.found, taken.seconds, result.frame_plan.thresholds)
        publish = partial(self._publish, taken, result, still, scene)
        self._pending = pending = _PendingFrame(publish, before)
        try:
            yield scene
        finally:
            if self._pending is pending:
                self._publish_pending()

    def _publish_pending(self) -> None:
        """Publishes the frame that waits for its crops, so that no later event overtakes it."""
        if pending := self._pending:
            self._pending = None
            pending.publish()

    def _publish(self, taken: Taken, result: Result, still: bool, scene: Scene) -> None:
        answer, frame_plan = result
        description = frame_plan.description
        if frame_plan.crops_tracks:
            self.pipeline.finish(scene)
        self.tally.answered(taken.at, still)
        self._update_state(taken, scene)
        event = Event(
            id=self._id_for(taken, scene),
            stream=self.stream,
            frame=taken.number,
            captured_at=taken.at,
            position=taken.position,
            scene=scene,
            model=answer.model,
            version=answer.version,
            still=still,
        )
        self._last_frame, snapshot = event, None
        if scene.events:
            scene.events = numbered(self._with_cut_times(scene.events), event.id)
            self._last_event_id = scene.events[-1]["id"]
        for track in scene.lost:
            self._seen_at.pop(track.id, None)
        if scene.events and self.stream.snapshots:
            counts = self.pipeline.counts()
            snapshot = self._outputs.snapshots.add(
                event,
                lambda: draw_scene(taken.frame.pixels(), scene, event.stream, counts),
                self.tally,
            )
        # A training frame needs the class names of the version that answered.
        if scene.keep and answer.version == description.version:
            self._outputs.training_frames.add(event, taken.frame, description, self.tally)
        if scene.events or self.stream.publish == "frames":
            self._publisher.publish(event.to_dict(), self.tally, snapshot)
        else:
            self.tally.quiet += 1
        self._publisher.previews.send_if_due(event, taken.frame)

    def _update_state(self, taken: Taken, scene: Scene) -> None:
        """Records this frame's tracks, and a recording's progress."""
        self._seen_at |= {track.id: taken.at for track in scene.seen if not track.unsure_frames}
        if self.pipeline.next_track_id > self._track_ids_reserved_to:
            self._track_ids_reserved_to = self.pipeline.next_track_id + _RESERVED_TRACK_IDS
            self._publisher.request_write()
        if taken.is_recorded and self._progress:
            if not self._progress.frames:  # store `play` before an id that is made from it goes out
                self._publisher.request_write()
            self._progress.frames = taken.number + 1
        if taken.is_recorded or scene.track_ids is not None:
            self._mark_changed()

    def _id_for(self, taken: Taken, scene: Scene) -> str:
        """Returns the id of a frame's event.

        After a kill, a recording's last frames are detected again. Their ids come from their frame
        numbers, so a receiver can skip the repeats. A frame with a zone's or a line's event always
        gets a new id, because a receiver may have had that frame without the event.
        """
        if taken.is_recorded and self._progress and not scene.events:
            return f"{self._progress.play}-{taken.number + 1}"
        return f"{self._run_id}-{next(self._numbers)}"

    def _with_cut_times(self, events: list[Occurrence]) -> list[Occurrence]:
        """Gives each visit that was cut short the time at which its object was last seen."""
        return [
            each | {"captured_at": iso_time(self._seen_at[each["track_id"]])}
            if each.get("cut")
            else each
            for each in events
        ]

    def _publish_closing(self, events: list[Occurrence]) -> None:
        if closing := self._closing_event(events):
            closing = with_id(closing, f"{self._run_id}-{next(self._numbers)}")
            self._last_event_id = closing["events"][-1]["id"]
            self._publisher.publish(closing, None)
        self._mark_changed()

    def _closing_event(self, events: list[Occurrence]) -> dict[str, Any] | None:
        """Wraps these `left` events in a frame's event: the last frame again, with no objects."""
        if not (events and (last := self._last_frame)):
            return None
        nothing = Scene(last.scene.seconds, last.scene.found[:0], np.ones(0, bool))
        seen_at = max(self._seen_at[each["track_id"]] for each in events)
        closing = last._replace(captured_at=seen_at, scene=nothing, still=False)
        return closing.to_dict() | {"events": self._with_cut_times(events)}

    def _mark_changed(self) -> None:
        self._publisher.mark_changed(self.stream.id, self._state)

    def _state(self) -> StreamState:
        if self._pending and self._pending.before:
            return self._pending.before
        has_played = self._progress and self._progress.frames
        return StreamState(
            next_track_id=self._track_ids_reserved_to,
            counts=list(self.pipeline.totals.items()),
            places=self.pipeline.places,
            directions=self.pipeline.directions,
            last_event=self._last_event_id,
            closing=self._closing_event(self.pipeline.open_visits()),
            progress=self._progress.model_copy() if self._progress and has_played else None,
            model=self.model.name,
            secret=self._secret,
        )

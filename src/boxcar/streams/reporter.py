"""What becomes of a stream's answers: its stages, its stores, and then its events."""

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

from boxcar.client.description import Description
from boxcar.streams.detector_access import Answer
from boxcar.streams.event import Event, with_id
from boxcar.streams.event_store.times import iso_time
from boxcar.streams.intake import Taken
from boxcar.streams.model_choice import ModelChoice
from boxcar.streams.pipeline import Asking, Pipeline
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

_RESERVED_TRACK_IDS = 100  # the store knows of them before they are used, so none is used twice


class Outputs(NamedTuple):
    publisher: Publisher
    snapshots: Snapshots
    training_frames: TrainingFrames


class Result(NamedTuple):
    answer: Answer
    description: Description
    asking: Asking


class _Held(NamedTuple):
    publish: Callable[[], None]
    before: StreamState | None
    """The state without this frame, which is the one to store until it is published."""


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
            publisher.remember(stream, state.model_copy(update=changes).model_copy)
            publisher.publish(closing, None)


class Reporter:
    """Turns a stream's answers into events. Its state outlives changes and restarts."""

    def __init__(self, stream: Stream, outputs: Outputs) -> None:
        self.tally, self._outputs, self._publisher = Tally(), outputs, outputs.publisher
        state = self._publisher.state_of(stream.id)
        earlier = Counts(state.counts), state.places, state.directions, state.next_track_id
        self.pipeline, self.model = Pipeline(stream, *earlier), ModelChoice(state.model)
        self._secret = state.secret
        self._reserved_to, self._last_event = state.next_track_id, state.last_event
        self._progress = state.progress and state.progress.model_copy()
        self._run, self._numbers = secrets.token_hex(6), count(1)
        self._last: Event | None = None
        self._held: _Held | None = None
        self._seen_at: dict[int, float] = {}
        """When each track was last seen, on the system's clock."""
        self._remember()

    @property
    def stream(self) -> Stream:
        return self.pipeline.stream

    def progress(self) -> Progress:
        """How far its source has been played. A camera stays at the start."""
        identity = identity_of(self.stream.source)
        if self._progress is None or self._progress.recording != identity:
            self._progress = Progress(recording=identity)
        return self._progress

    def rewind(self) -> None:
        self.end()
        self._progress = None
        self._publisher.write_first()

    def adopt(self, stream: Stream) -> None:
        self._publish_held()
        self._close(self.pipeline.adopt(stream))
        self._publisher.write_first()

    def use_model(self, served: Mapping[str, Sequence[str]]) -> str:
        """The name of its detector. Raises `UsageError` if that is not served."""
        if self.model.use(self.stream, name := self.model.for_stream(self.stream, served)):
            self._remember()
        return name

    def revision(self) -> str:
        """A hash of its settings, with the secrets in its source."""
        settings = json.dumps([self.stream.to_dict(), self.stream.source.location], sort_keys=True)
        return hmac.digest(self._secret.encode(), settings.encode(), "sha256").hex()[:16]

    def end(self, is_finished: bool = False) -> None:
        """Call when its frames stop, so that every `entered` gets its `left`."""
        self._publish_held()
        self._close(self.pipeline.end())
        self._seen_at.clear()
        self._reserved_to = self.pipeline.next_track_id
        if is_finished and self._progress:
            self._progress.is_finished = True

    def status(self) -> dict[str, Any]:
        places = [
            {"kind": kind, "id": id, "name": name, "deleted": is_deleted}
            for kind, id, name, _, is_deleted in with_distinct_names(self.pipeline.places)
        ]
        own = {"last_event": self._last_event, "model": self.stream.model or self.model.name}
        return self.tally.to_dict() | self.pipeline.counts() | own | {"places": places}

    @contextmanager
    def reporting(self, taken: Taken, result: Result, still: bool) -> Iterator[Scene]:
        """Publishes one frame's event as the block ends. Its crops can be sent meanwhile.

        Raises `RequestError` if a stage names an unknown class.
        """
        self.pipeline.use_labels(result.description.labels)
        before = self._state() if result.asking.crops_tracks else None
        scene = self.pipeline(result.answer.found, taken.seconds, result.asking.thresholds)
        self._held = held = _Held(partial(self._publish, taken, result, still, scene), before)
        try:
            yield scene
        finally:
            if self._held is held:
                self._publish_held()

    def _publish_held(self) -> None:
        """Publishes the frame that waits for its crops, so that nothing later comes before it."""
        if held := self._held:
            self._held = None
            held.publish()

    def _publish(self, taken: Taken, result: Result, still: bool, scene: Scene) -> None:
        (_, model, version, _), description, asking = result
        if asking.crops_tracks:
            self.pipeline.finish(scene)
        self.tally.answered(taken.at, still)
        self._advance(taken, scene)
        place = taken.number, taken.at, taken.position
        event = Event(self._id_for(taken, scene), self.stream, *place, scene, model, version, still)
        self._last, snapshot = event, None
        if scene.events:
            scene.events = with_id({"events": self._dated(scene.events)}, event.id)["events"]
            self._last_event = scene.events[-1]["id"]
        for track in scene.lost:
            self._seen_at.pop(track.id, None)
        if scene.events and self.stream.snapshots:
            counts = self.pipeline.counts()
            snapshot = self._outputs.snapshots.add(
                event,
                lambda: draw_scene(taken.frame.pixels(), scene, event.stream, counts),
                self.tally,
            )
        if scene.keep and version == description.version:  # else its class names are not known
            self._outputs.training_frames.add(event, taken.frame, description, self.tally)
        if scene.events or self.stream.publish == "frames":
            self._publisher.publish(event.to_dict(), self.tally, snapshot)
        else:
            self.tally.quiet += 1
        self._publisher.previews.offer(event, taken.frame)

    def _advance(self, taken: Taken, scene: Scene) -> None:
        """Brings its state up to this frame."""
        self._seen_at |= {track.id: taken.at for track in scene.seen if not track.unsure_frames}
        if self.pipeline.next_track_id > self._reserved_to:
            self._reserved_to = self.pipeline.next_track_id + _RESERVED_TRACK_IDS
            self._publisher.write_first()
        if taken.position is not None and self._progress:
            if not self._progress.frames:  # the store must know the play before its ids are told
                self._publisher.write_first()
            self._progress.frames = taken.number + 1
        if taken.position is not None or scene.track_ids is not None:
            self._remember()

    def _id_for(self, taken: Taken, scene: Scene) -> str:
        """After a kill, a recording's last frames are detected again, and keep their ids.

        One with events gets a new id, or a receiver that had it without them would skip it.
        """
        if taken.position is not None and self._progress and not scene.events:
            return f"{self._progress.play}-{taken.number + 1}"
        return f"{self._run}-{next(self._numbers)}"

    def _dated(self, events: list[Occurrence]) -> list[Occurrence]:
        """Gives each visit that was cut short the time at which its object was last seen."""
        return [
            each | {"captured_at": iso_time(self._seen_at[each["track_id"]])}
            if each.get("cut")
            else each
            for each in events
        ]

    def _close(self, events: list[Occurrence]) -> None:
        if closing := self._closing(events):
            closing = with_id(closing, f"{self._run}-{next(self._numbers)}")
            self._last_event = closing["events"][-1]["id"]
            self._publisher.publish(closing, None)
        self._remember()

    def _closing(self, events: list[Occurrence]) -> dict[str, Any] | None:
        """The event that ends these visits. It repeats the last frame, without its objects."""
        if not (events and (last := self._last)):
            return None
        nothing = Scene(last.scene.seconds, last.scene.found[:0], np.ones(0, bool))
        seen_at = max(self._seen_at[each["track_id"]] for each in events)
        closing = last._replace(captured_at=seen_at, scene=nothing, still=False)
        return closing.to_dict() | {"events": self._dated(events)}

    def _remember(self) -> None:
        self._publisher.remember(self.stream.id, self._state)

    def _state(self) -> StreamState:
        if self._held and self._held.before:
            return self._held.before
        has_played = self._progress and self._progress.frames
        return StreamState(
            next_track_id=self._reserved_to,
            counts=list(self.pipeline.totals.items()),
            places=self.pipeline.places,
            directions=self.pipeline.directions,
            last_event=self._last_event,
            closing=self._closing(self.pipeline.open_visits()),
            progress=self._progress.model_copy() if self._progress and has_played else None,
            model=self.model.name,
            secret=self._secret,
        )

"""Keeping each tracked object's attributes up to date, with a pipeline's second stages."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.attributes import Attribute, joined_attributes
from boxcar.core.detections import Detections, joined
from boxcar.core.second_stage import SecondStage
from boxcar.streams.stages.readings import readings_of
from boxcar.streams.stages.stage import Occurrence, Scene
from boxcar.streams.stages.values import LARGER_VIEW_RATIO, Reading, Value, value_of
from boxcar.streams.stages.where import Where, matches
from boxcar.vision.crop_request import CropRequest

_MAX_ROUTINE = 64  # objects in one frame that are classified only because their time has come
_MIN_SECONDS_APART, _SECONDS_TO_RETRY, _MIN_SECONDS_UNSEEN = 0.25, 1.0, 0.35
_CUT_OFF_WEIGHT, _EDGE_PIXELS = 0.25, 2  # the weight of a box at the picture's edge
_TIMESTAMP_SLACK = 0.01

Changes = dict[int, dict[str, Any]]
"""By track, the value that each changed attribute had before. It is None if there was none."""


class _Attempt(NamedTuple):
    """The last time that a second stage was run on a track."""

    seconds: float
    largest: float
    """The track's largest size in any attempt so far."""
    has_failed: bool = False


@dataclass
class _TrackState:
    """One track's attribute values, and what decides when it is classified again."""

    values: dict[str, Value] = field(default_factory=dict)
    attempts: dict[str, _Attempt] = field(default_factory=dict)
    """The last attempt of each top-level second stage, by its key."""
    seen_at: float = math.inf
    size: float = 0
    returned_at: float = -math.inf
    """When it last came back into sight."""
    moved_at: float = -math.inf
    """When it was last seen in a frame that the motion gate did not find still."""
    before: dict[str, tuple[object, Any]] = field(default_factory=dict)
    """The identity and the value that each attribute had before the readings of this frame."""


class Crops(NamedTuple):
    """One frame's request to the second stages."""

    request: CropRequest
    track_ids: list[int]
    """The track of each of its first rows."""
    stages: Sequence[SecondStage]

    @property
    def objects(self) -> int:
        """The number of objects that are cropped."""
        return len({row for rows in self.request.due.values() for row in rows})

    def encode(self, frame: Pixels) -> bytes:
        return self.request.encode(frame, self.stages)


class TrackAttributes:
    """Decides which tracks are classified in each frame, and holds their values.

    For each scene, the caller asks what is `due`, sends that, and reports with `add` or `fail`.
    `Pipeline.finish` then gives the scene its values. A track is due when it is confirmed, at each
    of its events, every `every` seconds, when it has grown, when it is back in sight, and a second
    after a reading that disagrees with its value.
    """

    def __init__(self) -> None:
        self._stages: Sequence[SecondStage] = ()
        self._tracks: dict[int, _TrackState] = {}
        self._phrases: Sequence[str] = ()
        """What a detector with text prompts is asked for."""
        self._previous_seconds = 0.0
        """The time of the previous scene."""

    def use_stages(self, stages: Sequence[SecondStage], phrases: Sequence[str] = ()) -> None:
        """Takes the live version's stages, and forgets the values of those that are gone."""
        if stages != self._stages:
            gone = {key for key, _ in _kinds_of(self._stages) - _kinds_of(stages)}
            for tracked in self._tracks.values():
                tracked.attempts.clear()
                for key in gone:
                    tracked.values.pop(key, None)
                    tracked.before.pop(key, None)
        self._stages, self._phrases = stages, phrases

    def due(self, scene: Scene, is_still: bool = False) -> Crops | None:
        """The crops to send before the scene is published, if there are any."""
        found, rows = scene.found, self._update_tracks(scene, is_still)
        with_events = {event["track_id"] for event in scene.events}
        confirmed = {track.id for track in scene.seen if track.is_confirmed}
        due = {}
        for stage in (each for each in self._stages if each.parent is None and not each.shares):
            wanted, urgent, routine = stage.wants(found.class_ids, found.boxes), [], []
            for place, (track_id, row) in enumerate(rows.items()):
                if not (wanted[row] and track_id in confirmed):
                    continue
                tracked = self._tracks[track_id]
                if track_id in with_events or stage.key not in tracked.attempts:
                    urgent.append(place)
                elif _is_due_again(tracked, stage):
                    routine.append((tracked.attempts[stage.key].seconds, place))
            places = [*urgent, *(place for _, place in sorted(routine)[:_MAX_ROUTINE])]
            if places:
                due[stage.key] = places[: stage.max_crops]
        if not due:
            return None
        # An object in an ignored zone may still own a part that lies within a track's box.
        objects = joined([found[list(rows.values())], *scene.ignored])
        return Crops(CropRequest(objects, due, self._phrases), list(rows), self._stages)

    def add(self, crops: Crops, answer: Detections) -> None:
        """Adds the second stages' answer to the tracks' values."""
        for stage, row, tracked in self._record_attempt(crops, has_failed=False):
            for each, attribute in readings_of(answer, np.array([row]), stage, crops.stages):
                _add_reading(tracked, each, Reading(attribute, tracked.seen_at, tracked.size))

    def fail(self, crops: Crops) -> None:
        """Records that the crops got no answer. Their tracks are due again in a second."""
        self._record_attempt(crops, has_failed=True)

    @property
    def is_failing(self) -> bool:
        """Whether the last attempt failed for any track."""
        attempts = (each for tracked in self._tracks.values() for each in tracked.attempts.values())
        return any(attempt.has_failed for attempt in attempts)

    def qualifies(self, track_id: int, where: Where) -> bool:
        """Whether a track has these values. It has none until it has been classified."""
        if not where:
            return True
        readings = {key: value.current for key, value in self._values_of(track_id).items()}
        texts = {key: at.text for key, at in readings.items() if at.attribute.scores is not None}
        return matches(where, texts)

    def take_changes(self) -> Changes:
        """Returns the values that have changed since the last call, and forgets the changes."""
        changes: Changes = defaultdict(dict)
        for track_id, tracked in self._tracks.items():
            for key, (identity, value) in tracked.before.items():
                now = tracked.values[key]
                if now.identity != identity and (value or now.current.text):
                    changes[track_id][key] = value
            tracked.before = {}
        return changes

    def annotate(self, scene: Scene) -> None:
        """Gives the scene's objects and events their tracks' values. Call it once for a scene."""
        scene.events = self.annotated(scene.events)
        by_key: dict[str, dict[int, Attribute]] = defaultdict(dict)
        for row, track_id in enumerate(scene.track_ids or ()):
            for key, value in self._values_of(track_id).items():
                by_key[key][row] = value.current.attribute
        attributes = {key: _column(by_key[key], len(scene.found)) for key in sorted(by_key)}
        scene.found = replace(scene.found, attributes=attributes)
        for track in scene.lost:
            self._tracks.pop(track.id, None)

    def annotated(self, events: list[Occurrence]) -> list[Occurrence]:
        """Returns the events, each with its track's current attributes."""
        return [event | self._attributes_of(event["track_id"]) for event in events]

    def pause(self) -> None:
        for tracked in self._tracks.values():
            tracked.seen_at = -math.inf

    def end(self) -> None:
        self._tracks = {}

    def _update_tracks(self, scene: Scene, is_still: bool) -> dict[int, int]:
        """Notes the tracks that the scene shows clearly, and returns the best row of each."""
        rows: dict[int, int] = {}
        for row, track_id in enumerate(scene.track_ids or ()):
            if track_id and scene.passes[row]:
                rows.setdefault(track_id, row)
        sizes = _sizes_of(scene.found).tolist()
        for track in (each for each in scene.seen if each.id in rows or each.id in self._tracks):
            tracked, now = self._tracks.setdefault(track.id, _TrackState()), track.seen_at
            was_missed = tracked.seen_at < self._previous_seconds
            if was_missed and now - tracked.seen_at >= _MIN_SECONDS_UNSEEN:
                tracked.returned_at = now
                for value in tracked.values.values():
                    value.mark_unverified(now)
            tracked.seen_at = now
            if track.id in rows:
                tracked.size = sizes[rows[track.id]]
            if not is_still:
                tracked.moved_at = now
        self._previous_seconds = scene.seconds
        return rows

    def _record_attempt(
        self, crops: Crops, has_failed: bool
    ) -> list[tuple[SecondStage, int, _TrackState]]:
        """Records the attempt. Returns each stage and row that was asked for, with its track."""
        asked = []
        for stage in (each for each in crops.stages if each in self._stages):
            for row in crops.request.due.get(stage.model, ()):
                if tracked := self._tracks.get(crops.track_ids[row]):
                    last = tracked.attempts.get(stage.model)
                    largest = max(tracked.size, last.largest) if last else tracked.size
                    tracked.attempts[stage.model] = _Attempt(tracked.seen_at, largest, has_failed)
                    asked.append((stage, row, tracked))
        return asked

    def _values_of(self, track_id: int | None) -> dict[str, Value]:
        tracked = self._tracks.get(track_id or 0)
        return tracked.values if tracked else {}

    def _attributes_of(self, track_id: int) -> Occurrence:
        values = sorted(self._values_of(track_id).items())
        shown = {key: value for key, each in values if (value := each.current.attribute.to_dict(0))}
        return {"attributes": shown} if shown else {}


def _kinds_of(stages: Sequence[SecondStage]) -> set[tuple[str, str]]:
    return {(stage.key, stage.task) for stage in stages}


def _is_due_again(tracked: _TrackState, stage: SecondStage) -> bool:
    """Whether it is time to run a stage on a track again."""
    last = tracked.attempts[stage.key]
    waited = tracked.seen_at - last.seconds + _TIMESTAMP_SLACK
    if last.has_failed:
        return waited >= _SECONDS_TO_RETRY
    if tracked.size >= LARGER_VIEW_RATIO * last.largest or tracked.returned_at > last.seconds:
        return waited >= _MIN_SECONDS_APART
    recheck = min((value.recheck_after for value in tracked.values.values()), default=math.inf)
    if recheck < math.inf:
        return waited >= min(stage.every, recheck)
    return waited >= stage.every and tracked.moved_at > last.seconds


def _add_reading(tracked: _TrackState, stage: SecondStage, reading: Reading) -> None:
    value = tracked.values.get(stage.key)
    if stage.gives != "vector":
        before = (value.identity, value.current.text or None) if value else (None, None)
        tracked.before.setdefault(stage.key, before)
    if value:
        value.add(reading)
    else:
        tracked.values[stage.key] = value_of(stage, reading)


def _column(by_row: dict[int, Attribute], count: int) -> Attribute:
    """Joins the rows' values into one attribute of `count` rows. The other rows are empty."""
    # After a new version, older tracks may hold embeddings of another length.
    shape = by_row[max(by_row)].values.shape
    rows = [row for row, each in by_row.items() if each.values.shape == shape]
    return joined_attributes([by_row[row] for row in rows]).spread(np.array(rows), count)


def _sizes_of(found: Detections) -> Array:
    """Returns each box's size, as a measure of how much of its object can be seen."""
    starts, ends = found.boxes[:, :2], found.boxes[:, 2:]
    is_cut = np.minimum(starts, found.size - ends).min(axis=1) < _EDGE_PIXELS
    return np.asarray(np.sqrt((ends - starts).prod(axis=1)) * np.where(is_cut, _CUT_OFF_WEIGHT, 1))

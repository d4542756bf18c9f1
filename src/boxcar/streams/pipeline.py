"""Turns a video's detections into tracks, events and counts, for streams and `boxcar detect`."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.client.description import Description
from boxcar.core.detections import Detections, roots_of
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.geometry import Resize
from boxcar.core.options import Options, folded
from boxcar.core.second_stage import SKIP_STAGES, STAGES_PARAMETER
from boxcar.streams.stages.attributes import TrackAttributes
from boxcar.streams.stages.collecting import Collector
from boxcar.streams.stages.counts import Counts, Series
from boxcar.streams.stages.ignoring import IgnoredArea
from boxcar.streams.stages.lines import LineWatcher
from boxcar.streams.stages.places import Place, places_of
from boxcar.streams.stages.settings import Tracking
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.tracking import Tracker
from boxcar.streams.stages.zones import ZoneWatcher
from boxcar.streams.stream import Stream

_MAX_EXTRA_DETECTIONS = 100
_DEFAULT_SIZE = (16, 9)  # until a frame has come


class Thresholds:
    """Lowers a request's thresholds, and picks out the rows that meet the original ones.

    The tracker and the collector use low-scoring detections that the stream does not publish.
    """

    def __init__(self, parameters: Mapping[str, str], options: Options, floor: float) -> None:
        """`options` are the parsed `parameters`, and `floor` is the lowest score to ask for."""
        self._options, self._by_class = options, dict(options.class_confidence)
        lowered = {
            "confidence": str(min(floor, options.lowest_confidence)),
            "class_confidence": "",
            "max_detections": str(options.max_detections + _MAX_EXTRA_DETECTIONS),
        }
        replaced = set(map(folded, lowered))
        self.parameters = {k: v for k, v in parameters.items() if folded(k) not in replaced}
        self.parameters |= lowered

    def passed_by(self, found: Detections) -> NDArray[np.bool_]:
        """Returns a mask of the rows that the stream's own options would have given."""
        default = self._options.confidence
        minimums = [self._by_class.get(class_id, default) for class_id in found.class_ids.tolist()]
        passes = found.scores >= np.array(minimums, np.float32)
        if len(found) > self._options.max_detections:
            passes &= passes.cumsum() <= self._options.max_detections
        return passes if found.parents is None else passes[roots_of(found)]


class FramePlan(NamedTuple):
    """How to send a stream's frames to one version of its detector."""

    parameters: Mapping[str, str]
    """The request's options."""
    thresholds: Thresholds | None
    """Set if `parameters` have lower thresholds than the stream's own."""
    resize: Resize | None
    """What a frame may be shrunk to. None if it must stay whole, as crops are taken from it."""
    options: Options
    """The stream's own options, with the detector's defaults."""
    description: Description
    """The detector, with the stream's own phrases if it takes text prompts."""
    crops_tracks: bool = False
    """Whether second stages run for each track, and not for each frame."""

    @property
    def takes_windows(self) -> bool:
        """Whether a part of a frame can be detected alone."""
        has_children = any(stage.gives == "objects" for stage in self.description.then)
        is_plain = not (self.options.region or has_children)
        return bool(is_plain and self.resize and self.resize.takes_windows)

    def asks_as(self, other: FramePlan) -> bool:
        """Whether both send the same options to the same detector."""
        return (self.parameters, self.description) == (other.parameters, other.description)


class Pipeline:
    """Runs one video's detections through its stages, frame by frame. It does no I/O.

        ignored areas -> tracker -> zones and lines -> collector

    A stream's `Reporter` owns one, and so does `boxcar detect`. Calling it with a frame's
    detections returns a `Scene` with that frame's tracks and events. If the detector has second
    stages, the caller then sends the crops that `attributes` asks for, and calls `finish`.

    It holds the stages, the counts, and the `places` that give zones and lines their ids. `adopt`
    applies new settings and keeps every stage that is still wanted, so an edit loses no track and
    counts nobody again.
    """

    def __init__(
        self,
        stream: Stream,
        counts: Counts | None = None,
        places: Sequence[Place] = (),
        directions: Mapping[str, tuple[str, str]] | None = None,
        next_track_id: int = 1,
    ) -> None:
        """The other arguments restore what an earlier run of this stream stored."""
        self._counts, self._tracker = counts or Counts(), Tracker(Tracking(), next_track_id)
        self._stages: dict[Hashable, Stage] = {}
        self._directions = dict(directions or {})
        # Counts whose place was not stored are matched to a zone or a line by name.
        known = {place.key for place in places}
        counted = dict.fromkeys(series.place_key for series in self._counts.totals)
        missing = [Place(kind, id, id) for kind, id in counted if (kind, id) not in known]
        self.places = [*places, *missing]
        self._size, self.attributes = _DEFAULT_SIZE, TrackAttributes()
        self._is_paused = False
        self._seconds = self._paused_seconds = 0.0
        self.stream = stream
        self.adopt(stream)

    def adopt(self, stream: Stream) -> list[Occurrence]:
        """Applies new settings. Returns the closing events of the zones and lines that are gone.

        A zone or a line that is moved or renamed keeps its visits and its counts.
        """
        counted = {series.place_key for series in self._counts.totals}
        before = [each for each in self.places if not each.is_deleted or each.key in counted]
        self.stream, self.places = stream, places_of(stream, before)
        self._min_score = _min_score_for(stream)
        self._labels: Sequence[str] | None = None
        self._frame_plan: tuple[Description, FramePlan] | None = None

        old, stages = self._stages, dict[Hashable, Stage]()
        for zone in stream.zones.values():
            if zone.ignore:
                stages[IgnoredArea, repr(zone)] = IgnoredArea(zone)
        if tracking := stream.tracking:
            self._tracker.settings = tracking
            stages[Tracker] = self._tracker
        for place in self.places:
            if not place.is_deleted and (watcher := self._watcher_for(place, old.get(place.key))):
                stages[place.key] = watcher
        if rules := stream.collect:
            stages[rules] = old.get(rules) or Collector(rules)
        self._stages = stages
        return self._end_stages([stage for key, stage in old.items() if key not in stages])

    def _watcher_for(self, place: Place, existing: Stage | None) -> Stage | None:
        """Updates or makes the stage of a zone or a line. An ignored zone has none."""
        if place.kind == "line":
            line = self.stream.lines[place.name]
            if not isinstance(existing, LineWatcher):
                return LineWatcher(place, line, self._directions.pop(place.id, None))
            existing.change(place, line)
            return existing
        zone = self.stream.zones[place.name]
        if zone.ignore:
            return None
        if not isinstance(existing, ZoneWatcher):
            return ZoneWatcher(place, zone, self.attributes.qualifies)
        existing.change(place, zone)
        return existing

    @property
    def next_track_id(self) -> int:
        return self._tracker.next_id

    @property
    def totals(self) -> Mapping[Series, int]:
        return self._counts.totals

    @property
    def directions(self) -> dict[str, tuple[str, str]]:
        """The two direction names of each line that has seen a frame, by the line's id."""
        lines = (each for each in self._stages.values() if isinstance(each, LineWatcher))
        return {each.place.id: each.directions for each in lines if each.directions}

    def frame_plan(self, description: Description) -> FramePlan:
        """Returns how to send frames to this detector.

        Raises `RequestError` for an option or a class that the detector would refuse.
        """
        if self._frame_plan is None or self._frame_plan[0] is not description:
            asked = description.asked_for(self.stream.options)
            self.use_labels(asked.labels)
            self._frame_plan = description, self._plan_frames(asked)
        return self._frame_plan[1]

    def _plan_frames(self, description: Description) -> FramePlan:
        try:
            self.stream.check_suits(description)
            options = description.options_for(self.stream.options)
        except UsageError as error:
            raise RequestError(str(error)) from None
        thresholds, resize = None, description.resize
        # A user's own model, which has no labels, may not pass lower thresholds on.
        if self._min_score is not None and description.labels:
            thresholds = Thresholds(self.stream.parameters, options, self._min_score)
        parameters = (thresholds or self.stream).parameters
        self.attributes.use_stages(
            description.then, description.labels if description.has_prompts else ()
        )
        if description.then and self.stream.tracking:
            parameters = parameters | {STAGES_PARAMETER: SKIP_STAGES}
            return FramePlan(
                parameters, thresholds, resize, options, description, crops_tracks=True
            )
        resize = None if description.then else resize
        return FramePlan(parameters, thresholds, resize, options, description)

    def use_labels(self, labels: Sequence[str]) -> None:
        """Sets the detector's class names. Raises `RequestError` if a stage names another class."""
        if labels is not self._labels and labels != self._labels:
            for stage in self._stages.values():
                stage.use_labels(labels)
        self._labels = labels

    def __call__(
        self, found: Detections, seconds: float, thresholds: Thresholds | None = None
    ) -> Scene:
        """Runs one frame through the stages. `thresholds` are those that it was detected with."""
        passes = thresholds.passed_by(found) if thresholds else np.ones(len(found), bool)
        if self._is_paused:  # the stages' clock stands still in a pause
            self._paused_seconds += seconds - self._seconds
        self._is_paused, self._seconds, self._size = False, seconds, found.size
        scene = Scene(seconds - self._paused_seconds, found, passes)
        for stage in self._stages.values():
            stage(scene)
        self._counts.add(each for each in scene.events if not self._awaits_attributes(each))
        return scene

    def finish(self, scene: Scene) -> None:
        """Adds the tracks' attributes and `changed` events to a scene whose crops are answered."""
        if previous := self.attributes.take_changes():
            changed = [event for zone in self._zones() for event in zone.changes(previous, scene)]
            self._counts.add(changed)
            scene.events = [*changed, *scene.events]
        scene.events = self._without_rejected_crossings(scene.events, self._stages.values())
        self._counts.add(filter(self._awaits_attributes, scene.events))
        self.attributes.annotate(scene)

    def pause(self) -> None:
        """Stops the clock while a camera is paused. Visits stay open, as their objects may stay."""
        self._is_paused = True
        self.attributes.pause()
        for stage in self._stages.values():
            stage.pause()

    def end(self) -> list[Occurrence]:
        """Ends all tracks when the frames stop. Returns a `left` for each open visit."""
        self._seconds = self._paused_seconds = 0.0
        return self._end_stages(self._stages.values())

    def open_visits(self) -> list[Occurrence]:
        """Returns the `left` that each visit would get if the frames stopped now."""
        events = [event for zone in self._zones() for event in zone.open_visits()]
        return self.attributes.annotated(events)

    def counts(self) -> dict[str, Any]:
        """Returns the counts of the zones and lines, as a stream's status shows them."""
        known, lines = self.directions, self.stream.lines
        directions = {
            place.name: known.get(place.id) or lines[place.name].directions_in(self._size)
            for place in self.places
            if place.kind == "line" and not place.is_deleted
        }
        counts = self._counts.to_dict(self.stream, self.places, directions)
        if self._is_paused:  # its visits are open, but nobody is seen
            for zone in counts["zones"].values():
                zone["occupancy"] = 0
        return counts

    def _zones(self) -> list[ZoneWatcher]:
        return [each for each in self._stages.values() if isinstance(each, ZoneWatcher)]

    def _awaits_attributes(self, event: Occurrence) -> bool:
        """Whether it is a crossing that cannot be counted until its object is classified."""
        return "line" in event and bool(self.stream.lines[event["line"]].where)

    def _without_rejected_crossings(
        self, events: list[Occurrence], stages: Collection[Stage]
    ) -> list[Occurrence]:
        """Applies the lines' `where`. That comes last, as a crossing object is classified anew."""
        lines = [each for each in stages if isinstance(each, LineWatcher)]
        qualifies = self.attributes.qualifies
        return [each for each in events if not any(at.rejects(each, qualifies) for at in lines)]

    def _end_stages(self, stages: Collection[Stage]) -> list[Occurrence]:
        events: list[Occurrence] = []
        for stage in stages:
            events += self._without_rejected_crossings(stage.end(), [stage])
        events = self.attributes.annotated(events)
        if self._tracker in stages:
            self.attributes.end()
        self._counts.add(events)
        return events


def _min_score_for(stream: Stream) -> float | None:
    """The lowest score that the tracker or the collector uses. None if neither needs low ones."""
    if stream.tile:  # merging tiles could join a low-scoring piece to a box that is published
        return None
    scores = []
    if stream.tracking:
        scores.append(stream.tracking.confidence)
    if stream.collect and stream.collect.unsure:
        scores.append(stream.collect.unsure[0])
    return min(scores, default=None)

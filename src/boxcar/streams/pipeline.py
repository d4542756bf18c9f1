"""From a video's detections to its tracks, events and counts. Streams and `detect` both run it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxcar.client.description import Description
from boxcar.core.detections import Detections, roots_of
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.geometry import Region, Resize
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

_MAX_UNSURE = 100
_USUAL_SIZE = (16, 9)  # until a frame has come


class Thresholds:
    """Asks the detector for lower scores than a stream publishes, and tells the two apart."""

    def __init__(self, parameters: Mapping[str, str], options: Options, floor: float) -> None:
        """`options` are what `parameters` come to. Scores from `floor` up are wanted too."""
        self._options, self._by_class = options, dict(options.class_confidence)
        lowered = {
            "confidence": str(min(floor, options.lowest_confidence)),
            "class_confidence": "",
            "max_detections": str(options.max_detections + _MAX_UNSURE),
        }
        replaced = set(map(folded, lowered))
        self.parameters = {k: v for k, v in parameters.items() if folded(k) not in replaced}
        self.parameters |= lowered

    def passed_by(self, found: Detections) -> NDArray[np.bool_]:
        """The rows that the stream's own options would have given."""
        usual = self._options.confidence
        least = [self._by_class.get(class_id, usual) for class_id in found.class_ids.tolist()]
        passes = found.scores >= np.array(least, np.float32)
        if len(found) > self._options.max_detections:
            passes &= passes.cumsum() <= self._options.max_detections
        return passes if found.parents is None else passes[roots_of(found)]


class Asking(NamedTuple):
    parameters: Mapping[str, str]
    thresholds: Thresholds | None
    """The lower thresholds that the parameters hold, if a stage needs any."""
    resize: Resize | None
    """What a frame may be shrunk to. None if it must stay whole, as crops are taken from it."""
    region: Region
    crops_tracks: bool = False
    """Whether second stages run for each track, and not for each frame."""


class Pipeline:
    """The stages that one stream's frames pass through in order, with their counts and tracks."""

    def __init__(
        self,
        stream: Stream,
        counts: Counts | None = None,
        places: Sequence[Place] = (),
        directions: Mapping[str, tuple[str, str]] | None = None,
        next_track_id: int = 1,
    ) -> None:
        """The other arguments are where an earlier run of this stream left off."""
        self._counts, self._tracker = counts or Counts(), Tracker(Tracking(), next_track_id)
        self._stages: dict[Hashable, Stage] = {}
        self._directions = dict(directions or {})
        # A place that has counts and is not among `places` is found by its name, just this once.
        known = {each[:2] for each in places}
        lost = dict.fromkeys(key[:2] for key in self._counts.totals if key[:2] not in known)
        self.places = [*places, *(Place(kind, id, id) for kind, id in lost)]
        self._size, self.attributes = _USUAL_SIZE, TrackAttributes()
        self._is_paused = False
        self._seconds = self._paused_seconds = 0.0
        self.stream = stream
        self.adopt(stream)

    def adopt(self, stream: Stream) -> list[Occurrence]:
        """Takes new settings. Returns the events that end the zones and lines which are gone.

        One that is moved or renamed goes on, with its visits and its counts.
        """
        old, counted = self._stages, {series[:2] for series in self._counts.totals}
        before = [each for each in self.places if not each.is_deleted or each[:2] in counted]
        self.places = places_of(stream, before)
        wanted: dict[Hashable, Callable[[], Stage]] = {}
        tracking, collect = stream.tracking, stream.collect
        for zone in stream.zones.values():
            if zone.ignore:
                wanted[IgnoredArea, repr(zone)] = partial(IgnoredArea, zone)
        if tracking:
            self._tracker.settings, wanted[Tracker] = tracking, lambda: self._tracker
        for place in (each for each in self.places if not each.is_deleted):
            kept = old.get(key := place[:2])
            if place.kind == "line":
                line = stream.lines[place.name]
                wanted[key] = partial(
                    LineWatcher, place, line, self._directions.pop(place.id, None)
                )
                if isinstance(kept, LineWatcher):
                    kept.change(place, line)
            elif not (zone := stream.zones[place.name]).ignore:
                wanted[key] = partial(ZoneWatcher, place, zone, self.attributes.qualifies)
                if isinstance(kept, ZoneWatcher):
                    kept.change(place, zone)
        if collect:
            wanted[collect] = partial(Collector, collect)
        floors = [tracking.confidence] if tracking else []
        floors += collect.unsure[:1] if collect and collect.unsure else ()
        # Between tiles, an unsure piece could be merged into a box that is published.
        self._floor = None if stream.tile else min(floors, default=None)

        self.stream = stream
        self._labels: Sequence[str] | None = None
        self._asking: tuple[Description, Asking] | None = None
        self._stages = {key: old.pop(key) if key in old else make() for key, make in wanted.items()}
        return self._ended(old.values())

    @property
    def next_track_id(self) -> int:
        return self._tracker.next_id

    @property
    def totals(self) -> Mapping[Series, int]:
        return self._counts.totals

    @property
    def directions(self) -> dict[str, tuple[str, str]]:
        """Those of each line that has seen a frame, by its id."""
        lines = (each for each in self._stages.values() if isinstance(each, LineWatcher))
        return {each.place.id: each.directions for each in lines if each.directions}

    def asking(self, description: Description) -> Asking:
        """How to send this detector a frame.

        Raises `RequestError` for an option or a class that the detector would refuse.
        """
        self.use_labels(description.labels)
        if self._asking is None or self._asking[0] is not description:
            self._asking = description, self._asking_of(description)
        return self._asking[1]

    def _asking_of(self, description: Description) -> Asking:
        try:
            self.stream.check_where(description.then)
            options = description.options_for(self.stream.options)
        except UsageError as error:
            raise RequestError(str(error)) from None
        thresholds, resize = None, description.resize
        if self._floor is not None and description.labels:  # an own model may not pass them on
            thresholds = Thresholds(self.stream.parameters, options, self._floor)
        parameters = (thresholds or self.stream).parameters
        self.attributes.use_stages(description.then)
        if description.then and self.stream.tracking:
            parameters = parameters | {STAGES_PARAMETER: SKIP_STAGES}
            return Asking(parameters, thresholds, resize, options.region, crops_tracks=True)
        return Asking(parameters, thresholds, None if description.then else resize, options.region)

    def use_labels(self, labels: Sequence[str]) -> None:
        """Call before a frame. Raises `RequestError` if a stage names a class not among these."""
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
        """Gives a scene its tracks' attributes and their changes, once its crops are answered."""
        if previous := self.attributes.take_changes():
            changed = [event for zone in self._zones() for event in zone.changes(previous, scene)]
            self._counts.add(changed)
            scene.events = [*changed, *scene.events]
        scene.events = self._qualified(scene.events, self._stages.values())
        self._counts.add(filter(self._awaits_attributes, scene.events))
        self.attributes.annotate(scene)

    def pause(self) -> None:
        """Call when a camera is let go. Its visits stay open, as their objects may stay."""
        self._is_paused = True
        self.attributes.pause()
        for stage in self._stages.values():
            stage.pause()

    def end(self) -> list[Occurrence]:
        """Call when the frames stop, so that every `entered` gets its `left`."""
        self._seconds = self._paused_seconds = 0.0
        return self._ended(self._stages.values())

    def open_visits(self) -> list[Occurrence]:
        """The `left` that each visit would get if the frames stopped now."""
        events = [event for zone in self._zones() for event in zone.open_visits()]
        return self.attributes.annotated(events)

    def counts(self) -> dict[str, Any]:
        known, lines = self.directions, self.stream.lines
        directions = {
            place.name: known.get(place.id) or lines[place.name].directions_in(self._size)
            for place in self.places
            if place.kind == "line" and not place.is_deleted
        }
        counts = self._counts.to_dict(self.stream, self.places, directions)
        for zone in counts["zones"].values() if self._is_paused else ():
            zone["occupancy"] = 0  # nobody is seen
        return counts

    def _zones(self) -> list[ZoneWatcher]:
        return [each for each in self._stages.values() if isinstance(each, ZoneWatcher)]

    def _awaits_attributes(self, event: Occurrence) -> bool:
        return "line" in event and bool(self.stream.lines[event["line"]].where)

    def _qualified(self, events: list[Occurrence], stages: Collection[Stage]) -> list[Occurrence]:
        """A line's `where` is applied last, as an object is classified again when it crosses."""
        lines = [each for each in stages if isinstance(each, LineWatcher)]
        qualifies = self.attributes.qualifies
        return [each for each in events if not any(at.rejects(each, qualifies) for at in lines)]

    def _ended(self, stages: Collection[Stage]) -> list[Occurrence]:
        events = [each for stage in stages for each in self._qualified(stage.end(), [stage])]
        events = self.attributes.annotated(events)
        if self._tracker in stages:
            self.attributes.end()
        self._counts.add(events)
        return events

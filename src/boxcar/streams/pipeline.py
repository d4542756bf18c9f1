"""From a video's detections to its tracks, events and counts. Streams and `detect` both run it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxcar.client.asynchronous import Description
from boxcar.core.detections import Detections
from boxcar.core.errors import RequestError, UsageError
from boxcar.core.options import Options, folded
from boxcar.streams.stages.collecting import Collector
from boxcar.streams.stages.counts import Counts
from boxcar.streams.stages.ignoring import IgnoredArea
from boxcar.streams.stages.lines import LineWatcher
from boxcar.streams.stages.settings import Tracking
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.tracking import Tracker
from boxcar.streams.stages.zones import ZoneWatcher
from boxcar.streams.stream import Stream

_MAX_UNSURE = 100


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
        return passes


class Pipeline:
    def __init__(self, stream: Stream) -> None:
        self._counts, self._tracker = Counts(), Tracker(Tracking())
        self._stages: dict[Hashable, Stage] = {}
        self.adopt(stream)

    def adopt(self, stream: Stream) -> list[Occurrence]:
        """Keeps each stage whose settings are the same. Returns the events that end the others."""
        wanted: dict[Hashable, Callable[[], Stage]] = {}
        zones, tracking, collect = stream.zones.items(), stream.tracking, stream.collect
        wanted |= {zone: partial(IgnoredArea, zone) for _, zone in zones if zone.ignore}
        if tracking:
            self._tracker.settings, wanted[Tracker] = tracking, lambda: self._tracker
        wanted |= {each: partial(ZoneWatcher, *each) for each in zones if not each[1].ignore}
        wanted |= {each: partial(LineWatcher, *each) for each in stream.lines.items()}
        if collect:
            wanted[collect] = partial(Collector, collect)
        floors = [tracking.confidence] if tracking else []
        floors += collect.unsure[:1] if collect and collect.unsure else ()
        # Between tiles, an unsure piece could be merged into a box that is published.
        self._floor = None if stream.tile else min(floors, default=None)

        self.stream, old = stream, self._stages
        self._labels: Sequence[str] | None = None
        self._thresholds: tuple[Description, Thresholds] | None = None
        self._stages = {key: old.pop(key) if key in old else make() for key, make in wanted.items()}
        events = self._counted([event for stage in old.values() for event in stage.end()])
        self._counts.keep_only(stream)
        return events

    def thresholds(self, description: Description) -> Thresholds | None:
        """The lower thresholds to detect with, or None if no stage needs any.

        Raises `RequestError` for an option or a class that the detector would refuse.
        """
        self.use_labels(description.labels)
        if self._floor is None:
            return None
        if self._thresholds is None or self._thresholds[0] is not description:
            try:
                options = description.options_for(self.stream.options)
            except UsageError as error:
                raise RequestError(str(error)) from None
            self._thresholds = description, Thresholds(self.stream.parameters, options, self._floor)
        return self._thresholds[1]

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
        scene = Scene(seconds, found, passes)
        for stage in self._stages.values():
            stage(scene)
        self._counted(scene.events)
        return scene

    def end(self) -> list[Occurrence]:
        """Call when the frames stop, so that every `entered` gets its `left`."""
        return self._counted([event for stage in self._stages.values() for event in stage.end()])

    def counts(self) -> dict[str, Any]:
        return self._counts.to_dict(self.stream)

    def _counted(self, events: list[Occurrence]) -> list[Occurrence]:
        self._counts.add(events)
        return events

"""A stream's stages, in their order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxcar.core.detections import Detections
from boxcar.streams.stages.collecting import Collector
from boxcar.streams.stages.ignoring import IgnoredArea
from boxcar.streams.stages.lines import LineWatcher
from boxcar.streams.stages.settings import StageSettings, Tracking
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.tracking import Tracker
from boxcar.streams.stages.zones import ZoneWatcher


def counts_objects(settings: StageSettings) -> bool:
    return bool(settings.lines) or any(not zone.ignore for zone in settings.zones.values())


def tracking_of(settings: StageSettings) -> Tracking | None:
    """Zones and lines need tracks, so they turn tracking on."""
    return settings.track or (Tracking() if counts_objects(settings) else None)


class Pipeline:
    def __init__(self) -> None:
        self.floor: float | None = None
        """The lowest score that a stage has a use for."""
        self._tracker = Tracker(Tracking())
        self._stages: dict[Hashable, Stage] = {}
        self._labels: Sequence[str] | None = None

    def adopt(self, settings: StageSettings) -> list[Occurrence]:
        """A stage whose settings are the same goes on. Returns what the others leave open."""
        wanted: dict[Hashable, Callable[[], Stage]] = {}
        zones, tracking, collect = settings.zones.items(), tracking_of(settings), settings.collect
        wanted |= {zone: partial(IgnoredArea, zone) for _, zone in zones if zone.ignore}
        if tracking:
            self._tracker.settings, wanted[Tracker] = tracking, lambda: self._tracker
        wanted |= {each: partial(ZoneWatcher, *each) for each in zones if not each[1].ignore}
        wanted |= {each: partial(LineWatcher, *each) for each in settings.lines.items()}
        if collect:
            wanted[collect] = partial(Collector, collect)
        floors = [tracking.confidence] if tracking else []
        floors += collect.unsure[:1] if collect and collect.unsure else ()
        self.floor = min(floors, default=None)

        old, self._labels = self._stages, None
        self._stages = {key: old.pop(key) if key in old else make() for key, make in wanted.items()}
        return [event for stage in old.values() for event in stage.end()]

    def use_labels(self, labels: Sequence[str]) -> None:
        """Before a frame. Raises `RequestError` if a stage names a class that is not in these."""
        if labels is not self._labels and labels != self._labels:
            for stage in self._stages.values():
                stage.use_labels(labels)
        self._labels = labels

    def __call__(
        self, found: Detections, seconds: float, passes: NDArray[np.bool_] | None = None
    ) -> Scene:
        scene = Scene(seconds, found, np.ones(len(found), bool) if passes is None else passes)
        for stage in self._stages.values():
            stage(scene)
        return scene

    def end(self) -> list[Occurrence]:
        return [event for stage in self._stages.values() for event in stage.end()]

"""Dropping the detections in an area, such as a poster or a neighbour's drive."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from boxcar.core.detections import roots_of
from boxcar.streams.stages.plane import Polygon, anchor_of
from boxcar.streams.stages.settings import Zone, labels_of
from boxcar.streams.stages.stage import Scene, Stage


class IgnoredArea(Stage):
    """The stage of a zone with `ignore`. It removes detections before the tracker sees them."""

    def __init__(self, zone: Zone) -> None:
        self._zone, self._polygon = zone, Polygon(zone.polygon)

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._zone.classes, labels)

    def __call__(self, scene: Scene) -> None:
        wanted = [
            self._polygon.signed_distance(anchor_of(box, self._zone.anchor)) < 0
            or bool(self._labels and label not in self._labels)
            for box, label in zip(scene.fractions.tolist(), scene.found.labels, strict=True)
        ]
        if not all(wanted):
            kept = np.array(wanted)[roots_of(scene.found)]  # children go with their object
            scene.ignored.append(scene.found[~kept & scene.passes])
            scene.found, scene.passes = scene.found[kept], scene.passes[kept]

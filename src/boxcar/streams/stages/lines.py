"""Crossings of a segment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from boxcar.streams.stages.plane import Point, anchor_of, turn
from boxcar.streams.stages.settings import Line, labels_of
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.track import Track

_MARGIN = 0.1  # of the box's size. Within it, a box that jitters has not crossed
_SECONDS_TO_CROSS = 0.2


@dataclass
class _Path:
    track: Track
    point: Point
    beyond: bool
    """Whether `point` is below the line, or right of it."""
    net: int = 0
    """Passes through the segment that are not counted yet: +1 down or right, -1 back."""
    clear_since: float | None = None
    was_clear: bool = False
    """Whether it has ever been well away from the line."""


class LineWatcher(Stage):
    def __init__(self, name: str, line: Line) -> None:
        self._name, self._line = name, line
        flat = line.directions[0] == "up"
        self._start, self._end = sorted(line.points, key=lambda at: at[0] if flat else -at[1])
        self._length = math.dist(*line.points)
        self._paths: dict[int, _Path] = {}

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._line.classes, labels)

    def __call__(self, scene: Scene) -> None:
        for lost in scene.lost:
            scene.events += self._close(lost.id)
        for track in scene.seen:
            scene.events += self._follow(track)

    def end(self) -> list[Occurrence]:
        return [event for track_id in list(self._paths) for event in self._close(track_id)]

    def _follow(self, track: Track) -> list[Occurrence]:
        point = anchor_of(track.box, self._line.anchor)
        offset = turn(self._start, self._end, point) / self._length
        if (path := self._paths.get(track.id)) is None:
            path = self._paths[track.id] = _Path(track, point, offset > 0)
        if (offset > 0) != path.beyond:
            path.beyond, path.clear_since = offset > 0, None
            if turn(path.point, point, self._start) * turn(path.point, point, self._end) <= 0:
                path.net += 1 if path.beyond else -1
        path.point = point
        if abs(offset) <= _MARGIN * track.size:
            path.clear_since = None
            return []
        path.was_clear = True
        path.clear_since = track.seen_at if path.clear_since is None else path.clear_since
        if path.net and track.seen_at - path.clear_since >= _SECONDS_TO_CROSS:
            return self._count(path)
        return []

    def _close(self, track_id: int) -> list[Occurrence]:
        """Counts the pending crossing of a track that has ended, as at a door."""
        path = self._paths.pop(track_id, None)
        return self._count(path) if path and path.net and path.was_clear else []

    def _count(self, path: _Path) -> list[Occurrence]:
        track = path.track
        if not track.is_confirmed:
            return []
        direction, path.net = self._line.directions[path.net > 0], 0
        if self._labels and track.label not in self._labels:
            return []
        event = {"type": "crossed", "line": self._name, "track_id": track.id}
        return [event | {"label": track.label, "direction": direction}]

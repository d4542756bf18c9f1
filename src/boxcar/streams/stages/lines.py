"""Counts the tracks that cross a line."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boxcar.streams.stages.places import Place
from boxcar.streams.stages.plane import Point, anchor_of, cross_product
from boxcar.streams.stages.settings import Line, labels_of
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.track import Track
from boxcar.streams.stages.where import Where

_MARGIN = 0.1  # of the box's size. Within it, a box that jitters has not crossed
_SECONDS_TO_CROSS = 0.2


@dataclass
class _Path:
    """One track's movement relative to one line."""

    track: Track
    point: Point | None = None
    """Where it was last seen. None if its side of the line must be found anew."""
    beyond: bool = False
    """Whether `point` is below the line, or right of it."""
    net_crossings: int = 0
    """Passes through the segment that are not counted yet: +1 down or right, -1 back."""
    clear_since: float | None = None
    """Since when it has been well away from the line, on its present side."""
    was_clear: bool = False
    """Whether it has ever been well away from the line."""
    counted: str | None = None
    """The direction in which it was last counted."""
    may_repeat: bool = True
    """False once the line has moved or its stream has paused, which could count it again."""


class LineWatcher(Stage):
    """The stage of one line. It adds a `crossed` event when a track passes through the segment.

    A crossing counts only once the track has been well past the line for a moment, or has ended
    there. So a box that jitters on the line is not counted again and again.
    """

    def __init__(self, place: Place, line: Line, directions: tuple[str, str] | None) -> None:
        self.place, self._line = place, line
        self.directions = directions
        """The names of its two directions. They are set at the first frame, and outlast a move."""
        self._paths: dict[int, _Path] = {}

    def change(self, place: Place, line: Line) -> None:
        if (line.points, line.anchor) != (self._line.points, self._line.anchor):
            self.pause()
        self.place, self._line = place, line

    def pause(self) -> None:
        for path in self._paths.values():
            path.point, path.may_repeat = None, False

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._line.classes, labels)

    def __call__(self, scene: Scene) -> None:
        self.directions = self.directions or self._line.directions_in(scene.found.size)
        is_flat = self.directions[0] == "up"
        start, end = sorted(self._line.points, key=lambda at: at if is_flat else (-at[1], at[0]))
        for lost in scene.lost:
            scene.events += self._close(lost.id)
        for track in scene.seen:
            scene.events += self._follow(track, start, end)

    def end(self) -> list[Occurrence]:
        return [event for track_id in list(self._paths) for event in self._close(track_id)]

    def rejects(self, event: Occurrence, qualifies: Callable[[int, Where], bool]) -> bool:
        """Whether it is a crossing of this line by a track without the attributes asked for."""
        is_own = event.get("line") == self.place.name
        return is_own and not qualifies(event["track_id"], self._line.where)

    def _follow(self, track: Track, start: Point, end: Point) -> list[Occurrence]:
        point = anchor_of(track.box, self._line.anchor)
        offset = cross_product(start, end, point) / math.dist(start, end)
        if (path := self._paths.get(track.id)) is None:
            path = self._paths[track.id] = _Path(track)
        if path.point is None:
            path.point, path.beyond = point, offset > 0
        if (offset > 0) != path.beyond:
            path.beyond, path.clear_since = offset > 0, None
            if cross_product(path.point, point, start) * cross_product(path.point, point, end) <= 0:
                path.net_crossings += 1 if path.beyond else -1
        path.point = point
        if abs(offset) <= _MARGIN * track.size:
            path.clear_since = None
            return []
        path.was_clear = True
        if path.clear_since is None:
            path.clear_since = track.seen_at
        if path.net_crossings and track.seen_at - path.clear_since >= _SECONDS_TO_CROSS:
            return self._count(path)
        return []

    def _close(self, track_id: int) -> list[Occurrence]:
        """Counts the pending crossing of a track that has ended, as at a door."""
        path = self._paths.pop(track_id, None)
        return self._count(path) if path and path.net_crossings and path.was_clear else []

    def _count(self, path: _Path) -> list[Occurrence]:
        track = path.track
        if not (track.is_confirmed and self.directions):
            return []
        backward, forward = self.directions
        direction = forward if path.net_crossings > 0 else backward
        is_repeat = direction == path.counted and not path.may_repeat
        path.net_crossings, path.counted = 0, direction
        if is_repeat or (self._labels and track.label not in self._labels):
            return []
        event = {"type": "crossed", **self.place.fields, "track_id": track.id}
        return [event | {"label": track.label, "direction": direction}]

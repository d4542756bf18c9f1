"""Visits to a polygon: entered, dwelling and left."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from boxcar.streams.stages.plane import Polygon, anchor_of
from boxcar.streams.stages.settings import Zone, labels_of
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.track import Track

_MARGIN = 0.1  # of the box's size. Within it, a box that jitters has not left
_SECONDS_TO_ENTER, _SECONDS_TO_LEAVE = 0.3, 0.5


@dataclass
class _Visit:
    track_id: int
    since: float
    last_inside: float
    away_since: float | None = None
    label: str | None = None
    """The object's label when it entered. None until then."""
    has_dwelt: bool = False


class ZoneWatcher(Stage):
    def __init__(self, name: str, zone: Zone) -> None:
        self._name, self._zone, self._polygon = name, zone, Polygon(zone.polygon)
        self._visits: dict[int, _Visit] = {}

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._zone.classes, labels)

    def __call__(self, scene: Scene) -> None:
        for lost in scene.lost:
            scene.events += self._close(lost.id)
        for track in scene.seen:
            if track.id in self._visits or not self._labels or track.label in self._labels:
                scene.events += self._follow(track)

    def end(self) -> list[Occurrence]:
        return [event | {"cut": True} for id in list(self._visits) for event in self._close(id)]

    def _follow(self, track: Track) -> list[Occurrence]:
        now, visit = track.seen_at, self._visits.get(track.id)
        depth = self._polygon.depth(anchor_of(track.box, self._zone.anchor))
        if visit is None:
            if depth < 0:
                return []
            visit = self._visits[track.id] = _Visit(track.id, now, now)
        margin = _MARGIN * track.size
        if visit.label is None:
            if depth < 0 or (self._labels and track.label not in self._labels):
                return self._close(track.id)
            settled = depth > margin or now - visit.since >= _SECONDS_TO_ENTER
            if not (settled and track.is_confirmed):
                return []
            visit.label, visit.last_inside = track.label, now
            return [self._event("entered", visit)]
        if depth < -margin:
            visit.away_since = now if visit.away_since is None else visit.away_since
            return self._close(track.id) if now - visit.away_since >= _SECONDS_TO_LEAVE else []
        visit.away_since = None
        if track.unsure_frames:  # a stay is measured by what the stream would publish
            return []
        visit.last_inside = now
        if self._zone.dwell and not visit.has_dwelt and now - visit.since >= self._zone.dwell:
            visit.has_dwelt = True
            return [self._event("dwelling", visit)]
        return []

    def _close(self, track_id: int) -> list[Occurrence]:
        visit = self._visits.pop(track_id, None)
        return [self._event("left", visit)] if visit and visit.label is not None else []

    def _event(self, kind: str, visit: _Visit) -> Occurrence:
        event: dict[str, Any] = {"type": kind, "zone": self._name, "track_id": visit.track_id}
        spent = {} if kind == "entered" else {"seconds": round(visit.last_inside - visit.since, 2)}
        return event | {"label": visit.label} | spent

"""Reports the visits to a zone, as the events entered, dwelling, changed and left."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boxcar.streams.stages.places import Place
from boxcar.streams.stages.plane import Polygon, anchor_of
from boxcar.streams.stages.settings import Zone, labels_of
from boxcar.streams.stages.stage import Occurrence, Scene, Stage
from boxcar.streams.stages.track import Track
from boxcar.streams.stages.where import Where

_MARGIN = 0.1  # of the box's size. Within it, a box that jitters has not left
_SECONDS_TO_ENTER, _SECONDS_TO_LEAVE = 0.3, 0.5


@dataclass
class _Visit:
    """One track's stay in the zone. It is tentative until it has a `label`."""

    track_id: int
    since: float
    last_inside: float
    outside_since: float | None = None
    label: str | None = None
    """The object's label when it entered. None until then."""
    zone: str | None = None
    """The zone's name when it entered."""
    has_dwelt: bool = False


class ZoneWatcher(Stage):
    """The stage of one zone. It keeps a visit for each track inside, and adds the visits' events.

    A track enters once it is well inside, or has been just inside for a moment. It leaves once it
    has been well outside for a moment, or has ended. So a box that jitters on the outline makes no
    second visit, and every `entered` gets exactly one `left`.
    """

    def __init__(self, place: Place, zone: Zone, qualifies: Callable[[int, Where], bool]) -> None:
        """`qualifies` says whether a track has the attributes that are asked for."""
        self._place, self._zone, self._polygon = place, zone, Polygon(zone.polygon)
        self._qualifies = qualifies
        self._visits: dict[int, _Visit] = {}
        self._visitors: set[int] = set()
        """The tracks that have entered before."""
        self._must_leave_first: set[int] = set()
        """Past visitors that the zone may have been moved onto, and must not count again."""

    def change(self, place: Place, zone: Zone) -> None:
        """Takes new settings. Its visits go on."""
        if (zone.polygon, zone.anchor) != (self._zone.polygon, self._zone.anchor):
            self._must_leave_first = self._visitors - self._visits.keys()
        self._place, self._zone, self._polygon = place, zone, Polygon(zone.polygon)

    def use_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels_of(self._zone.classes, labels)

    def __call__(self, scene: Scene) -> None:
        for lost in scene.lost:
            cut = {"cut": True} if lost.is_unseen_since_pause else {}
            scene.events += [event | cut for event in self._close(lost.id)]
            self._visitors.discard(lost.id)
            self._must_leave_first.discard(lost.id)
        for track in scene.seen:
            if track.id in self._visits or not self._labels or track.label in self._labels:
                scene.events += self._follow(track)

    def changes(self, previous: Mapping[int, object], scene: Scene) -> list[Occurrence]:
        """A `changed` for each visitor among these tracks, unless it has only just entered."""
        own = (each for each in scene.events if each.get("zone") == self._place.name)
        new = {each["track_id"] for each in own if each["type"] == "entered"}
        return [
            self._event("changed", visit) | {"previous": previous[track_id]}
            for track_id, visit in self._visits.items()
            if track_id in previous and track_id not in new and visit.label is not None
        ]

    def open_visits(self) -> list[Occurrence]:
        """The `left` that each visit would get if the frames stopped now."""
        entered = (visit for visit in self._visits.values() if visit.label is not None)
        return [self._event("left", visit) | {"cut": True} for visit in entered]

    def end(self) -> list[Occurrence]:
        events = self.open_visits()
        self._visits, self._visitors, self._must_leave_first = {}, set(), set()
        return events

    def _follow(self, track: Track) -> list[Occurrence]:
        if not self._qualifies(track.id, self._zone.where):
            return self._close(track.id)
        now, visit = track.seen_at, self._visits.get(track.id)
        depth = self._polygon.signed_distance(anchor_of(track.box, self._zone.anchor))
        if visit is None:
            if depth < 0:
                self._must_leave_first.discard(track.id)
            if depth < 0 or track.id in self._must_leave_first:
                return []
            visit = self._visits[track.id] = _Visit(track.id, now, now)
        margin = _MARGIN * track.size
        if visit.label is None:
            if depth < 0 or (self._labels and track.label not in self._labels):
                return self._close(track.id)
            settled = depth > margin or now - visit.since >= _SECONDS_TO_ENTER
            if not (settled and track.is_confirmed):
                return []
            visit.label, visit.zone, visit.last_inside = track.label, self._place.name, now
            self._visitors.add(track.id)
            return [self._event("entered", visit)]
        if depth < -margin:
            if visit.outside_since is None:
                visit.outside_since = now
            return self._close(track.id) if now - visit.outside_since >= _SECONDS_TO_LEAVE else []
        visit.outside_since = None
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
        event: dict[str, Any] = {"type": kind, **self._place.fields, "track_id": visit.track_id}
        spent = {} if kind == "entered" else {"seconds": round(visit.last_inside - visit.since, 2)}
        renamed = {} if visit.zone == self._place.name else {"entered_as": visit.zone}
        return event | {"label": visit.label} | spent | renamed

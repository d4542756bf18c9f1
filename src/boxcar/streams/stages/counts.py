"""The counts of the zones' and lines' events."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from boxcar.streams.stages.places import Place
from boxcar.streams.stages.stage import Occurrence
from boxcar.streams.stream import Stream

ZONE_EVENTS = ("entered", "left", "dwelling")


class Series(NamedTuple):
    """One kind of event at one zone or line. Counts and history are kept by series."""

    place: str
    """`zone` or `line`."""
    place_id: str
    kind: str
    """A zone's type of event, or a line's direction."""

    @property
    def place_key(self) -> tuple[str, str]:
        """The `Place.key` of its zone or line."""
        return self.place, self.place_id

    def fields(self, name: str) -> dict[str, str]:
        """Returns the fields that all of its events have, given the present name of its place."""
        named = Place(self.place, self.place_id, name).fields
        if self.place == "zone":
            return {"type": self.kind, **named}
        return {"type": "crossed", **named, "direction": self.kind}


def series_of(event: Occurrence) -> Series:
    place, kind = ("zone", "type") if "zone" in event else ("line", "direction")
    return Series(place, event.get("place_id") or event[place], event[kind])


class Counts:
    """A stream's total for each series. The totals of a deleted zone or line are kept."""

    def __init__(self, earlier: Iterable[tuple[Series, int]] = ()) -> None:
        self.totals = Counter(dict(earlier))

    def add(self, events: Iterable[Occurrence]) -> None:
        self.totals.update(map(series_of, events))

    def to_dict(
        self, settings: Stream, places: Iterable[Place], directions: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        """Returns the counts by each zone's and line's name. `directions` are by name too."""
        zones, lines = {}, {}
        for kind, id, name, _, _ in (each for each in places if not each.is_deleted):
            if kind == "line":
                own = {key.kind: n for key, n in self.totals.items() if key.place_key == (kind, id)}
                lines[name] = dict.fromkeys(directions[name], 0) | own
            elif not settings.zones[name].ignore:
                own = {each: self.totals[Series(kind, id, each)] for each in ZONE_EVENTS}
                zones[name] = own | {"occupancy": own["entered"] - own["left"]}
        return {"zones": zones, "lines": lines}

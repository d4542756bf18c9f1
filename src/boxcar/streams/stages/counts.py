"""How many have entered, left and crossed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from boxcar.streams.stages.plane import Point
from boxcar.streams.stages.stage import Occurrence
from boxcar.streams.stream import Stream

ZONE_EVENTS = ("entered", "left", "dwelling")

Shapes = dict[str, dict[str, tuple[Point, ...]]]
"""The points of each `zone` and each `line` that counts, by its name."""


class Series(NamedTuple):
    """One kind of event at one place."""

    place: str
    """`zone` or `line`."""
    name: str
    kind: str
    """A zone's type of event, or a line's direction."""

    @property
    def fields(self) -> dict[str, str]:
        """What each of its events says."""
        if self.place == "zone":
            return {"type": self.kind, "zone": self.name}
        return {"type": "crossed", "line": self.name, "direction": self.kind}


def series_of(event: Occurrence) -> Series:
    if "zone" in event:
        return Series("zone", event["zone"], event["type"])
    return Series("line", event["line"], event["direction"])


class Rename(NamedTuple):
    place: str
    old: str
    new: str


def shapes_of(stream: Stream) -> Shapes:
    return {
        "zone": {name: zone.polygon for name, zone in stream.zones.items() if not zone.ignore},
        "line": {name: line.points for name, line in stream.lines.items()},
    }


def renames(before: Shapes, after: Shapes) -> list[Rename]:
    """A zone or a line is renamed if its name goes, and a new name comes with the same points."""
    found = []
    for place, old in before.items():
        new = {name: points for name, points in after[place].items() if name not in old}
        for name in (name for name in old if name not in after[place]):
            if heir := next((each for each in new if new[each] == old[name]), None):
                found.append(Rename(place, name, heir))
                del new[heir]
    return found


class Counts:
    """Those of a zone or a line that is deleted are kept, and go on if its name comes back."""

    def __init__(self, earlier: Iterable[tuple[Series, int]] = ()) -> None:
        self.totals = Counter(dict(earlier))

    def add(self, events: Iterable[Occurrence]) -> None:
        self.totals.update(map(series_of, events))

    def rename(self, rename: Rename) -> None:
        for series in [each for each in self.totals if each[:2] == rename[:2]]:
            self.totals[series._replace(name=rename.new)] += self.totals.pop(series)

    def to_dict(self, settings: Stream, directions: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        zones = {
            name: {kind: self.totals[Series("zone", name, kind)] for kind in ZONE_EVENTS}
            for name in shapes_of(settings)["zone"]
        }
        for counts in zones.values():
            counts["occupancy"] = counts["entered"] - counts["left"]
        lines = {name: dict.fromkeys(directions[name], 0) for name in settings.lines}
        for (place, name, direction), count in self.totals.items():
            if place == "line" and name in lines:
                lines[name][direction] = count
        return {"zones": zones, "lines": lines}

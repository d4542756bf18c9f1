"""How many have entered, left and crossed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from boxcar.streams.stages.stage import Occurrence
from boxcar.streams.stream import Stream

ZONE_EVENTS = ("entered", "left", "dwelling")


class Counts:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, str]] = Counter()

    def add(self, events: Iterable[Occurrence]) -> None:
        for event in events:
            if "zone" in event:
                self._counts["zones", event["zone"], event["type"]] += 1
            else:
                self._counts["lines", event["line"], event["direction"]] += 1

    def keep_only(self, settings: Stream) -> None:
        for kind, name, what in list(self._counts):
            if name not in getattr(settings, kind):
                del self._counts[kind, name, what]

    def to_dict(self, settings: Stream) -> dict[str, Any]:
        zones = {
            name: {kind: self._counts["zones", name, kind] for kind in ZONE_EVENTS}
            for name, zone in settings.zones.items()
            if not zone.ignore
        }
        for counts in zones.values():
            counts["occupancy"] = counts["entered"] - counts["left"]
        lines = {
            name: {way: self._counts["lines", name, way] for way in line.directions}
            for name, line in settings.lines.items()
        }
        return {"zones": zones, "lines": lines}

"""Telling which zone or line is which, through renames, moves and deletions."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from boxcar.streams.stages.plane import Point
from boxcar.streams.stream import Stream


class Place(NamedTuple):
    """A zone or a line. Its counts and its history belong to its id."""

    kind: str
    """`zone` or `line`."""
    id: str
    name: str
    points: tuple[Point, ...] | None = None
    """None if they were not stored."""
    is_deleted: bool = False

    @property
    def fields(self) -> dict[str, str]:
        """How an event names it."""
        return {self.kind: self.name} | ({} if self.id == self.name else {"place_id": self.id})


_SIGNS_OF_THE_SAME: Sequence[Callable[[Place, Place], bool]] = (
    lambda old, new: not old.is_deleted and old.name == new.name,
    lambda old, new: not old.is_deleted and old.points == new.points,
    lambda old, new: old.name == new.name and old.points == new.points,
)


def places_of(stream: Stream, before: Sequence[Place] = ()) -> list[Place]:
    """A stream's zones and lines with their ids, and then those of `before` that are deleted.

    One with no id in its settings is the one that had its name, or else its points. A deleted one
    comes back only with both.
    """
    places = [Place("zone", at.id or "", name, at.polygon) for name, at in stream.zones.items()]
    places += [Place("line", at.id or "", name, at.points) for name, at in stream.lines.items()]

    def unclaimed() -> list[Place]:
        claimed = {(each.kind, each.id) for each in places}
        return [old for old in before if (old.kind, old.id) not in claimed]

    def without_ids() -> list[tuple[int, Place]]:
        return [(index, each) for index, each in enumerate(places) if not each.id]

    for is_same in _SIGNS_OF_THE_SAME:
        for index, new in without_ids():
            same = (old.id for old in unclaimed() if old.kind == new.kind and is_same(old, new))
            places[index] = new._replace(id=next(same, ""))
    for index, new in without_ids():
        taken = {each.id for each in (*before, *places) if each.kind == new.kind}
        places[index] = new._replace(id=_first_free(new.name, "{}-{}", taken))
    return places + [old._replace(is_deleted=True) for old in unclaimed()]


def with_distinct_names(places: Sequence[Place]) -> Iterator[Place]:
    """A deleted place gives way to one that has taken its name."""
    taken: dict[str, set[str]] = {"zone": set(), "line": set()}
    for place in sorted(places, key=lambda each: each.is_deleted):
        names = taken[place.kind]
        name = f"{place.name} (deleted)" if place.name in names else place.name
        names.add(name := _first_free(name, "{} {}", names))
        yield place._replace(name=name)


def _first_free(name: str, numbered: str, taken: Container[str]) -> str:
    names = (numbered.format(name, number) if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)

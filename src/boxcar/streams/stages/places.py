"""Gives each zone and line an id that lasts through renames, moves and deletions."""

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
    def key(self) -> tuple[str, str]:
        """What identifies it within a stream. A zone and a line may have the same id."""
        return self.kind, self.id

    @property
    def fields(self) -> dict[str, str]:
        """The fields that name it in an event."""
        return {self.kind: self.name} | ({} if self.id == self.name else {"place_id": self.id})


_MATCHING_RULES: Sequence[Callable[[Place, Place], bool]] = (
    lambda old, new: not old.is_deleted and old.name == new.name,
    lambda old, new: not old.is_deleted and old.points == new.points,
    lambda old, new: old.name == new.name and old.points == new.points,
)


def places_of(stream: Stream, before: Sequence[Place] = ()) -> list[Place]:
    """Returns a stream's zones and lines with their ids, and then those of `before` that are gone.

    A place with no id in its settings takes the id of the earlier place with the same name, or else
    with the same points. A deleted place is matched only if both are the same.
    """
    places = [Place("zone", at.id or "", name, at.polygon) for name, at in stream.zones.items()]
    places += [Place("line", at.id or "", name, at.points) for name, at in stream.lines.items()]

    def unclaimed() -> list[Place]:
        claimed = {each.key for each in places}
        return [old for old in before if old.key not in claimed]

    def without_ids() -> list[tuple[int, Place]]:
        return [(index, each) for index, each in enumerate(places) if not each.id]

    for is_same in _MATCHING_RULES:
        for index, new in without_ids():
            same = (old.id for old in unclaimed() if old.kind == new.kind and is_same(old, new))
            places[index] = new._replace(id=next(same, ""))
    for index, new in without_ids():
        taken = {each.id for each in (*before, *places) if each.kind == new.kind}
        places[index] = new._replace(id=_first_free(new.name, "{}-{}", taken))
    return places + [old._replace(is_deleted=True) for old in unclaimed()]


def with_distinct_names(places: Sequence[Place]) -> Iterator[Place]:
    """Yields the places, with "(deleted)" after the name of one whose name has been reused."""
    taken: dict[str, set[str]] = {"zone": set(), "line": set()}
    for place in sorted(places, key=lambda each: each.is_deleted):
        names = taken[place.kind]
        name = f"{place.name} (deleted)" if place.name in names else place.name
        name = _first_free(name, "{} {}", names)
        names.add(name)
        yield place._replace(name=name)


def _first_free(name: str, numbered: str, taken: Container[str]) -> str:
    names = (numbered.format(name, number) if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)

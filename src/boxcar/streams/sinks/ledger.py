"""Counting each frame's event once, however many sinks it goes to."""

from __future__ import annotations

from boxcar.streams.tally import Tally


class Ledger:
    """An event is published once every sink has it, or dropped by the first sink that loses it."""

    def __init__(self) -> None:
        self.positions: dict[str, int] = {}
        """By sink, the number of the last event that it has taken or lost."""
        self._tallies: dict[str, tuple[Tally, int]] = {}
        self._counted: set[int] = set()

    def enter(self, number: int, stream: str, tally: Tally | None) -> None:
        """Takes note of a new event. One without a tally belongs to no frame."""
        if tally is None:
            self._counted.update([number] if self.positions else [])
        elif not self.positions:
            tally.published += 1
        elif self.tally_of(stream) is not tally:
            self._tallies[stream] = tally, number

    def tally_of(self, stream: str, number: int | None = None) -> Tally:
        """A stream's tally. An event from before a restart gets one that nobody reads."""
        if stream not in self._tallies:
            self._tallies[stream] = Tally(), 0
        tally, first = self._tallies[stream]
        return tally if number is None or number >= first else Tally()

    def count(self, sink: str, number: int, stream: str, is_lost: bool) -> None:
        """Counts an event that this sink has taken or lost."""
        others = (position for name, position in self.positions.items() if name != sink)
        is_last = all(position >= number for position in others)
        if number not in self._counted:
            if is_lost:
                self.tally_of(stream, number).dropped[sink] += 1
                self._counted.add(number)
            elif is_last:
                self.tally_of(stream, number).published += 1
        if is_last:
            self._counted.discard(number)

    def forget_passed(self) -> None:
        """Forgets the events that the store dropped, which no sink comes to."""
        passed = min(self.positions.values(), default=0)
        self._counted = {number for number in self._counted if number > passed}

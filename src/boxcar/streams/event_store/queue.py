"""The one queue in which events wait, with a cursor for each sink.

Its older part is a table. Its tail is in memory for under a second, or while the disk takes
nothing. Sinks read an event once it is released, and a frame's event is counted once for them all.
"""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from sqlite3 import Connection
from typing import Any

from boxcar.streams.event_store.retention import Lost
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.event_store.writing import Queued, Transaction
from boxcar.streams.sinks.sink import Message, Sink
from boxcar.streams.tally import Tally

log = logging.getLogger(__name__)

_MAX_IN_MEMORY = 10_000  # frames with a zone's or a line's event, and as many without
_MAX_PLAIN_BYTES = 64 * 2**20
_READ_AT_ONCE = 256
_LACKED = "FROM queue, json_each(sinks) AS own"


@dataclass(eq=False)
class _Entry:
    number: int
    at: int
    event: dict[str, Any]
    tally: Tally | None
    snapshot: asyncio.Future[None] | None

    @property
    def has_events(self) -> bool:
        return bool(self.event.get("events"))

    @cached_property
    def message(self) -> Message:
        """Ask only once its snapshot is written, as a failure changes the event."""
        message = Message(self.event["stream"], json.dumps(self.event), self.event["id"])
        self.event = self.event if self.has_events else {}
        return message


@dataclass(eq=False)
class SinkCursor:
    sink: Sink
    passed: int = 0
    """The number of the last event that it has taken or lost."""
    stored: int = 0
    """The same, as the disk has it."""
    batch: deque[tuple[int, Message]] = field(default_factory=deque)
    """The events after `passed` that it has read."""
    waiting: int = 0
    dropped: int = 0
    is_dropping: bool = False
    arrival: asyncio.Event = field(default_factory=asyncio.Event)


class EventQueue:
    def __init__(self, store: EventStore, sinks: Sequence[Sink]) -> None:
        self._store, self.cursors = store, [SinkCursor(sink) for sink in sinks]
        self.last = self.released = self._last_on_disk = self._being_written = 0
        self._tail: dict[int, _Entry] = {}
        self._held: Counter[str] = Counter()
        """The tail's size, in frames with `events`, `plain` frames, and the `bytes` of those."""
        self._tallies: dict[str, tuple[Tally, int]] = {}
        """Each stream's tally, and the first number that it counts."""
        self._counted: set[int] = set()

    async def open(self) -> None:
        stored, waiting, self._last_on_disk = await self._store.database.run(_left_waiting)
        self.last = self.released = max([self._last_on_disk, *stored.values()])
        for cursor in self.cursors:
            cursor.stored = stored.get(cursor.sink.name, 0)
            cursor.waiting = waiting.pop(cursor.sink.name, 0)
            cursor.passed = cursor.stored if cursor.waiting else self.last
            cursor.arrival.set()
        for name, count in waiting.items():
            log.warning("%d events wait in the store until the server runs with --%s.", count, name)

    def add(
        self, event: dict[str, Any], tally: Tally | None, snapshot: asyncio.Future[None] | None
    ) -> None:
        self.last += 1
        entry = _Entry(self.last, round(1000 * time.time()), event, tally, snapshot)
        self._tail[entry.number] = entry
        self._held.update(_size_of(entry))
        while self._held["events"] > _MAX_IN_MEMORY and self._evict(has_events=True):
            pass
        while self._held["plain"] > _MAX_IN_MEMORY or self._held["bytes"] > _MAX_PLAIN_BYTES:
            if not self._evict(has_events=False):
                break

    def release(self, last: int) -> list[Message]:
        """Lets the sinks read up to this number. Returns what that adds."""
        entries = [self._tail[n] for n in range(self.released + 1, last + 1) if n in self._tail]
        self.released = max(self.released, last)
        for entry in entries:
            if entry.tally and not self.cursors:
                entry.tally.published += 1
            elif entry.tally is None:  # it belongs to no frame
                self._counted.update([entry.number] if self.cursors else [])
            elif self.tally_of(entry.message.stream) is not entry.tally:
                self._tallies[entry.message.stream] = entry.tally, entry.number
            if not (self.cursors or entry.has_events):
                self._remove(entry)
        for cursor in self.cursors if entries else ():
            cursor.waiting += len(entries)
            cursor.arrival.set()
        return [entry.message for entry in entries]

    @property
    def unwritten(self) -> int:
        """How many frames' events the history lacks."""
        return self._held["events"]

    def snapshots(self) -> list[asyncio.Future[None]]:
        return [e.snapshot for e in self._tail.values() if e.snapshot and e.number > self.released]

    def transaction(self, last: int, states: dict[str, str], is_durable: bool) -> Transaction:
        """What the disk lacks, up to this number. Report on it with `settle`."""
        self._being_written = last
        entries, queued = [entry for entry in self._tail.values() if entry.number <= last], []
        for entry in entries:
            if sinks := [each.sink.name for each in self.cursors if each.passed < entry.number]:
                queued.append(
                    Queued(entry.number, entry.at, entry.has_events, sinks, entry.message)
                )
        moved = {
            each.sink.name: each.passed
            for each in self.cursors
            if each.stored < min(each.passed, self._last_on_disk)
        }
        frames = [entry.event for entry in entries if entry.has_events]
        return Transaction(frames, states, queued, moved, is_durable)

    def settle(self, written: Transaction | None) -> None:
        """Takes note of the transaction, or of its failure. Release its events first."""
        last, self._being_written = self._being_written, 0
        if written is None:
            return
        for entry in [each for each in self._tail.values() if each.number <= last]:
            self._remove(entry)
        self._last_on_disk = written.queued[-1].number if written.queued else self._last_on_disk
        for cursor in self.cursors:
            cursor.stored = written.cursors.get(cursor.sink.name, cursor.stored)

    async def read(self, cursor: SinkCursor) -> None:
        """Fills its empty batch. Raises `StoreError`."""
        while cursor.passed < (last := self._last_on_disk):
            job = partial(_rows_for, cursor.sink.name, cursor.passed, last)
            cursor.batch.extend(await self._store.database.run(job))
            if cursor.batch:
                return
            cursor.passed = last
        newer = takewhile(lambda each: each.number > cursor.passed, reversed(self._tail.values()))
        oldest = [each for each in newer if each.number <= self.released][-_READ_AT_ONCE:]
        cursor.batch.extend((each.number, each.message) for each in reversed(oldest))
        if not cursor.batch:  # a damaged store took them with it
            cursor.dropped, cursor.waiting = cursor.dropped + cursor.waiting, 0

    def advance(self, cursor: SinkCursor, is_lost: bool = False) -> None:
        """Moves past the first event of its batch."""
        cursor.passed, message = cursor.batch.popleft()
        number = cursor.passed
        self._count(cursor, number, message.stream, is_lost)
        if all(each.passed >= number for each in self.cursors):
            if number not in self._counted:
                self.tally_of(message.stream, number).published += 1
            self._counted.discard(number)
            if (entry := self._tail.get(number)) and not entry.has_events:
                self._remove(entry)

    def lose(self, lost: Iterable[Lost], why: str) -> None:
        """Counts events that are gone. One that is in a batch is still sent."""
        for number, stream, sinks in lost:
            for cursor in self.cursors:
                if cursor.sink.name in sinks and number > _last_read(cursor):
                    warn_of_loss(cursor, why)
                    self._count(cursor, number, stream, is_lost=True)
            if not any(each.passed < number <= _last_read(each) for each in self.cursors):
                self._counted.discard(number)

    def tally_of(self, stream: str, number: int | None = None) -> Tally:
        """A stream's tally. An event from before a restart gets one that nobody reads."""
        tally, first = self._tallies.get(stream) or self._tallies.setdefault(stream, (Tally(), 0))
        return tally if number is None or number >= first else Tally()

    def _count(self, cursor: SinkCursor, number: int, stream: str, is_lost: bool) -> None:
        cursor.waiting -= 1
        cursor.dropped += is_lost
        if is_lost and number not in self._counted:
            self.tally_of(stream, number).dropped[cursor.sink.name] += 1
            self._counted.add(number)

    def _evict(self, has_events: bool) -> bool:
        """Gives up the oldest entry of this kind. Returns whether there was one."""
        idle = (each for each in self._tail.values() if each.number > self._being_written)
        if not (entry := next((each for each in idle if each.has_events == has_events), None)):
            return False
        self._remove(entry)
        if has_events:
            self._store.count_dropped(Counter({("events", "disk"): len(entry.event["events"])}))
        if entry.number <= self.released:
            sinks = [each.sink.name for each in self.cursors]
            lost = Lost(entry.number, entry.message.stream, sinks)
            self.lose([lost], "the store cannot be written")
        elif entry.tally:  # the disk hangs
            entry.tally.dropped["store"] += 1
            self._store.count_dropped(Counter({("waiting", "disk"): 1}))
        return True

    def _remove(self, entry: _Entry) -> None:
        self._held.subtract(_size_of(self._tail.pop(entry.number)))


def warn_of_loss(cursor: SinkCursor, why: str) -> None:
    if not cursor.is_dropping:
        log.warning("%s is losing its oldest events, as %s.", cursor.sink.title, why)
    cursor.is_dropping = True


def _size_of(entry: _Entry) -> dict[str, int]:
    return {"events": 1} if entry.has_events else {"plain": 1, "bytes": len(entry.message.text)}


def _last_read(cursor: SinkCursor) -> int:
    return cursor.batch[-1][0] if cursor.batch else cursor.passed


def _left_waiting(database: Connection) -> tuple[dict[str, int], dict[str, int], int]:
    """Each sink's cursor, how many events it lacks, and the table's last number."""
    lacked = database.execute(
        f"SELECT own.value, count(*) {_LACKED} LEFT JOIN cursors ON sink = own.value"
        " WHERE queue.number > coalesce(cursors.number, 0) GROUP BY 1"
    )
    (last,) = database.execute("SELECT coalesce(max(number), 0) FROM queue").fetchone()
    return dict(database.execute("SELECT * FROM cursors")), dict(lacked), last


def _rows_for(sink: str, after: int, last: int, database: Connection) -> list[tuple[int, Message]]:
    rows = database.execute(
        f"SELECT number, stream, text, queue.id {_LACKED}"
        " WHERE own.value = ? AND number > ? AND number <= ? ORDER BY number LIMIT ?",
        (sink, after, last, _READ_AT_ONCE),
    )
    return [(number, Message(*message)) for number, *message in rows]

"""The one queue in which events wait for the sinks, with a cursor for each sink."""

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

# The tail holds this many frames with a zone's or a line's event, and as many plain frames.
_MAX_IN_MEMORY = 10_000
_MAX_PLAIN_BYTES = 64 * 2**20
_MAX_READ_AT_ONCE = 256
_QUEUE_BY_SINK = "FROM queue, json_each(sinks) AS own"


@dataclass(eq=False)
class _Entry:
    """One frame's event, in the part of the queue that is in memory."""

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
        """The event as JSON. Do not read it until its snapshot is written, which edits it."""
        message = Message(self.event["stream"], json.dumps(self.event), self.event["id"])
        if not self.has_events:  # the history does not need it, so free its memory
            self.event = {}
        return message


@dataclass(eq=False)
class SinkCursor:
    """One sink's place in the queue, and its counts."""

    sink: Sink
    position: int = 0
    """The number of the last event that the sink has accepted or lost."""
    stored_position: int = 0
    """The position that is written in the store."""
    batch: deque[tuple[int, Message]] = field(default_factory=deque)
    """The next events to send, with their numbers."""
    waiting: int = 0
    """How many released events the sink has yet to get."""
    dropped: int = 0
    is_dropping: bool = False
    """Whether a loss has been logged since the sink last caught up."""
    arrival: asyncio.Event = field(default_factory=asyncio.Event)


class EventQueue:
    """All frames' events in order, each with a rising number, until every sink has them.

        on disk: the table `queue` | in memory: the tail
        ............ _last_on_disk | ...... released ...... last

    The `Publisher` adds events to the tail, and releases them once the sinks may see them. About
    twice a second it moves the tail into a `Transaction`. An event that all sinks have by then
    never reaches the table. If the store cannot be written, the tail grows up to a limit, and then
    loses its oldest events.

    Each `Outbox` reads through its own `SinkCursor`, first from the table and then from the tail. A
    frame is counted once in its stream's tally: as published when the last sink has it, or as
    dropped when the first sink loses it.
    """

    def __init__(self, store: EventStore, sinks: Sequence[Sink]) -> None:
        self._store, self.cursors = store, [SinkCursor(sink) for sink in sinks]
        self.last = self.released = self._last_on_disk = self._writing_up_to = 0
        self._tail: dict[int, _Entry] = {}
        self._tail_size: Counter[str] = Counter()
        """The tail's count of frames with `events`, of `plain` frames, and of their `bytes`."""
        self._tallies: dict[str, tuple[Tally, int]] = {}
        """Each stream's tally, and the number of the first event that is counted in it."""
        self._already_counted: set[int] = set()
        """The events that must not be counted as published: those lost, or of no frame."""

    async def open(self) -> None:
        """Restores the cursors, and the count of the events that an earlier run left waiting."""
        positions, waiting, self._last_on_disk = await self._store.database.run(_stored_backlog)
        self.last = self.released = max([self._last_on_disk, *positions.values()])
        for cursor in self.cursors:
            cursor.stored_position = positions.get(cursor.sink.name, 0)
            cursor.waiting = waiting.pop(cursor.sink.name, 0)
            cursor.position = cursor.stored_position if cursor.waiting else self.last
            cursor.arrival.set()
        for name, count in waiting.items():
            log.warning("%d events wait in the store until the server runs with --%s.", count, name)

    def add(
        self, event: dict[str, Any], tally: Tally | None, snapshot: asyncio.Future[None] | None
    ) -> None:
        """Appends an event. If the tail is then over a limit, its oldest events are dropped."""
        self.last += 1
        entry = _Entry(self.last, round(1000 * time.time()), event, tally, snapshot)
        self._tail[entry.number] = entry
        self._tail_size.update(_size_of(entry))
        size = self._tail_size
        while size["events"] > _MAX_IN_MEMORY:
            if not self._evict(has_events=True):
                break
        while size["plain"] > _MAX_IN_MEMORY or size["bytes"] > _MAX_PLAIN_BYTES:
            if not self._evict(has_events=False):
                break

    def release(self, last: int) -> list[Message]:
        """Lets the sinks read up to this number. Returns the newly released messages."""
        entries = [self._tail[n] for n in range(self.released + 1, last + 1) if n in self._tail]
        self.released = max(self.released, last)
        for entry in entries:
            if not self.cursors:  # with no sinks, an event is published as it is released
                if entry.tally:
                    entry.tally.published += 1
                if not entry.has_events:
                    self._remove(entry)
            elif entry.tally is None:  # it belongs to no frame
                self._already_counted.add(entry.number)
            elif self.tally_of(entry.message.stream) is not entry.tally:  # the stream is new
                self._tallies[entry.message.stream] = entry.tally, entry.number
        if entries:
            for cursor in self.cursors:
                cursor.waiting += len(entries)
                cursor.arrival.set()
        return [entry.message for entry in entries]

    @property
    def unwritten_frames(self) -> int:
        """How many frames with a zone's or a line's event are not in the history yet."""
        return self._tail_size["events"]

    def snapshots(self) -> list[asyncio.Future[None]]:
        """Returns the snapshot tasks of the events that are not released yet."""
        return [e.snapshot for e in self._tail.values() if e.snapshot and e.number > self.released]

    def transaction(self, last: int, states: dict[str, str], is_durable: bool) -> Transaction:
        """Returns what must be written, up to event `last`. Call `finish_write` afterwards."""
        self._writing_up_to = last
        entries = [entry for entry in self._tail.values() if entry.number <= last]
        queued = []
        for entry in entries:
            if sinks := [each.sink.name for each in self.cursors if each.position < entry.number]:
                queued.append(
                    Queued(entry.number, entry.at, entry.has_events, sinks, entry.message)
                )
        moved = {
            each.sink.name: each.position
            for each in self.cursors
            if each.stored_position < min(each.position, self._last_on_disk)
        }
        frames = [entry.event for entry in entries if entry.has_events]
        return Transaction(frames, states, queued, moved, is_durable)

    def finish_write(self, written: Transaction | None) -> None:
        """Removes a transaction's events from the tail. Pass None if the write failed.

        Release the events first, or the sinks' counts will miss them.
        """
        last, self._writing_up_to = self._writing_up_to, 0
        if written is None:
            return
        for entry in [each for each in self._tail.values() if each.number <= last]:
            self._remove(entry)
        if written.queued:
            self._last_on_disk = written.queued[-1].number
        for cursor in self.cursors:
            cursor.stored_position = written.cursors.get(cursor.sink.name, cursor.stored_position)

    async def read(self, cursor: SinkCursor) -> None:
        """Fills a cursor's empty batch with the sink's next events. Raises `StoreError`."""
        while cursor.position < (last := self._last_on_disk):
            job = partial(_rows_for, cursor.sink.name, cursor.position, last)
            cursor.batch.extend(await self._store.database.run(job))
            if cursor.batch:
                return
            cursor.position = last
        # The tail is searched from its newest end, as a sink that keeps up is near that end.
        newer = takewhile(lambda each: each.number > cursor.position, reversed(self._tail.values()))
        oldest = [each for each in newer if each.number <= self.released][-_MAX_READ_AT_ONCE:]
        cursor.batch.extend((each.number, each.message) for each in reversed(oldest))
        if not cursor.batch:  # its events were in a damaged file that has been replaced
            cursor.dropped += cursor.waiting
            cursor.waiting = 0

    def advance(self, cursor: SinkCursor, is_lost: bool = False) -> None:
        """Moves a cursor past the first event of its batch, which is delivered or lost."""
        cursor.position, message = cursor.batch.popleft()
        number = cursor.position
        self._count_for_sink(cursor, number, message.stream, is_lost)
        if all(each.position >= number for each in self.cursors):
            if number not in self._already_counted:
                self.tally_of(message.stream, number).published += 1
            self._already_counted.discard(number)
            if (entry := self._tail.get(number)) and not entry.has_events:
                self._remove(entry)

    def count_lost(self, lost: Iterable[Lost], why: str) -> None:
        """Counts deleted events as dropped, except for a sink that has them in its batch."""
        for number, stream, sinks in lost:
            for cursor in self.cursors:
                if cursor.sink.name in sinks and number > _last_in_batch(cursor):
                    warn_of_loss(cursor, why)
                    self._count_for_sink(cursor, number, stream, is_lost=True)
            if not any(each.position < number <= _last_in_batch(each) for each in self.cursors):
                self._already_counted.discard(number)

    def tally_of(self, stream: str, number: int | None = None) -> Tally:
        """Returns a stream's tally, or a throwaway one for an event from before a restart."""
        if stream not in self._tallies:
            self._tallies[stream] = Tally(), 0
        tally, first = self._tallies[stream]
        return tally if number is None or number >= first else Tally()

    def _count_for_sink(self, cursor: SinkCursor, number: int, stream: str, is_lost: bool) -> None:
        cursor.waiting -= 1
        if not is_lost:
            return
        cursor.dropped += 1
        if number not in self._already_counted:
            self.tally_of(stream, number).dropped[cursor.sink.name] += 1
            self._already_counted.add(number)

    def _evict(self, has_events: bool) -> bool:
        """Drops the tail's oldest entry of this kind. Returns whether there was one."""
        idle = (each for each in self._tail.values() if each.number > self._writing_up_to)
        entry = next((each for each in idle if each.has_events == has_events), None)
        if entry is None:
            return False
        self._remove(entry)
        if has_events:
            self._store.count_dropped(Counter({("events", "disk"): len(entry.event["events"])}))
        if entry.number <= self.released:
            sinks = [each.sink.name for each in self.cursors]
            lost = Lost(entry.number, entry.message.stream, sinks)
            self.count_lost([lost], "the store cannot be written")
        elif entry.tally:  # it was never released, because a write hangs
            entry.tally.dropped["store"] += 1
            self._store.count_dropped(Counter({("waiting", "disk"): 1}))
        return True

    def _remove(self, entry: _Entry) -> None:
        self._tail_size.subtract(_size_of(self._tail.pop(entry.number)))


def warn_of_loss(cursor: SinkCursor, why: str) -> None:
    if not cursor.is_dropping:
        log.warning("%s is losing its oldest events, as %s.", cursor.sink.title, why)
    cursor.is_dropping = True


def _size_of(entry: _Entry) -> dict[str, int]:
    return {"events": 1} if entry.has_events else {"plain": 1, "bytes": len(entry.message.text)}


def _last_in_batch(cursor: SinkCursor) -> int:
    return cursor.batch[-1][0] if cursor.batch else cursor.position


def _stored_backlog(database: Connection) -> tuple[dict[str, int], dict[str, int], int]:
    """Returns each sink's position, how many events it lacks, and the table's last number."""
    lacked = database.execute(
        f"SELECT own.value, count(*) {_QUEUE_BY_SINK} LEFT JOIN cursors ON sink = own.value"
        " WHERE queue.number > coalesce(cursors.number, 0) GROUP BY 1"
    )
    (last,) = database.execute("SELECT coalesce(max(number), 0) FROM queue").fetchone()
    return dict(database.execute("SELECT * FROM cursors")), dict(lacked), last


def _rows_for(sink: str, after: int, last: int, database: Connection) -> list[tuple[int, Message]]:
    rows = database.execute(
        f"SELECT number, stream, text, queue.id {_QUEUE_BY_SINK}"
        " WHERE own.value = ? AND number > ? AND number <= ? ORDER BY number LIMIT ?",
        (sink, after, last, _MAX_READ_AT_ONCE),
    )
    return [(number, Message(*message)) for number, *message in rows]

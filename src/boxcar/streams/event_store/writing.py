"""One transaction of the event store."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, NamedTuple

from boxcar.streams.event_store import rows
from boxcar.streams.event_store.times import milliseconds_of
from boxcar.streams.sinks.sink import Message
from boxcar.streams.stages.counts import series_of

# Counts are kept for each quarter of an hour, as some time zones are not offset by whole hours.
QUARTER_MS = 15 * 60_000
_DELETE_DELIVERED = """
DELETE FROM queue WHERE number > ? AND number <= ? AND NOT EXISTS (
    SELECT 1 FROM json_each(queue.sinks) LEFT JOIN cursors ON sink = value
    WHERE coalesce(cursors.number, 0) < queue.number
)"""


class Queued(NamedTuple):
    """A row of the table `queue`."""

    number: int
    at: int
    has_events: bool
    sinks: Sequence[str]
    """The names of the sinks that have yet to get it."""
    message: Message


@dataclass(frozen=True)
class Transaction:
    """All that the `Publisher` writes at one time. It is false if it holds nothing."""

    frames: Sequence[Mapping[str, Any]]
    """Frames' events, whose `events` go into the history."""
    states: Mapping[str, str]
    """Each changed stream's state, as JSON."""
    queued: Sequence[Queued]
    cursors: Mapping[str, int]
    """The new position of each sink that has moved, by its name."""
    is_durable: bool
    """Whether it must outlast a power cut. Any transaction outlasts a kill."""

    def __bool__(self) -> bool:
        return bool(self.frames or self.states or self.queued or self.cursors)

    def write(self, database: Connection) -> None:
        database.execute(f"PRAGMA synchronous = {'FULL' if self.is_durable else 'NORMAL'}")
        with database:
            if self.frames:
                _write_history(database, self.frames)
            database.executemany("REPLACE INTO streams VALUES (?, ?)", self.states.items())
            before = dict(database.execute("SELECT * FROM cursors")) if self.cursors else {}
            for sink, number in self.cursors.items():
                database.execute("REPLACE INTO cursors VALUES (?, ?)", (sink, number))
                database.execute(_DELETE_DELIVERED, (before.get(sink, 0), number))
            database.executemany(
                "INSERT OR IGNORE INTO queue VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    (number, at, has_events, json.dumps(sinks), stream, id, text)
                    for number, at, has_events, sinks, (stream, text, id) in self.queued
                ),
            )


def _write_history(database: Connection, frames: Sequence[Mapping[str, Any]]) -> None:
    (number,) = database.execute("SELECT events FROM totals").fetchone()
    for frame in frames:
        when = {key: frame[key] for key in ("captured_at", "position")}
        for event in (when | each for each in frame["events"]):
            number += 1
            series = _series_id(database, (frame["stream"], *series_of(event)))
            at = milliseconds_of(event["captured_at"])
            rows.insert(database, series, at, number, event)
            database.execute(
                "INSERT INTO counts VALUES (?, ?, 1)"
                " ON CONFLICT (series, at) DO UPDATE SET count = count + 1",
                (series, at - at % QUARTER_MS),
            )
    database.execute("UPDATE totals SET events = ?", (number,))


def _series_id(database: Connection, key: tuple[str, ...]) -> int:
    query = "SELECT id FROM series WHERE stream = ? AND place = ? AND place_id = ? AND kind = ?"
    if not (found := database.execute(query, key).fetchone()):
        found = [database.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, ?)", key).lastrowid]
    return int(found[0])

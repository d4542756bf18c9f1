"""One transaction of the event store."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, NamedTuple

from boxcar.streams.event_store.database import QUARTER_MS
from boxcar.streams.event_store.times import milliseconds_of
from boxcar.streams.event_store.waiting import Queued
from boxcar.streams.stages.counts import Rename, series_of
from boxcar.streams.stages.stage import Occurrence

_IN_COLUMNS = ("zone", "line", "type", "direction", "captured_at")


class Change(NamedTuple):
    stream: str
    what: Mapping[str, Any] | Rename
    """A frame's event, whose `events` are stored, or a new name for a zone or a line."""


@dataclass(frozen=True)
class Transaction:
    changes: Sequence[Change]
    states: Mapping[str, str]
    """Each changed stream's state, as JSON."""
    waiting: Mapping[str, Sequence[Queued]]
    """By sink, what now waits for it."""
    positions: Mapping[str, int]
    """By sink, the last number that it no longer needs."""
    is_durable: bool
    """Whether it must outlast a power cut. Any transaction outlasts a kill."""

    def __bool__(self) -> bool:
        return bool(self.changes or self.states or self.positions or any(self.waiting.values()))

    def write(self, database: Connection) -> None:
        database.execute(f"PRAGMA synchronous = {'FULL' if self.is_durable else 'NORMAL'}")
        with database:
            _write_changes(database, self.changes)
            database.executemany("REPLACE INTO streams VALUES (?, ?)", self.states.items())
            database.executemany(
                "DELETE FROM waiting WHERE sink = ? AND number <= ?", self.positions.items()
            )
            rows = (
                (sink, number, at, has_events, message.stream, message.id, message.text)
                for sink, queued in self.waiting.items()
                for number, at, has_events, message in queued
            )
            database.executemany("INSERT OR IGNORE INTO waiting VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def _write_changes(database: Connection, changes: Sequence[Change]) -> None:
    if not changes:
        return
    (written,) = database.execute("SELECT events FROM totals").fetchone()
    for stream, what in changes:
        if isinstance(what, Rename):
            database.execute(
                "UPDATE series SET name = ? WHERE stream = ? AND place = ? AND name = ?",
                (what.new, stream, what.place, what.old),
            )
            continue
        when = {key: what[key] for key in ("captured_at", "position")}
        for event in what["events"]:
            written += 1
            _write_event(database, stream, when | event, written)
    database.execute("UPDATE totals SET events = ?", (written,))


def _write_event(database: Connection, stream: str, event: Occurrence, number: int) -> None:
    series = _series_id(database, (stream, *series_of(event)))
    at = milliseconds_of(event["captured_at"])
    rest = {key: value for key, value in event.items() if key not in _IN_COLUMNS}
    text = json.dumps(rest, separators=(",", ":"))
    database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (series, at, number, text))
    database.execute(
        "INSERT INTO counts VALUES (?, ?, 1)"
        " ON CONFLICT (series, at) DO UPDATE SET count = count + 1",
        (series, at - at % QUARTER_MS),
    )


def _series_id(database: Connection, key: tuple[str, ...]) -> int | None:
    query = "SELECT id FROM series WHERE stream = ? AND place = ? AND name = ? AND kind = ?"
    if found := database.execute(query, key).fetchone():
        return int(found[0])
    return database.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, ?)", key).lastrowid

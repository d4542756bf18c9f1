"""The events that wait on disk for a sink."""

from __future__ import annotations

from sqlite3 import Connection
from typing import NamedTuple

from boxcar.streams.sinks.sink import Message


class Queued(NamedTuple):
    number: int
    """Its place in the order of all streams' events."""
    at: int
    """When it was published, in milliseconds."""
    has_events: bool
    """Whether it holds an event of a zone or a line."""
    message: Message


def oldest_waiting(sink: str, after: int, limit: int, database: Connection) -> list[Queued]:
    rows = database.execute(
        "SELECT number, at, has_events, stream, text, id FROM waiting"
        " WHERE sink = ? AND number > ? ORDER BY number LIMIT ?",
        (sink, after, limit),
    )
    return [Queued(row[0], row[1], bool(row[2]), Message(*row[3:])) for row in rows]


def backlogs(database: Connection) -> dict[str, tuple[int, int]]:
    """By sink, how many events wait, and the last one's number."""
    rows = database.execute("SELECT sink, count(*), max(number) FROM waiting GROUP BY sink")
    return {sink: (count, last) for sink, count, last in rows}

"""The event store's tables, and bringing an older file up to them."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from sqlite3 import Connection

from boxcar.streams.event_store.rows import index, json_object

log = logging.getLogger(__name__)

FORMAT_VERSION = 2

_HISTORY = """
-- One kind of event at one place. `place` is 'zone' or 'line', and `kind` is a type or a direction.
CREATE TABLE series (
    id INTEGER PRIMARY KEY, stream TEXT NOT NULL, place TEXT NOT NULL, place_id TEXT NOT NULL,
    kind TEXT NOT NULL
);
CREATE INDEX series_by_name ON series (stream, place, place_id, kind);
-- Times are milliseconds since 1970. `number` orders the events of one time, and `rest` is JSON.
CREATE TABLE events (
    series INTEGER, at INTEGER, number INTEGER, rest TEXT NOT NULL, PRIMARY KEY (series, at, number)
) WITHOUT ROWID;
CREATE TABLE counts (
    series INTEGER, at INTEGER, count INTEGER NOT NULL, PRIMARY KEY (series, at)
) WITHOUT ROWID;
CREATE TABLE streams (id TEXT PRIMARY KEY, state TEXT NOT NULL);
-- `clock` is the time by which events expire, in seconds. It follows a jump only slowly.
CREATE TABLE totals (events INTEGER NOT NULL, waiting_bytes INTEGER NOT NULL, clock REAL);
INSERT INTO totals VALUES (0, 0, NULL);
"""

_SEARCH_AND_QUEUE = """
-- An event has a row for the hash of its label, of its track id, and of each attribute's value.
CREATE TABLE terms (
    series INTEGER, term INTEGER, at INTEGER, number INTEGER, PRIMARY KEY (series, term, at, number)
) WITHOUT ROWID;
-- Each attribute that an event has had as a class or a text.
CREATE TABLE attributes (key TEXT PRIMARY KEY) WITHOUT ROWID;
-- An event's embeddings, one after the other, as little-endian 16-bit floats.
CREATE TABLE embeddings (number INTEGER PRIMARY KEY, floats BLOB NOT NULL);
-- Frames' events that a sink lacks. `sinks` is a JSON list of those that lacked it at the write.
CREATE TABLE queue (
    number INTEGER PRIMARY KEY, at INTEGER NOT NULL, has_events INTEGER NOT NULL,
    sinks TEXT NOT NULL, stream TEXT NOT NULL, id TEXT NOT NULL, text TEXT NOT NULL
);
-- The last number that each sink has taken or lost.
CREATE TABLE cursors (sink TEXT PRIMARY KEY, number INTEGER NOT NULL);
CREATE TRIGGER queue_grows AFTER INSERT ON queue
    BEGIN UPDATE totals SET waiting_bytes = waiting_bytes + length(new.text); END;
CREATE TRIGGER queue_shrinks AFTER DELETE ON queue
    BEGIN UPDATE totals SET waiting_bytes = waiting_bytes - length(old.text); END;
"""

_FROM_1 = f"""
ALTER TABLE series RENAME COLUMN name TO place_id;
ALTER TABLE totals ADD COLUMN clock REAL;
UPDATE totals SET waiting_bytes = 0, clock = (
    SELECT max(at) / 1000.0 FROM (SELECT at FROM counts UNION ALL SELECT at FROM waiting)
);
{_SEARCH_AND_QUEUE}
INSERT INTO queue
    SELECT number, at, has_events, json_group_array(sink), stream, id, text
    FROM waiting GROUP BY number;
DROP TABLE waiting;
"""


def migrate(database: Connection) -> None:
    """Makes the tables of a new store, or upgrades those of format 1, in one transaction."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version == FORMAT_VERSION:
        return
    with database:
        if version:
            log.info("Upgrading the event store. That takes a while if it is large.")
            database.executescript(f"BEGIN; {_FROM_1}")
            _upgrade_places(database)
            events = database.execute("SELECT series, at, number, CAST(rest AS BLOB) FROM events")
            for series, at, number, rest in events:
                index(database, series, at, number, json_object(rest))
        else:
            database.executescript(f"BEGIN; {_HISTORY} {_SEARCH_AND_QUEUE}")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _upgrade_places(database: Connection) -> None:
    """Gives each zone and line of format 1 an id. It is the name, which format 1 went by."""
    for stream, text in database.execute("SELECT id, CAST(state AS BLOB) FROM streams").fetchall():
        state = json_object(text)
        with suppress(AttributeError, KeyError):  # without them, places are found by their names
            state["places"] = [
                (kind, name, name, points, False)
                for kind, shapes in state.pop("shapes").items()
                for name, points in shapes.items()
            ]
            update = "UPDATE streams SET state = ? WHERE id = ?"
            database.execute(update, (json.dumps(state), stream))

"""Reads the streams' stored states. A field that cannot be read is the only one that is lost."""

from __future__ import annotations

import logging
from sqlite3 import Connection
from typing import Any

from pydantic import ValidationError

from boxcar.streams.event_store.queries import counts_between, stored_series
from boxcar.streams.event_store.rows import json_object
from boxcar.streams.stream_state import StreamState

log = logging.getLogger(__name__)

_TRACK_ID_MARGIN = 1_000_000  # covers the ids of tracks that had no event


def stored_states(database: Connection) -> dict[str, dict[str, Any]]:
    """Returns each stream's state as it is stored, unchecked."""
    rows = database.execute("SELECT id, CAST(state AS BLOB) FROM streams")
    return {stream: json_object(text) for stream, text in rows}


def stream_states(database: Connection) -> dict[str, StreamState]:
    """Returns the state of every stream that has a stored state or a history."""
    stored = stored_states(database).items()
    states = {stream: _recovered_state(stream, fields, database) for stream, fields in stored}
    with_events = database.execute("SELECT DISTINCT stream FROM series")
    return {stream: StreamState() for (stream,) in with_events} | states


def _recovered_state(stream: str, fields: dict[str, Any], database: Connection) -> StreamState:
    """Validates a stored state. Unreadable counts and track ids are rebuilt from the history."""
    lost = set(StreamState.model_fields)
    try:
        if fields:
            return StreamState.model_validate(fields)
    except ValidationError as error:
        lost = {str(fault["loc"][0]) for fault in error.errors()}
    log.error("Stream %s: its stored %s cannot be read.", stream, ", ".join(sorted(lost)))
    fields = {key: value for key, value in fields.items() if key not in lost}
    series = stored_series(stream, database)
    if "counts" in lost:
        all_time = (0, 2**62)
        fields["counts"] = [
            (key, *counts_between(series[key], all_time, database)) for key in series
        ]
    if "next_track_id" in lost:
        query = "SELECT CAST(rest AS BLOB) FROM events WHERE series = ? ORDER BY at DESC LIMIT 1"
        newest = [
            row for ids in series.values() for id in ids for row in database.execute(query, [id])
        ]
        used = (json_object(rest).get("track_id", 0) for (rest,) in newest)
        fields["next_track_id"] = max(used, default=0) + _TRACK_ID_MARGIN
    return StreamState.model_validate(fields)

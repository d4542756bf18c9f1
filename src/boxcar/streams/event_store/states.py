"""Reading the streams' stored states. What cannot be read of one harms nothing else."""

from __future__ import annotations

import logging
from sqlite3 import Connection
from typing import Any

from pydantic import ValidationError

from boxcar.streams.event_store.queries import counts_between, stored_series
from boxcar.streams.event_store.rows import parsed
from boxcar.streams.stream_state import StreamState

log = logging.getLogger(__name__)

_UNSTORED_TRACKS = 1_000_000  # tracks with no event have had ids too


def stored_states(database: Connection) -> dict[str, dict[str, Any]]:
    rows = database.execute("SELECT id, CAST(state AS BLOB) FROM streams")
    return {stream: parsed(text) for stream, text in rows}


def stream_states(database: Connection) -> dict[str, StreamState]:
    stored = stored_states(database).items()
    states = {stream: _state_of(stream, fields, database) for stream, fields in stored}
    with_events = database.execute("SELECT DISTINCT stream FROM series")
    return {stream: StreamState() for (stream,) in with_events} | states


def _state_of(stream: str, fields: dict[str, Any], database: Connection) -> StreamState:
    """Counts and track ids that are lost are worked out from the history."""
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
        ever = (0, 2**62)
        fields["counts"] = [(key, *counts_between(series[key], ever, database)) for key in series]
    if "next_track_id" in lost:
        query = "SELECT CAST(rest AS BLOB) FROM events WHERE series = ? ORDER BY at DESC LIMIT 1"
        newest = [
            row for ids in series.values() for id in ids for row in database.execute(query, [id])
        ]
        used = (parsed(rest).get("track_id", 0) for (rest,) in newest)
        fields["next_track_id"] = max(used, default=0) + _UNSTORED_TRACKS
    return StreamState.model_validate(fields)

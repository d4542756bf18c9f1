"""Looking up stored events and counts. The time that each takes does not grow with the store."""

from __future__ import annotations

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import islice, pairwise
from sqlite3 import Connection, DatabaseError
from typing import Any, NamedTuple

from boxcar.streams.event_store.times import iso_time
from boxcar.streams.stages.counts import Series
from boxcar.streams.stream_state import StreamState


class Cursor(NamedTuple):
    """A place in the order of a stream's events."""

    at: int
    number: int


def stored_series(stream: str, database: Connection) -> dict[Series, list[int]]:
    """A stream's series, with their ids. One has several if a place took a deleted one's name."""
    found = defaultdict(list)
    query = "SELECT id, place, name, kind FROM series WHERE stream = ?"
    for number, *key in database.execute(query, (stream,)):
        found[Series(*key)].append(number)
    return dict(found)


def newest_events(
    wanted: Mapping[Series, Sequence[int]],
    since: int,
    before: Cursor,
    limit: int,
    database: Connection,
) -> list[tuple[Cursor, dict[str, Any]]]:
    """The events from `since` on that come before the cursor, the newest first."""
    query = (
        "SELECT at, number, rest FROM events WHERE series = ? AND at >= ? AND (at, number) < (?, ?)"
        " ORDER BY at DESC, number DESC"
    )
    with ExitStack() as cursors:

        def rows_of(series: Series, number: int) -> Iterator[tuple[int, int, str, Series]]:
            rows = cursors.enter_context(closing(database.execute(query, (number, since, *before))))
            return ((at, order, rest, series) for at, order, rest in rows)

        each = [rows_of(series, number) for series, ids in wanted.items() for number in ids]
        newest = list(islice(heapq.merge(*each, reverse=True), limit))
    return [
        (Cursor(at, order), series.fields | json.loads(rest) | {"captured_at": iso_time(at / 1000)})
        for at, order, rest, series in newest
    ]


def counts_between(ids: Sequence[int], edges: Sequence[int], database: Connection) -> list[int]:
    """One series' count from each of these times to the next."""
    query = "SELECT total(count) FROM counts WHERE series = ? AND at >= ? AND at < ?"
    return [
        sum(int(database.execute(query, (number, *span)).fetchone()[0]) for number in ids)
        for span in pairwise(edges)
    ]


def stream_states(database: Connection) -> dict[str, StreamState]:
    rows = database.execute("SELECT id, state FROM streams")
    try:
        return {name: StreamState.model_validate(json.loads(text)) for name, text in rows}
    except ValueError as error:
        raise DatabaseError("a stream's state cannot be read") from error

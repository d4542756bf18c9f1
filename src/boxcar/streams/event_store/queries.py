"""Looking up stored events and counts."""

from __future__ import annotations

import heapq
import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import pairwise
from sqlite3 import Connection
from typing import Any, NamedTuple

from boxcar.streams.event_store.rows import (
    LABEL,
    TRACK_ID,
    json_object,
    restore_embeddings,
    term,
    texts_of,
)
from boxcar.streams.event_store.times import iso_time
from boxcar.streams.stages.counts import Series
from boxcar.streams.stages.stage import Occurrence
from boxcar.streams.stages.where import NONE, Where, comparable, matches

_MAX_SECONDS = 0.05  # for one call, so that a long search does not delay the writes
_NEWEST = """
SELECT at, number, series, CAST(rest AS BLOB) FROM {} AND at >= ? AND (at, number) < (?, ?)
ORDER BY at DESC, number DESC
"""
_NEWEST_OF_A_SERIES = _NEWEST.format("events WHERE series = ?")
_NEWEST_WITH_A_TERM = _NEWEST.format(
    "terms CROSS JOIN events USING (series, at, number) WHERE series = ? AND term = ?"
)
_COUNT_OF_TERMS = """
SELECT count(*) FROM (
    SELECT 1 FROM terms WHERE series IN (SELECT value FROM json_each(?))
    AND term IN (SELECT value FROM json_each(?)) LIMIT 20000
)"""


class Cursor(NamedTuple):
    """A position in the history, which is ordered by time and then by number."""

    at: int
    number: int


Found = list[tuple[Cursor, dict[str, Any]]]


@dataclass(frozen=True)
class Search:
    """The filters of one query for events."""

    series: Mapping[int, Mapping[str, str]]
    """The series to search, by id, each with the fields to add to its events."""
    since: int = 0
    where: Where = field(default_factory=dict)
    labels: Collection[str] = ()
    track_ids: Collection[int] = ()
    with_embeddings: bool = True

    def newest(
        self, before: Cursor, limit: int, database: Connection
    ) -> tuple[Found, Cursor | None]:
        """Returns matching events from before a cursor, the newest first, and the next cursor.

        It stops at `limit`, or after 50 ms. The next cursor is None if no events are left.
        """
        found: Found = []
        with ExitStack() as cursors:
            each = [cursors.enter_context(closing(rows)) for rows in self._rows(before, database)]
            merged, deadline = heapq.merge(*each, reverse=True), None
            for at, number, series, rest in merged:
                deadline = deadline or time.monotonic() + _MAX_SECONDS
                if (at, number) == before:  # the same event again, found by another term
                    continue
                before, event = Cursor(at, number), json_object(rest)
                if self._matches(event):
                    if self.with_embeddings:
                        restore_embeddings(database, number, event)
                    when = {"captured_at": iso_time(at / 1000)}
                    found.append((before, {**self.series[series], **event, **when}))
                if len(found) == limit or time.monotonic() > deadline:
                    return found, before
        return found, None

    def _rows(self, before: Cursor, database: Connection) -> Iterator[Any]:
        """Yields SQL cursors over the candidates, using the index of the most selective filter."""
        filters: list[tuple[str, Collection[object]]] = [(TRACK_ID, self.track_ids)]
        # An empty value has no term, so a filter that accepts `none` cannot use the index.
        filters += [each for each in self.where.items() if NONE not in map(comparable, each[1])]
        filters += [(LABEL, self.labels)]
        options = [list({term(key, str(each)) for each in own}) for key, own in filters if own]

        def matching(terms: list[int]) -> int:
            chosen = json.dumps(list(self.series)), json.dumps(terms)
            return int(database.execute(_COUNT_OF_TERMS, chosen).fetchone()[0])

        if len(options) > 1:
            options.sort(key=matching)
        terms = options[0] if options else []
        for series in self.series:
            if not terms:
                yield database.execute(_NEWEST_OF_A_SERIES, (series, self.since, *before))
            for each in terms:
                yield database.execute(_NEWEST_WITH_A_TERM, (series, each, self.since, *before))

    def _matches(self, event: Occurrence) -> bool:
        if self.track_ids and event.get("track_id") not in self.track_ids:
            return False
        if self.labels and comparable(event.get("label", "")) not in map(comparable, self.labels):
            return False
        return matches(self.where, dict.fromkeys(self.where, "") | texts_of(event))


def stored_series(stream: str, database: Connection) -> dict[Series, list[int]]:
    """Returns a stream's series, with their row ids. A series from format 1 may have several."""
    found = defaultdict(list)
    query = "SELECT id, place, place_id, kind FROM series WHERE stream = ?"
    for number, *key in database.execute(query, (stream,)):
        found[Series(*key)].append(number)
    return dict(found)


def stored_attributes(database: Connection) -> set[str]:
    return {key for (key,) in database.execute("SELECT key FROM attributes")}


def counts_between(ids: Sequence[int], edges: Sequence[int], database: Connection) -> list[int]:
    """Returns a series' count in each interval between two consecutive `edges`."""
    query = "SELECT total(count) FROM counts WHERE series = ? AND at >= ? AND at < ?"
    return [
        sum(int(database.execute(query, (number, *span)).fetchone()[0]) for number in ids)
        for span in pairwise(edges)
    ]

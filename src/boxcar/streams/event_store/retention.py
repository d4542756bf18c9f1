"""Keeping the event store within its limits of age and size."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import NamedTuple

from boxcar.streams.event_store.rows import delete_up_to

_MAX_ROWS_AT_ONCE = 200
_MAX_SECONDS = 0.05  # for one call, so that a large deletion does not delay the writes
# While the sinks' queue takes more than this share of the quota, it is cut before the history is.
_MAX_WAITING_SHARE = 0.25
_OLDEST_WAITING = "SELECT number, stream, sinks, at FROM queue {} ORDER BY number LIMIT ?"
_MAX_JUMP_SECONDS, _CATCH_UP_RATE = 86_400, 10
# The start of 2026. A clock that is earlier was never set, as on a board with no battery.
_MIN_PLAUSIBLE_TIME = 1_767_225_600


class Lost(NamedTuple):
    """A queued event that was deleted, with the sinks that lacked it when it was written."""

    number: int
    stream: str
    sinks: Sequence[str]


@dataclass
class Removed:
    """What one call of `Retention.apply` deleted."""

    rows: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Counts of rows, by their table and by the limit: `age` or `size`."""
    lost: list[Lost] = field(default_factory=list)
    is_complete: bool = False
    """False if the call ran out of time, and more may have to be deleted."""
    clock_ahead_seconds: float = 0
    """How far the system's clock is ahead of the one by which events expire."""


@dataclass(frozen=True)
class Retention:
    """The store's limits of age and size."""

    days: float
    quota: int
    """In bytes."""

    def apply(self, database: Connection, elapsed: float) -> Removed:
        """Deletes what is past the limits, for 50 ms at most.

        `elapsed` is the number of seconds for which the server has run since the last call.
        """
        removed, deadline = Removed(), time.monotonic() + _MAX_SECONDS
        with database:
            now = time.time()
            removed.clock_ahead_seconds = max(0, now - _advance_clock(database, now, elapsed))
            oldest = round(1000 * (now - removed.clock_ahead_seconds - self.days * 86_400))
            while not removed.is_complete and time.monotonic() < deadline:
                if used_bytes(database) > self.quota and self._drop_for_quota(database, removed):
                    continue
                removed.is_complete = not _expire(database, oldest, removed)
        return removed

    def _drop_for_quota(self, database: Connection, removed: Removed) -> bool:
        """Deletes some rows of the least valuable kind. Returns whether there were any.

        The order is: plain frames in an oversized queue, the rest of that queue, events, counts.
        """
        (waiting_bytes,) = database.execute("SELECT waiting_bytes FROM totals").fetchone()
        if waiting_bytes > _MAX_WAITING_SHARE * self.quota:
            for condition in ("WHERE NOT has_events", ""):
                rows = database.execute(_OLDEST_WAITING.format(condition), (_MAX_ROWS_AT_ONCE,))
                if _drop_waiting(database, rows.fetchall(), "size", removed):
                    return True
        return any(_drop_oldest(database, table, "size", removed) for table in ("events", "counts"))


def used_bytes(database: Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _advance_clock(database: Connection, now: float, elapsed: float) -> float:
    """Moves the store's own clock towards the system's, and returns it.

    A jump of over a day may be a wrong clock, which must not expire the whole history. So it is
    followed at only ten times the usual speed, and events expire by the earlier of the two clocks.
    An hour with a wrong clock then makes events expire at most ten hours early.
    """
    (clock,) = database.execute("SELECT coalesce(clock, ?) FROM totals", (now,)).fetchone()
    step = _CATCH_UP_RATE * elapsed
    is_near = abs(now - clock) <= _MAX_JUMP_SECONDS + step
    if is_near or clock < _MIN_PLAUSIBLE_TIME:
        clock = now
    else:
        clock += math.copysign(step, now - clock)
    database.execute("UPDATE totals SET clock = ?", (clock,))
    return float(clock)


def _expire(database: Connection, oldest: int, removed: Removed) -> bool:
    waiting = database.execute(_OLDEST_WAITING.format(""), (_MAX_ROWS_AT_ONCE,))
    expired = [row for row in waiting if row[-1] < oldest]
    return _drop_waiting(database, expired, "age", removed) or _drop_oldest(
        database, "events", "age", removed, oldest
    )


def _drop_waiting(
    database: Connection, rows: list[tuple[int, str, str, int]], limit: str, removed: Removed
) -> bool:
    database.executemany("DELETE FROM queue WHERE number = ?", (row[:1] for row in rows))
    removed.lost += (Lost(number, stream, json.loads(sinks)) for number, stream, sinks, _ in rows)
    removed.rows += Counter({("waiting", limit): len(rows)})
    return bool(rows)


def _drop_oldest(
    database: Connection, table: str, limit: str, removed: Removed, before: int = 2**62
) -> bool:
    """Deletes some of the oldest rows from before this time. Returns whether there were any."""
    starts = database.execute(
        f"SELECT id, (SELECT min(at) FROM {table} WHERE series = id) AS start FROM series"
        " WHERE start < ? ORDER BY start LIMIT ?",
        (before, _MAX_ROWS_AT_ONCE),
    ).fetchall()
    if not starts:
        return False
    # Every series is cut at one time, so that what is left of a period is whole.
    times = f"SELECT at FROM {table} WHERE series = ? AND at < ? ORDER BY at LIMIT ?"
    last = before - 1
    for series, start in starts:
        if start <= last:
            own = database.execute(times, (series, before, _MAX_ROWS_AT_ONCE)).fetchall()
            if len(own) == _MAX_ROWS_AT_ONCE or limit == "size":
                last = min(last, own[-1][0])
    delete = delete_up_to if table == "events" else _delete_counts
    for series, start in starts:
        if start <= last:
            removed.rows[table, limit] += delete(database, series, last)
    return True


def _delete_counts(database: Connection, series: int, last: int) -> int:
    query = "DELETE FROM counts WHERE series = ? AND at <= ?"
    return database.execute(query, (series, last)).rowcount

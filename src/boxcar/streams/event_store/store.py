"""The event store: writes to its database, and keeps it within its limits."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection

from boxcar.streams.event_store.database import Database, StoreError
from boxcar.streams.event_store.retention import Lost, Retention, used_bytes
from boxcar.streams.event_store.writing import Transaction

log = logging.getLogger(__name__)

_RETRY_SECONDS, _EXPIRY_SECONDS, _LOG_SECONDS = 2, 60, 600
_MAX_BYTES_IN_MEMORY = 64 * 2**20
_ROW_NAMES = {
    "events": "stored events",
    "counts": "counts",
    "waiting": "events that waited for a sink",
}
_FLAGS = {"age": "--events-days", "size": "--events-quota"}


class EventStore:
    """The SQLite file that holds the history, the streams' states and the sinks' queue.

    The `Publisher` calls `write` with each transaction, and then `enforce_limits`. The history's
    routes run their queries on `database`. A failed write does not raise: it sets `error`, and the
    events stay in the `EventQueue` until a later write succeeds.

    It counts the rows that are dropped, for the metrics, and logs those counts every ten minutes at
    most.
    """

    def __init__(self, path: Path, retention: Retention) -> None:
        self.database, self._retention = Database(path), retention
        self.used = 0
        """The database's size in bytes."""
        self.dropped: Counter[tuple[str, str]] = Counter()
        """Counts of dropped rows, by table and cause: `age`, `size`, or `disk` if never written."""
        self._unlogged: Counter[tuple[str, str]] = Counter()
        self._error: str | None = None
        self._retry_at = self._expiry_at = self._log_at = -math.inf
        self._enforced_at, self._is_clock_ahead = time.monotonic(), False

    @property
    def error(self) -> str | None:
        return self._error or self.database.unusable

    async def write(self, transaction: Transaction, force: bool = False) -> bool:
        """Writes a transaction, and returns whether that worked.

        For two seconds after a failure it returns False without trying, unless `force` is set.
        """
        if not force and time.monotonic() < self._retry_at:
            return False

        def job(database: Connection) -> int:
            transaction.write(database)
            return used_bytes(database)

        try:
            self.used = await self.database.run(job)
        except StoreError as error:
            if not self._error:
                log.error("%s New events wait in memory, and still go to the sinks.", error)
            self._error, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
            return False
        if self._error:
            log.info("The event store is being written again.")
        self._error = None
        return True

    async def enforce_limits(self) -> list[Lost]:
        """Deletes rows that are too old or over the quota. Returns the queued events among them.

        It does nothing if the store is within its quota, and was checked in the last minute.
        """
        retention = self._retention
        if self.database.unusable:
            retention = replace(retention, quota=min(retention.quota, _MAX_BYTES_IN_MEMORY))
        self._log_drops()
        if self.used <= retention.quota and time.monotonic() < self._expiry_at:
            return []
        elapsed, self._enforced_at = time.monotonic() - self._enforced_at, time.monotonic()
        try:
            removed, self.used = await self.database.run(
                lambda database: (retention.apply(database, elapsed), used_bytes(database))
            )
        except StoreError:  # the next write reports it
            return []
        self._expiry_at = time.monotonic() + (_EXPIRY_SECONDS if removed.is_complete else 0)
        self.count_dropped(removed.rows)
        if removed.clock_ahead_seconds and not self._is_clock_ahead:
            log.warning(
                "The clock is %.0f days ahead of the event store's. In case it is wrong, events "
                "expire late until the store has caught up.",
                removed.clock_ahead_seconds / 86_400,
            )
        self._is_clock_ahead = bool(removed.clock_ahead_seconds)
        return removed.lost

    def count_dropped(self, rows: Counter[tuple[str, str]]) -> None:
        if rows.keys() - self.dropped.keys():  # a new table or cause is logged at once
            self._log_at = -math.inf
        self.dropped += rows
        self._unlogged += rows
        self._log_drops()

    def _log_drops(self) -> None:
        if not self._unlogged or time.monotonic() < self._log_at:
            return
        for (table, cause), count in self._unlogged.items():
            level = logging.INFO if (table, cause) == ("events", "age") else logging.WARNING
            why = f"to keep within {_FLAGS[cause]}" if cause in _FLAGS else "as it is not written"
            log.log(level, "The event store dropped %d %s, %s.", count, _ROW_NAMES[table], why)
        self._unlogged.clear()
        self._log_at = time.monotonic() + _LOG_SECONDS

"""The event store, as the gateway's event loop uses it."""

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
_ROWS = {"events": "stored events", "counts": "counts", "waiting": "events that waited for a sink"}
_FLAGS = {"age": "--events-days", "size": "--events-quota"}


class EventStore:
    def __init__(self, path: Path, retention: Retention) -> None:
        self.database, self._retention = Database(path), retention
        self.used = 0
        """Its size in bytes."""
        self.dropped: Counter[tuple[str, str]] = Counter()
        """Rows by their table and the cause: `age`, `size`, or `disk` if never written."""
        self._unlogged: Counter[tuple[str, str]] = Counter()
        self._error: str | None = None
        self._retry_at = self._expiry_at = self._log_at = -math.inf
        self._applied_at, self._doubts_clock = time.monotonic(), False

    @property
    def error(self) -> str | None:
        return self._error or self.database.unusable

    async def write(self, transaction: Transaction, may_wait: bool = True) -> bool:
        """Returns whether it was written. After a failure, it waits a while to try again."""
        if may_wait and time.monotonic() < self._retry_at:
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
        """Deletes what is past a limit, if that is due. Returns what the sinks lose by it."""
        retention = self._retention
        if self.database.unusable:
            retention = replace(retention, quota=min(retention.quota, _MAX_BYTES_IN_MEMORY))
        self._log_drops()
        if self.used <= retention.quota and time.monotonic() < self._expiry_at:
            return []
        elapsed, self._applied_at = time.monotonic() - self._applied_at, time.monotonic()
        try:
            removed, self.used = await self.database.run(
                lambda database: (retention.apply(database, elapsed), used_bytes(database))
            )
        except StoreError:  # the next write reports it
            return []
        self._expiry_at = time.monotonic() + _EXPIRY_SECONDS * removed.is_complete
        self.count_dropped(removed.rows)
        if removed.doubted_seconds and not self._doubts_clock:
            log.warning(
                "The clock is %.0f days ahead of the event store's. In case it is wrong, events "
                "expire late until the store has caught up.",
                removed.doubted_seconds / 86_400,
            )
        self._doubts_clock = bool(removed.doubted_seconds)
        return removed.lost

    def count_dropped(self, rows: Counter[tuple[str, str]]) -> None:
        if rows.keys() - self.dropped.keys():  # the first of its kind is logged at once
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
            log.log(level, "The event store dropped %d %s, %s.", count, _ROWS[table], why)
        self._unlogged.clear()
        self._log_at = time.monotonic() + _LOG_SECONDS

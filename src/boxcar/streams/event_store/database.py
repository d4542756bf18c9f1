"""The connection to the event store's file, and recovery when the file is damaged or unusable."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from boxcar.core.cache import locked
from boxcar.core.errors import FileError
from boxcar.streams.event_store.schema import FORMAT_VERSION, migrate
from boxcar.streams.event_store.states import stored_states

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_CHECKED_BYTES = 64 * 2**20  # a larger file takes too long to check at each start
_MAX_LOCK_WAIT_SECONDS = 20  # a gateway whose server was killed takes a while to stop


class StoreError(FileError):
    """The store could not be read or written just now."""


class Database:
    """One SQLite connection, on a thread of its own, so that the disk never blocks the event loop.

    Callers pass jobs to `run`. While it is open, a lock keeps other servers from the file.

    A fault of the file never stops the cameras. A damaged file is renamed, and an empty one takes
    its place. If no file can be opened, the database is kept in memory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unusable: str | None = None
        """Why the file could not be opened. The store is then in memory."""
        self.replacements = 0
        """How many times a damaged file has been replaced by an empty one."""
        self._thread = ThreadPoolExecutor(1, "event store")
        self._resources = ExitStack()

    async def open(self) -> None:
        """Raises `FileError` if the file is another server's, or a newer boxcar's."""
        await asyncio.get_running_loop().run_in_executor(self._thread, self._open)

    async def run(self, job: Callable[[sqlite3.Connection], T]) -> T:
        """Runs jobs one at a time, in the order of the calls. Raises `StoreError`."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, job)

    async def close(self) -> None:
        await self.run(sqlite3.Connection.close)
        self._resources.close()

    def _open(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._resources.enter_context(_exclusive_use_of(self.path))
            self._connect()
        except (OSError, sqlite3.Error) as error:
            self._use_memory(error)
        except FileError:
            self._resources.close()
            raise

    def _connect(self) -> None:
        self.path.touch(0o600)
        self._connection = sqlite3.connect(self.path)
        try:
            self._check()
            _prepare(self._connection)
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            self._replace_damaged_file(error)

    def _check(self) -> None:
        version = _format_version(self._connection, self.path)
        tables = {name for (name,) in self._connection.execute("SELECT name FROM sqlite_master")}
        is_new, is_ours = version == 0 and not tables, version != 0 and "series" in tables
        if not (is_new or is_ours):
            raise sqlite3.DatabaseError("it is not boxcar's")
        if self.path.stat().st_size <= _MAX_CHECKED_BYTES:
            (verdict,) = self._connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError("database disk image is malformed")

    def _run(self, job: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return job(self._connection)
        except sqlite3.Error as error:
            if _is_damage(error):
                try:
                    self._replace_damaged_file(error)
                except (OSError, sqlite3.Error) as cause:
                    self._use_memory(cause)
            raise StoreError(f"The event store, {self.path}, fails: {error}.") from error

    def _replace_damaged_file(self, damage: sqlite3.Error) -> None:
        """Renames the damaged file, and starts a new one.

        The files are renamed before they are closed, because closing would write to them.
        """
        self.replacements += 1
        kept_as = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns() // 10**6}")
        for ending in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{ending}").rename(f"{kept_as}{ending}")
        self._connection.close()
        log.error(
            "The event store is damaged (%s). It is kept whole as %s, and a new one is started. "
            "sqlite3's .recover command may get its events back.",
            damage,
            kept_as,
        )
        self.path.touch(0o600)
        self._connection = _prepare(sqlite3.connect(self.path))

    def _use_memory(self, error: Exception) -> None:
        self.unusable = (
            f"Events are kept only in memory, as {self.path} cannot be opened "
            f"({getattr(error, 'strerror', None) or error}). Put that right, and restart."
        )
        log.error("%s", self.unusable)
        self._connection = _prepare(sqlite3.connect(":memory:"))


def inspect_before_start(path: Path) -> dict[str, dict[str, Any]]:
    """Returns the streams' stored states, for the checks that come before the gateway starts.

    This is one read-only query. Checking and repairing the file are left to `Database.open`, so a
    file that cannot be read gives no states. Only a store of an older format is opened in full, to
    upgrade it, because that may take longer than the gateway's process has to start.

    Raises `FileError` if the file is another server's, or a newer boxcar's.
    """
    read_only = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with _exclusive_use_of(path), closing(sqlite3.connect(read_only, uri=True)) as connection:
            version = _format_version(connection, path)
            states = stored_states(connection)
    except (OSError, sqlite3.Error):
        return {}
    if version < FORMAT_VERSION:
        asyncio.run(_upgrade(path))
    return states


async def _upgrade(path: Path) -> None:
    database = Database(path)
    await database.open()
    await database.close()


@contextmanager
def _exclusive_use_of(path: Path) -> Iterator[None]:
    lock = path.with_name(f".{path.name}.lock")
    lock.touch()
    retrying = Retrying(
        retry=retry_if_exception_type(BlockingIOError),
        wait=wait_fixed(0.1),
        stop=stop_after_delay(_MAX_LOCK_WAIT_SECONDS),
        reraise=True,
    )
    with ExitStack() as held:
        try:
            retrying(lambda: held.enter_context(locked(lock, wait=False)))
        except BlockingIOError:
            raise FileError(
                f"Another server uses {path}. Stop it, or give this one a --streams-overlay "
                "of its own."
            ) from None
        yield


def _format_version(connection: sqlite3.Connection, path: Path) -> int:
    """Returns the file's format, or 0 for a new file. Raises `FileError` for a newer one."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise FileError(f"{path} is from a newer boxcar. Upgrade boxcar to use it.")
    return int(version)


def _prepare(connection: sqlite3.Connection) -> sqlite3.Connection:
    if not connection.execute("PRAGMA user_version").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum = FULL")  # the file shrinks when rows are deleted
    connection.execute("PRAGMA journal_mode = WAL")
    # On a nearly full disk, a long write-ahead log would leave no room for its checkpoint.
    connection.execute("PRAGMA wal_autocheckpoint = 100")
    connection.execute(f"PRAGMA journal_size_limit = {2**19}")
    migrate(connection)
    return connection


def _is_damage(error: sqlite3.Error) -> bool:
    """Whether the file is corrupt. Only then does Python raise `DatabaseError`, not a subclass."""
    return type(error) is sqlite3.DatabaseError

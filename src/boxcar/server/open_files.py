"""Keeping idle connections from using up a server's open files, and so locking others out.

Neither Triton nor uvicorn ever closes a connection that stays silent.
"""

import logging
import math
import resource
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from boxcar.core.connections import connections_to
from boxcar.server.sockets import close_connections

log = logging.getLogger(__name__)

_WANTED_FILES = 65_536
_NEARLY_FULL, _COMFORTABLE = 0.9, 0.7
_LEAST_IDLE_SECONDS = 1
_WARN_SECONDS = 60


class OpenFiles:
    def __init__(self, name: str, pid: int, ports: Collection[int]) -> None:
        """Raises the process's limit as far as the system allows."""
        self._name = name
        self._pid = pid
        self._ports = ports
        self._warned_at: dict[str, float] = {}
        with suppress(OSError):
            soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            raised = max(soft, min(hard, _WANTED_FILES))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (raised, hard))

    def make_room(self) -> None:
        """Near the limit, closes the connections that have been idle longest. Call every second."""
        with suppress(psutil.Error, OSError):
            limit = resource.prlimit(self._pid, resource.RLIMIT_NOFILE)[0]
            in_use = psutil.Process(self._pid).num_fds()
            if in_use >= _NEARLY_FULL * limit:
                closed = self._close_idle(in_use - int(_COMFORTABLE * limit))
                self._warn(in_use, limit, closed)

    def _close_idle(self, count: int) -> int:
        idle = [
            each
            for each in connections_to(self._ports)
            if not each.awaits_reply and each.idle_seconds >= _LEAST_IDLE_SECONDS
        ]
        # Those that never sent a byte go before the kept-alive connections of real clients.
        idle.sort(key=lambda each: (each.bytes_received > 0, -each.idle_seconds))
        return close_connections(self._pid, idle[:count])

    def _warn(self, in_use: int, limit: int, closed: int) -> None:
        outcome = "Idle connections are being closed" if closed else "New clients may be refused"
        if time.monotonic() - self._warned_at.get(outcome, -math.inf) > _WARN_SECONDS:
            self._warned_at[outcome] = time.monotonic()
            log.warning(
                "%s has %d of its %d open files in use. %s. Raise the limit with `ulimit -n %d`.",
                self._name,
                in_use,
                limit,
                outcome,
                max(_WANTED_FILES, 2 * limit),
            )

"""The ingress's processes."""

from __future__ import annotations

import logging
import math
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from multiprocessing import Pipe

from boxcar.core.errors import ServerError
from boxcar.ingress.messages import Report, Settings, State
from boxcar.server.installation import MALLOC_SETTINGS

log = logging.getLogger(__name__)

_SILENT_SECONDS, _RESTART_SECONDS, _DRAIN_SECONDS = 15, 1, 25  # Kubernetes allows 30 to drain


class Ingresses:
    """Runs the ingress's processes. It holds their sockets, so that clients wait out a restart."""

    def __init__(self, settings: Settings, sockets: Collection[socket.socket], count: int) -> None:
        self._settings, self._sockets = settings, sockets
        self._processes = [_Process(settings) for _ in range(count)]
        self.refusals: Counter[tuple[str, str]] = Counter()
        """The count of refusals, by model and cause."""
        self.have_served = False
        """Whether every process has once been told that Triton is up."""

    @property
    def pids(self) -> list[int]:
        return [process.popen.pid for process in self._processes]

    def waiting(self, model: str) -> int:
        return sum(each[model].waiting for each in self._reports() if model in each)

    def overdue_since(self, model: str) -> float:
        times = (each[model].overdue_since for each in self._reports() if model in each)
        return min(times, default=math.inf)

    def tell(self, state: State) -> None:
        """Sends each process the state, takes its report, and replaces it if it has failed."""
        for index, process in enumerate(self._processes):
            for model, report in process.exchange(state).items():
                self.refusals.update({(model, k): n for k, n in report.refusals.items()})
            if fault := process.fault():
                process.kill()
                if not self.have_served:
                    raise ServerError(f"The ingress could not start: {fault}.")
                log.warning("Restarting the ingress: %s.", fault)
                self._processes[index] = _Process(self._settings)
        self.have_served |= all(process.knows_triton_is_up for process in self._processes)

    def stop(self, state: State) -> None:
        """Refuses new connections, and waits until the requests in flight are answered."""
        try:
            for listener in self._sockets:
                listener.close()
            deadline = time.monotonic() + _DRAIN_SECONDS
            while time.monotonic() < deadline and any(not p.has_ended for p in self._processes):
                for process in self._processes:
                    process.exchange(state._replace(stopping=True))
                time.sleep(0.02)
        finally:  # a second Ctrl-C cuts the wait short
            for process in self._processes:
                process.kill()

    def _reports(self) -> list[Report]:
        return [process.report for process in self._processes if process.report]


class _Process:
    """One process of the ingress. It answers each state with a report, so the pipe never fills."""

    def __init__(self, settings: Settings) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", "boxcar.ingress", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *settings.listeners.values()],
                env=MALLOC_SETTINGS | dict(os.environ),
                cwd="/",  # `-m` would import the user's own files in place of libraries
                start_new_session=True,  # Ctrl-C reaches boxcar alone, which stops things in order
            )
        self._pipe.send(settings)  # by the pipe, so that the key is on no command line
        self._started = self._told_at = time.monotonic()
        self._unanswered: State | None = None
        self.knows_triton_is_up = False
        self.report: Report | None = None

    @property
    def has_ended(self) -> bool:
        return self.popen.poll() is not None

    def exchange(self, state: State) -> Report:
        """Sends the state if the last was answered. Returns the report, if a new one has come."""
        report: Report = {}
        with suppress(EOFError, OSError):
            if self._unanswered and self._pipe.poll():
                self.report = report = self._pipe.recv()
                self.knows_triton_is_up, self._unanswered = self._unanswered.triton_is_up, None
            if not self._unanswered:
                self._pipe.send(state)
                self._unanswered, self._told_at = state, time.monotonic()
        return report

    def fault(self) -> str | None:
        now = time.monotonic()
        if self.has_ended:
            return "its process ended" if now - self._started > _RESTART_SECONDS else None
        patience = _SILENT_SECONDS * (1 if self.report is not None else 4)  # imports can be slow
        return "it hung" if now - self._told_at > patience else None

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()
        self._pipe.close()

"""One run of a child program, from its start to the end of everything that it started."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

MAX_SILENT_SECONDS, MAX_START_SECONDS = 15, 60
_MAX_KILL_SECONDS = 10  # a process that is stuck in a driver may never end


class Process:
    """A running program, in a process group of its own.

    Its standard input is a link, on which `link.py` is the other end. Its first report on that link
    sets `is_up`. A program that sends no reports has `is_up` and `failure` set by its owner.
    """

    def __init__(
        self,
        command: Sequence[str],
        on_output: Callable[[str], None],
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
        cwd: Path = Path("/"),  # `python -m` would import the user's files in place of libraries
    ) -> None:
        self._link, theirs = Pipe()
        with theirs:
            self._popen = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                env=environment,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C reaches boxcar alone, which stops things in order
            )
        self.pid, self.started = self._popen.pid, time.monotonic()
        self.is_up = False
        self.failure: str | None = None
        """A fault that its owner has found. For a failed start, it is a whole sentence."""
        self.resources = ExitStack()
        """What is released once the process has been killed."""
        self.answered: Any = None
        """The last state that it answered."""
        self.report: Any = None
        self._unanswered: object = None
        self._silent_seconds, self._exchanged_at = 0.0, self.started
        self._reader = threading.Thread(target=self._read, args=(on_output,), daemon=True)
        self._reader.start()

    def send(self, message: object) -> None:
        with suppress(OSError):  # `fault` finds a dead process
            self._link.send(message)

    def exchange(self, state: object) -> bool:
        """Sends the state once the last one is answered. Returns whether a new report has come."""
        before, self._exchanged_at = self._exchanged_at, time.monotonic()
        # A long gap between calls means that boxcar was paused, perhaps with the child.
        self._silent_seconds += min(1, self._exchanged_at - before)
        awaits_report = self._unanswered is not None
        if awaits_report:
            try:
                if not self._link.poll():
                    return False
                self.report = self._link.recv()
            except (EOFError, OSError):
                return False
            self.is_up, self.answered = True, self._unanswered
        self._unanswered, self._silent_seconds = state, 0
        self.send(state)
        return awaits_report

    def is_running(self) -> bool:
        return self._popen.poll() is None

    def ending(self) -> str:
        """Says how it ended, after its last output is logged. Call it only once it has ended."""
        self._reader.join(0.5)
        status = self._popen.returncode
        return (
            f"it was ended by signal {-status}" if status < 0 else f"it exited with status {status}"
        )

    def fault(self) -> str | None:
        """Why the process must be replaced, if it must."""
        if self.failure:
            return self.failure
        if not self.is_running():
            return self.ending()
        limit = MAX_SILENT_SECONDS if self.is_up else MAX_START_SECONDS
        return "it hung" if self._silent_seconds > limit else None

    def processes(self) -> list[psutil.Process]:
        """This process, and then its descendants."""
        with suppress(psutil.Error):
            if self._popen.returncode is None:
                leader = psutil.Process(self.pid)
                return [leader, *leader.children(recursive=True)]
        return []

    def request_stop(self) -> None:
        """Asks it to answer the requests in flight, and exit."""
        self.send(None)

    def wait(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(timeout)

    def kill(self) -> None:
        """Ends its whole process group and its other descendants, and releases `resources`."""
        self.is_up = False
        with self.resources, self._link:
            # Once a group is empty and its leader is reaped, another process may get its number.
            if self._popen.returncode is not None and psutil.pid_exists(self.pid):
                return
            descendants = self.processes()[1:]
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            for each in descendants:
                with suppress(psutil.Error):
                    each.kill()
            self._popen.wait()
            deadline = time.monotonic() + _MAX_KILL_SECONDS
            for each in dict.fromkeys([*descendants, *_members_of(self.pid)]):
                _reap(each, deadline)
            self._reader.join(0.5)

    def _read(self, on_output: Callable[[str], None]) -> None:
        assert self._popen.stdout is not None
        with self._popen.stdout as lines:
            for line in lines:
                on_output(line.decode(errors="replace").rstrip())


def _members_of(group: int) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group:
                yield psutil.Process(pid)


def _reap(killed: psutil.Process, deadline: float) -> None:
    """Waits for an orphan to end. As a container's first process, boxcar is its new parent."""
    with suppress(psutil.Error, ChildProcessError):
        while killed.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)
        os.waitpid(killed.pid, 0)

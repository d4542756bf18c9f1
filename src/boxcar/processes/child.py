"""A program that the supervisor keeps running."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from boxcar.processes.process import Process

log = logging.getLogger(__name__)

Phase = Literal["down", "starting", "up"]


class ChildStatus(NamedTuple):
    """What the supervisor observes of a child on one turn of its loop."""

    phase: Phase
    fault: str | None = None
    """What is wrong with its process, or why it is down."""
    down_since: float = 0
    failed_starts: int = 0
    """How many starts in a row have failed."""
    has_served: bool = True
    ends_server: bool = False


@dataclass(eq=False)
class Child:
    """Triton, a process of the ingress, the gateway or the reaper, across all its restarts.

    It holds the current `Process`, if any, and the counts that its back-off follows from. It
    decides nothing: the supervisor passes its `status` to `plan.decide`, and then calls `start` or
    `fail`.

        down --start--> starting --first report--> up
          ^----------------+---------fail----------+
    """

    name: str
    """Its name in the log, such as "the ingress"."""
    launch: Callable[[], Process]
    state: object = None
    """What it is sent on each turn of the supervisor. Unless that is None, it must answer."""
    on_report: Callable[[Any], None] | None = None
    listeners: Collection[socket.socket] = ()
    """Its sockets. They stay open while it is down, so that clients wait and are not refused."""
    drain_seconds: float = 0
    """How long it has at a stop to answer the requests in flight."""
    orphan_seconds: float = 0
    """How long it has to end by itself if boxcar is killed."""
    min_uptime: float = 0
    """A replacement that ends within this many seconds counts as a failed start."""
    ends_server: bool = False
    """Whether the server gives up if this child no longer starts."""

    def __post_init__(self) -> None:
        self.process: Process | None = None
        self.restarts = self.failed_starts = 0
        self._fault: str | None = None
        self._down_since = 0.0

    @property
    def is_up(self) -> bool:
        process = self.process
        return process is not None and process.is_up

    def start(self) -> Process:
        self.process = self.launch()
        return self.process

    def status(self) -> ChildStatus:
        fault = self.process.fault() if self.process else self._fault
        if fault and self.process and not self.is_up and not self.process.failure:
            fault = f"{self.name[0].upper()}{self.name[1:]} could not start: {fault}"
        phase: Phase = "down"
        if self.process:
            phase = "up" if self.is_up else "starting"
        return ChildStatus(
            phase,
            fault,
            self._down_since,
            self.failed_starts,
            has_served=self.is_up or self.restarts > 0,
            ends_server=self.ends_server,
        )

    def exchange(self) -> None:
        """Sends its process the state, and passes on its report."""
        if self.process is None or self.state is None:
            return
        if self.process.exchange(self.state) and self.on_report:
            self.on_report(self.process.report)

    def fail(self, reason: str) -> None:
        """Kills its process, which leaves it down until the next `start`."""
        assert self.process is not None
        log.warning("%s.", f"Restarting {self.name}: {reason}" if self.is_up else reason)
        is_brief = self.restarts > 0 and time.monotonic() - self.process.started < self.min_uptime
        self.failed_starts = 0 if self.is_up and not is_brief else self.failed_starts + 1
        self.kill()
        self._fault, self._down_since = reason, time.monotonic()
        self.restarts += 1

    def kill(self) -> None:
        process, self.process = self.process, None
        if process:
            process.kill()


def stop_together(children: Sequence[Child]) -> None:
    """Refuses new connections, lets the children drain side by side, and kills what is left."""
    with ExitStack() as killing:  # also if a second Ctrl-C cuts the wait short
        for child in children:
            killing.callback(child.kill)
            for listener in child.listeners:
                listener.close()
        started = time.monotonic()
        draining = {c.process: c.drain_seconds for c in children if c.process and c.is_up}
        for process in draining:
            process.request_stop()
        for process, seconds in draining.items():
            process.wait(started + seconds - time.monotonic())

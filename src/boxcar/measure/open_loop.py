"""Requests that leave on schedule, whether or not earlier ones have been answered."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from boxcar.core.errors import BoxcarError

MAX_CONNECTIONS = 512
_SPIN_SECONDS = 0.0003  # sleep overshoots by about this much
_NOT_SENT = "the server fell too far behind, so they were never sent"


@dataclass
class Paced:
    """The outcome of sending requests on a schedule."""

    latencies: list[float] = field(default_factory=list)
    """Each request's seconds from when it was due. So a stall counts for all that it delayed."""
    errors: list[str] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)
    """How late the client itself sent each request."""
    connections: int = 0


def for_each_thread(stack: ExitStack, connect: Callable[[], Any]) -> Callable[[], Any]:
    """Gives the calling thread's own connection, which lasts as long as `stack`."""
    own = threading.local()

    def connection() -> Any:
        if not hasattr(own, "connection"):
            own.connection = stack.enter_context(closing(connect()))
        return own.connection

    return connection


def at_fixed_rate(
    send: Callable[[int], object],
    rate: float,
    total: int,
    gives_up: Callable[[Paced], bool] = lambda _: False,
) -> Paced:
    """Sends `total` requests on schedule. `send` takes a number, and keeps a connection per thread.

    This is the leader/followers pattern. One thread, the leader, waits until the next request is
    due. It then wakes an idle thread to lead, and sends the request. The thread that finished last
    is woken first, so that no more connections are used than are needed.
    """
    paced, lock, stopping = Paced(), threading.Lock(), threading.Event()
    idle: list[threading.Semaphore] = []
    threads: list[threading.Thread] = []
    senders: set[threading.Semaphore] = set()
    started, taken, leaderless = time.perf_counter() + 0.01, 0, False

    def wake_next_leader() -> None:
        nonlocal leaderless
        if idle:
            idle.pop().release()
        elif len(threads) < MAX_CONNECTIONS:
            threads.append(threading.Thread(target=work, daemon=True))
            threads[-1].start()
        else:
            leaderless = True

    def work() -> None:
        nonlocal taken, leaderless
        wake_up = threading.Semaphore(0)
        while not stopping.is_set():
            number, due = taken, started + taken / rate
            behind = time.perf_counter() > started + 2 * total / rate + 1
            if number == total or behind or gives_up(paced) or not _wait_until(due, stopping):
                stopping.set()
                return
            with lock:
                taken += 1
                senders.add(wake_up)
                wake_next_leader()
            paced.delays.append(time.perf_counter() - due)
            try:
                send(number)
            except (BoxcarError, OSError) as error:
                paced.errors.append(str(error) or type(error).__name__)
            else:
                paced.latencies.append(time.perf_counter() - due)
            with lock:
                if stopping.is_set():
                    return
                if leaderless:
                    leaderless = False
                    continue
                idle.append(wake_up)
            wake_up.acquire()

    try:
        with lock:
            wake_next_leader()
        stopping.wait()
    finally:
        with lock:
            stopping.set()
            for wake_up in idle:
                wake_up.release()
    for thread in threads:
        thread.join()
    paced.errors += [_NOT_SENT] * (total - taken)
    paced.connections = len(senders)
    return paced


def _wait_until(due: float, stopping: threading.Event) -> bool:
    if stopping.wait(max(0, due - time.perf_counter() - _SPIN_SECONDS)):
        return False
    while time.perf_counter() < due:
        time.sleep(0)  # releases the GIL for the threads that read replies
    return True

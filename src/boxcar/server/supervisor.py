"""The one loop that keeps boxcar's child processes running."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from boxcar.core.errors import ServerError
from boxcar.processes.child import Child, stop_together
from boxcar.processes.reaper import Reaper
from boxcar.server.background import Background
from boxcar.server.plan import Action, Observed, decide

_TURN_SECONDS = 0.2


class Supervisor:
    """Keeps child processes running, in one thread with one loop.

    Each turn observes the children, asks `plan.decide` for actions, carries them out, and exchanges
    state and reports with each child. Its state is the children, the reaper that cleans up after
    them, and the failure that ended the loop, which `wait` raises. `boxcar gateway` uses it as it
    is, and `TritonSupervisor` adds the models to the same loop.

    The loop starts with the first wait. When the `with` block ends, the loop stops, and then the
    children do, the last added first.

        with Supervisor() as supervisor, supervisor.running(gateway):
            supervisor.wait()
    """

    def __init__(self) -> None:
        self.reaper, self._background, self._resources = Reaper(), Background(), ExitStack()
        self._children = {self.reaper.child.name: self.reaper.child}
        self._turn_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="supervisor", daemon=True)
        self._failure: Exception | None = None

    def __enter__(self) -> Supervisor:
        self._resources.enter_context(self.reaper)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        with self._resources:  # also if a second Ctrl-C cuts the wait short
            if self._thread.is_alive():
                self._thread.join()

    def add(self, *children: Child) -> None:
        """Adds children for the loop to start. Those of one call are stopped together."""
        self._resources.callback(self._remove, *children)
        with self._turn_lock:
            self._children |= {child.name: child for child in children}

    @contextmanager
    def running(self, child: Child) -> Iterator[None]:
        """Keeps a child up for a block. It then drains while the others are still supervised."""
        try:
            self.add(child)
            self.wait_until(lambda: child.is_up)
            yield
        finally:
            self._remove(child)

    def wait_until(self, is_done: Callable[[], bool], poll_seconds: float = 0.02) -> None:
        """Blocks until `is_done` or the loop's end. Raises the failure that ended the loop."""
        if self._thread.ident is None:
            self._thread.start()
        while not (is_done() or self._stopping.is_set()):
            self._stopping.wait(poll_seconds)
        if self._failure:
            raise self._failure

    def wait(self, timeout: float | None = None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # Python handles a signal that reached another thread only when the main one wakes.
        self.wait_until(lambda: time.monotonic() >= deadline, _TURN_SECONDS)

    def _remove(self, *children: Child) -> None:
        with self._turn_lock:
            for child in children:
                self._children.pop(child.name, None)
        stop_together(children)

    def _loop(self) -> None:
        try:
            while not self._stopping.is_set():
                with self._turn_lock:
                    for action in decide(self._observe()):
                        self._carry_out(action)
                    self._exchange()
                self._background.finish_one(_TURN_SECONDS)
        except Exception as error:  # noqa: BLE001  # raised to whoever waits
            self._failure = error
            self._stopping.set()

    def _observe(self) -> Observed:
        statuses = {name: child.status() for name, child in self._children.items()}
        return Observed(time.monotonic(), statuses)

    def _carry_out(self, action: Action) -> None:
        child = self._children[action.name]
        if action.kind == "give_up":
            raise ServerError(f"{action.reason}.")
        if action.kind == "restart":
            child.fail(action.reason)
        elif child is self.reaper.child:
            child.start()
        else:
            self.reaper.adopt(child.start(), child.orphan_seconds)

    def _exchange(self) -> None:
        for child in self._children.values():
            child.exchange()

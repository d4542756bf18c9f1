"""Telling a broken Triton from a busy one."""

import contextlib
import time
from collections.abc import Iterable

import psutil

from boxcar.client.activity import read_activity
from boxcar.client.canary import send_canary
from boxcar.core.contract import CANARY_SECONDS, STEPS, step_name
from boxcar.core.errors import BoxcarError, UnavailableError
from boxcar.core.manifest import Manifest
from boxcar.server.process import TritonProcess

_CANARY_TIMEOUT = 2  # a slow canary proves nothing; it stays queued, where its progress is watched
_CANARY_FAILURES = 3
_MORE_THAN_CANARIES = 20
_STOPPED_SECONDS = 3
_LEAST_STALL_SECONDS = 12
_SLOWEST_PIXELS_A_SECOND = 1e6
_SAMPLE_SECONDS = 0.5


class Watchdog:
    def __init__(self, triton: TritonProcess) -> None:
        self._triton = triton
        self._batch_seconds: dict[str, float] = {}
        self._decode_seconds: dict[str, float] = {}
        self.has_served_clients = False
        self.reset()

    def expect(self, manifest: Manifest, image_seconds: float) -> None:
        """Sets how long a detector's steps may take, from the time that one image took."""
        self._batch_seconds[manifest.name] = image_seconds * manifest.batching.max_batch
        first_step = step_name(manifest.name, STEPS[0])
        self._decode_seconds[first_step] = manifest.limits.max_pixels / _SLOWEST_PIXELS_A_SECOND

    def reset(self) -> None:
        """After models were loaded or unloaded, when earlier readings no longer compare."""
        self._next_canary = time.monotonic() + CANARY_SECONDS
        self._failures: dict[str, int] = {}
        self._slow: set[str] = set()
        self._finished: dict[str, float] = {}
        self._since: dict[object, float] = {}

    def fault(self, detectors: Iterable[str]) -> str | None:
        """Why Triton must be restarted, if it must. Call about once a second."""
        if not self._triton.is_running():
            return "Triton exited"
        return self._process_fault() or self._stall() or self._canary_fault(detectors)

    def _process_fault(self) -> str | None:
        # Triton neither restarts nor reaps a step that dies, and its health routes stay green.
        states = set()
        for process in self._triton.processes():
            with contextlib.suppress(psutil.Error):
                states.add(process.status())
        if self._lasted("dead", psutil.STATUS_ZOMBIE in states) > _STOPPED_SECONDS:
            return "a step's process died"
        if self._lasted("stopped", psutil.STATUS_STOPPED in states) > _STOPPED_SECONDS:
            return "one of its processes is stopped"
        return None

    def _stall(self) -> str | None:
        """Under overload every queue still moves. A hung step has work, and finishes none."""
        limit = max(_LEAST_STALL_SECONDS, 5 * max(self._batch_seconds.values(), default=0))
        try:
            models = read_activity(self._triton.metrics_address)
        except BoxcarError:
            return "it does not answer" if self._lasted("silent", True) > limit else None
        self._lasted("silent", False)
        for model, activity in models.items():
            stuck = activity.waiting > 0 and self._finished.get(model) == activity.finished
            self._finished[model] = activity.finished
            if model.endswith(STEPS[-1]) and activity.finished > _MORE_THAN_CANARIES:
                self.has_served_clients = True
            watched = model.endswith(STEPS)
            stalled = self._lasted(("stall", model), stuck and watched)
            if stalled > limit and not self._is_decoding(model, stalled):
                return f"{model} has hung"
        return None

    def _is_decoding(self, model: str, stalled: float) -> bool:
        """A huge image can outlast the stall limit. It keeps a core busy; a hang seldom does."""
        if stalled > self._decode_seconds.get(model, 0):
            return False
        used = self._triton.cpu_seconds(model)
        time.sleep(_SAMPLE_SECONDS)
        return self._triton.cpu_seconds(model) - used > _SAMPLE_SECONDS / 10

    def _canary_fault(self, detectors: Iterable[str]) -> str | None:
        if time.monotonic() < self._next_canary:
            return None
        self._next_canary = time.monotonic() + CANARY_SECONDS
        for name in detectors:
            try:
                send_canary(self._triton.address, name, _CANARY_TIMEOUT)
                self._failures[name] = 0
                self._slow.discard(name)
            except UnavailableError:
                # Busy or hung. A second canary makes a queue, so that `_stall` can tell which.
                if name not in self._slow:
                    self._next_canary = 0
                self._slow.add(name)
            except BoxcarError as error:
                self._next_canary = 0
                self._failures[name] = self._failures.get(name, 0) + 1
                if self._failures[name] >= _CANARY_FAILURES:
                    return f"{name} keeps failing ({error})"
        return None

    def _lasted(self, condition: object, holds: bool) -> float:
        """For how long a condition has held at every look."""
        if not holds:
            self._since.pop(condition, None)
            return 0
        return time.monotonic() - self._since.setdefault(condition, time.monotonic())

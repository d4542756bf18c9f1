"""Telling a broken Triton or step from a busy one."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

import psutil

from boxcar.client.activity import read_activity
from boxcar.client.canary import send_canary
from boxcar.core.contract import CANARY_SECONDS, DEAD_STEP, STEPS, step_name
from boxcar.core.errors import BoxcarError, UnavailableError
from boxcar.core.manifest import Manifest
from boxcar.server.instances import Instance, Instances
from boxcar.server.mirror import Release
from boxcar.server.process import TritonProcess

_CANARY_TIMEOUT = 2  # a slow canary proves nothing; it stays queued, where its progress is watched
_CANARY_FAILURES = 3
_MORE_THAN_CANARIES = 20
_STOPPED_SECONDS = 3
_REAPED_SECONDS = 0.2
_LEAST_STALL_SECONDS = 12
_SLOWEST_PIXELS_A_SECOND = 1e6
_SAMPLE_SECONDS = 0.5


class Fault(NamedTuple):
    reason: str
    models: tuple[str, ...] = ()
    """To be reloaded. With none, only a restart of Triton helps."""
    broken: tuple[Instance, ...] = ()
    """Of their instances, those that will not finish what they hold."""


class Watchdog:
    def __init__(self, triton: TritonProcess, instances: Instances) -> None:
        self._triton, self._instances = triton, instances
        self._batch_seconds: dict[str, float] = {}
        self._decode_seconds: dict[str, float] = {}
        self.has_served_clients = False
        self.reset()

    def expect(self, manifest: Manifest, image_seconds: float) -> None:
        """Sets how long a detector's steps may take, from the time that one image took."""
        seconds = {manifest.name: image_seconds * manifest.batching.max_batch}
        self._batch_seconds = self._batch_seconds | seconds  # another thread reads the old dict
        first_step = step_name(manifest.name, STEPS[0])
        self._decode_seconds[first_step] = manifest.limits.max_pixels / _SLOWEST_PIXELS_A_SECOND

    def reset(self) -> None:
        """After models were loaded or unloaded, when earlier readings no longer compare."""
        self._instances.look()
        self._next_canary = time.monotonic() + CANARY_SECONDS
        self._failures: dict[str, int] = {}
        self._slow: set[str] = set()
        self._finished: dict[str, float] = {}
        self._since: dict[object, tuple[float, float]] = {}

    def fault(
        self, releases: Mapping[str, Release], others: Collection[str], changing: Collection[str]
    ) -> Fault | None:
        """Call about once a second. Detectors that are `changing` may be missing or slow."""
        if not self._triton.is_running():
            return Fault("Triton exited")
        versions = {
            step_name(name, step): str(release.step_version)
            for name, release in releases.items()
            for step in STEPS
        }
        serving = [
            each
            for each in self._instances.look()
            if each.model in others or versions.get(each.model) == each.version
        ]
        steady = [name for name in releases if name not in changing]
        return (
            self._triton_stopped()
            or next(filter(None, map(self._instance_fault, serving)), None)
            or self._stall(steady, serving)
            or self._canary_fault(steady)
        )

    @property
    def _stall_seconds(self) -> float:
        return max(_LEAST_STALL_SECONDS, 5 * max(self._batch_seconds.values(), default=0))

    def _triton_stopped(self) -> Fault | None:
        try:
            stopped = self._triton.processes()[0].status() == psutil.STATUS_STOPPED
        except (psutil.Error, IndexError):
            return None
        long = self._lasted("stopped", stopped) > _STOPPED_SECONDS
        return Fault("its process is stopped") if long else None

    def _instance_fault(self, instance: Instance) -> Fault | None:
        # Triton neither restarts nor reaps a step that dies, and its health routes stay green.
        model, status = instance.model, instance.status
        if status == psutil.STATUS_ZOMBIE:
            time.sleep(_REAPED_SECONDS)  # as one that was unloaded would be
            if instance.status == psutil.STATUS_ZOMBIE:
                return Fault(f"a process of {model} died", (model,), (instance,))
        if self._lasted(instance.process, status == psutil.STATUS_STOPPED) > _STOPPED_SECONDS:
            return Fault(f"a process of {model} is stopped", (model,), (instance,))
        since = self._instances.vitals(instance).busy_since
        # Timed from the first look at this batch, as the machine may have been paused before.
        busy = self._lasted((instance.process, "batch"), since)
        if busy > self._stall_seconds and not self._is_decoding(model, busy):
            return Fault(f"a process of {model} has hung", (model,), (instance,))
        return None

    def _stall(self, detectors: Collection[str], serving: Collection[Instance]) -> Fault | None:
        """Under overload every queue still moves. A hung step has work, and finishes none."""
        try:
            models = read_activity(self._triton.metrics_address)
        except BoxcarError:
            silent = self._lasted("silent", True) > self._stall_seconds
            return Fault("it does not answer") if silent else None
        self._lasted("silent", False)
        watched = {step_name(name, step) for name in detectors for step in STEPS}
        for model, activity in models.items():
            stuck = activity.waiting > 0 and self._finished.get(model) == activity.finished
            self._finished[model] = activity.finished
            if model.endswith(STEPS[-1]) and activity.finished > _MORE_THAN_CANARIES:
                self.has_served_clients = True
            stalled = self._lasted(("stall", model), stuck and model in watched)
            if stalled > self._stall_seconds and not self._is_decoding(model, stalled):
                # Triton's own backends run in its threads, which nothing else can end.
                own = tuple(each for each in serving if each.model == model)
                return Fault(f"{model} has hung", (model,) if own else (), own)
        return None

    def _is_decoding(self, model: str, stalled: float) -> bool:
        """A huge image can outlast the stall limit. It keeps a core busy; a hang seldom does."""
        if stalled > self._decode_seconds.get(model, 0):
            return False
        used = self._triton.cpu_seconds(model)
        time.sleep(_SAMPLE_SECONDS)
        return self._triton.cpu_seconds(model) - used > _SAMPLE_SECONDS / 10

    def _canary_fault(self, detectors: Collection[str]) -> Fault | None:
        if time.monotonic() < self._next_canary:
            return None
        self._next_canary = time.monotonic() + CANARY_SECONDS
        for name in detectors:
            try:
                send_canary(self._triton.address, name, _CANARY_TIMEOUT)
            except BoxcarError as error:
                if isinstance(error, UnavailableError) and DEAD_STEP not in str(error):
                    # Busy or hung. A second canary makes a queue, so that `_stall` can tell which.
                    if name not in self._slow:
                        self._next_canary = 0
                    self._slow.add(name)
                    continue
                self._next_canary = 0
                self._failures[name] = failures = self._failures.get(name, 0) + 1
                if failures >= _CANARY_FAILURES:
                    steps = tuple(step_name(name, step) for step in STEPS)
                    return Fault(f"{name} keeps failing ({error})", steps)
            else:
                self._failures[name] = 0
                self._slow.discard(name)
        return None

    def _lasted(self, subject: object, value: float) -> float:
        """For how long a condition has held, or a value other than 0 has stayed, at every look."""
        if not value:
            self._since.pop(subject, None)
            return 0
        seen = self._since.get(subject)
        if seen is None or seen[0] != value:
            seen = self._since[subject] = value, time.monotonic()
        return time.monotonic() - seen[1]

"""Finding out whether Triton or a step is broken, or only busy."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from boxcar.client.address import Address
from boxcar.client.canary import send_canary
from boxcar.client.statistics import totals_of
from boxcar.core.contract import (
    CANARY_SECONDS,
    STAGE_MARK,
    crops_name,
    is_dead_step,
    step_name,
    text_name,
)
from boxcar.core.errors import BoxcarError, UnavailableError
from boxcar.server.copies import Copy, Release
from boxcar.server.process import TritonProcess

MIN_STALL_SECONDS = 12
_STOPPED_SECONDS, _DEAD_SECONDS = 3, 0.15
_MAX_CANARY_FAILURES = 3
_REQUESTS_PER_CORE = 4
_STUB, _SHM = "triton_python_backend_stub", Path("/dev/shm")
_GROWN_BYTES = 16 * 2**20


class Fault(NamedTuple):
    """Something wrong with a served model, which a repair must fix."""

    reason: str
    models: Collection[str]
    """The models whose processes are to be replaced."""


class Instance(NamedTuple):
    """One process of a Python model."""

    process: psutil.Process
    model: str
    version: str
    region: Path
    """The file of its shared memory, which Triton deletes when it unloads the instance."""


class Processes:
    """Tracks the processes of one run of Triton, and finds those that are dead or stopped.

    A step's model is known only from its command line, and a dead process has none. So each
    instance is remembered from when it was first seen. The supervisor's loop calls this.
    """

    def __init__(self, triton: TritonProcess) -> None:
        self._triton = triton
        self._main: psutil.Process | None = None
        self._instances: dict[psutil.Process, Instance] = {}
        self._statuses: dict[psutil.Process, tuple[str, float]] = {}

    def refresh(self) -> set[Instance]:
        """Finds new instances. Returns all that are loading, serving or newly dead."""
        found = self._triton.processes()
        self._main, others = next(iter(found), None), found[1:]
        self._instances = {
            process: instance
            for process, instance in self._instances.items()
            if process in others or instance.region.exists()
        }
        known = {*found, *self._instances}
        self._statuses = {k: v for k, v in self._statuses.items() if k in known}
        for process in set(others) - self._instances.keys():
            with suppress(psutil.Error, ValueError):
                program, entry, region, *_ = map(Path, process.cmdline())
                if program.name == _STUB and self._main and process.ppid() == self._main.pid:
                    model, version = entry.parent.parts[-2:]
                    self._instances[process] = Instance(process, model, version, _SHM / region.name)
        return set(self._instances.values())

    def kill(self, models: Collection[str], spared: Collection[Instance] = ()) -> None:
        """Kills these models' instances and forgets them, so that they count as no fault."""
        for instance in self.refresh().difference(spared):
            if instance.model in models:
                with suppress(psutil.Error):
                    instance.process.kill()
                    _await_death(instance.process)
                del self._instances[instance.process]

    def triton_fault(self) -> str | None:
        if not self._triton.is_running():
            return self._triton.ending()
        if self._main and self._triton.listeners.are_gone():
            return "its sockets were deleted"
        is_stopped = self._main and self._has_been(
            self._main, psutil.STATUS_STOPPED, _STOPPED_SECONDS
        )
        return "its process is stopped" if is_stopped else None

    def fault_of(self, served: Copy) -> Fault | None:
        """Finds a dead or stopped step.

        Triton replaces neither. It may leave a dead one as a zombie, or reap it.
        """
        for process, model, _, region in self._of(served):
            # The steps that call a second stage would wait for ever, so they are replaced too.
            callers = [step_name(served.name, "postprocess"), crops_name(served.name)]
            is_called = STAGE_MARK in model and model not in (*callers, text_name(served.name))
            lost = [model, *callers] if is_called else [model]
            if isinstance(served, Release) and served.manifest.reads_in_parts:
                lost += callers[:1] if model == served.detector else []  # it calls the reader too
            # One that is being unloaded ends too, but a moment later Triton has reaped it and
            # deleted its region.
            is_zombie = self._has_been(process, psutil.STATUS_ZOMBIE, _DEAD_SECONDS)
            has_vanished = self._has_been(process, psutil.STATUS_DEAD, _DEAD_SECONDS)
            if is_zombie or (has_vanished and region.exists()):
                return Fault(f"a process of {model} died", lost)
            if self._has_been(process, psutil.STATUS_STOPPED, _STOPPED_SECONDS):
                return Fault(f"a process of {model} is stopped", lost)
        return None

    def bloated(self) -> set[str]:
        """The models whose shared memory has grown, if /dev/shm is short. It never shrinks."""
        sizes = {}
        for instance in self._instances.values():
            with suppress(OSError):
                sizes[instance] = instance.region.stat().st_size
        grown = {instance: size for instance, size in sizes.items() if size > _GROWN_BYTES}
        if sum(grown.values()) <= shutil.disk_usage(_SHM).free:
            return set()
        return {instance.model for instance in grown}

    def _of(self, served: Copy) -> Iterable[Instance]:
        version = str(served.step_version) if isinstance(served, Release) else None
        models = served.models
        own = (each for each in self._instances.values() if each.model in models)
        return (each for each in own if version in (None, each.version))

    def _has_been(self, process: psutil.Process, status: str, seconds: float) -> bool:
        """Whether a process has had this status for at least this many seconds."""
        try:
            # `is_running` also notices when another process has taken the id.
            current = process.status() if process.is_running() else psutil.STATUS_DEAD
        except psutil.Error:
            return False
        if self._statuses.get(process, ("",))[0] != current:
            self._statuses[process] = current, time.monotonic()
        return current == status and time.monotonic() - self._statuses[process][1] >= seconds


def _await_death(process: psutil.Process) -> None:
    """Waits until a killed process is gone, so that it is not taken for a new instance."""
    deadline = time.monotonic() + 1
    while process.cmdline() and time.monotonic() < deadline:
        time.sleep(0.005)


class Canary(NamedTuple):
    """The outcome of one canary, which is a test inference."""

    sent: float
    is_answered: bool
    error: str | None = None
    successes: int | None = None
    """Triton's count for the detector, if the canary went unanswered and Triton gave one."""


def run_canary(address: Address, name: str, timeout: float) -> Canary:
    sent = time.monotonic()
    try:
        send_canary(address, name, timeout)
    except BoxcarError as error:
        if not isinstance(error, UnavailableError) or is_dead_step(str(error)):
            return Canary(sent, True, str(error))
        with suppress(BoxcarError):
            return Canary(sent, False, successes=totals_of(address, name).succeeded)
        return Canary(sent, False)
    return Canary(sent, True)


class Health:
    """Judges from canaries whether one served detector still answers.

    The supervisor sends a canary when `is_due`, passes its outcome to `record`, and asks for the
    `fault` on each turn. A canary that times out proves nothing while other requests succeed, as
    the detector may only be busy.
    """

    def __init__(self, release: Release, image_seconds: float, now: float) -> None:
        self._release = release
        batch_seconds = image_seconds * release.manifest.batching.max_batch
        self._stall_seconds = max(MIN_STALL_SECONDS, 5 * batch_seconds)
        # A canary has one crop for each stage, and a request may have hundreds.
        crops = max((stage.max_crops for stage in release.manifest.then), default=0)
        self._crops_seconds = _REQUESTS_PER_CORE * crops * image_seconds
        self.canary_timeout = self._stall_seconds / 4
        self._checked_at = self._progress_at = now
        self._last_success_sent_at: float = -math.inf
        self._successes: int | None = None
        self._errors: list[str] = []
        self._last_check_failed = False

    def is_due(self, now: float, overdue_since: float) -> bool:
        """Whether to send a canary. `overdue_since` is as in the ingress's `QueueReport`."""
        is_late = now - max(overdue_since, self._checked_at) > self.canary_timeout
        return self._last_check_failed or is_late or now - self._checked_at > CANARY_SECONDS

    def record(self, canary: Canary, now: float) -> None:
        if canary.is_answered or canary.successes not in (None, self._successes):
            self._progress_at = now
        if canary.is_answered and not canary.error:
            self._last_success_sent_at, self._errors = canary.sent, []
        if canary.error:
            self._errors.append(canary.error)
        self._checked_at = now
        self._successes = canary.successes or self._successes
        self._last_check_failed = bool(canary.error) or not canary.is_answered

    def fault(self, overdue_since: float) -> Fault | None:
        name, steps = self._release.name, self._release.models
        if len(self._errors) >= _MAX_CANARY_FAILURES:
            return Fault(f"{name} keeps failing ({self._errors[-1]})", steps)
        if self._checked_at - self._progress_at > self._stall_seconds:
            return Fault(f"{name} has hung", steps)
        # A canary that was sent long after some request has been answered before it.
        if self._last_success_sent_at - overdue_since > self._stall_seconds + self._crops_seconds:
            return Fault(f"a process of {name} has hung", steps)
        return None

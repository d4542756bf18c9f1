"""One loop that keeps a repository served: it observes, has `decide` choose, and acts.

Slow actions run in threads of their own. They change nothing here, and only hand their outcome
back to the loop.
"""

from __future__ import annotations

import logging
import math
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from boxcar.client.address import Address
from boxcar.core.cache import locked
from boxcar.core.errors import ModelError, ServerError
from boxcar.repository.store import Repository
from boxcar.server.background import Background
from boxcar.server.changes import Changes, load_deadline
from boxcar.server.copies import Copies, Release
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.loading import Loaded
from boxcar.server.plan import Action, Model, Observed, decide
from boxcar.server.presence import announced
from boxcar.server.public import Public
from boxcar.server.run import Run
from boxcar.server.slots import Slot, prepare
from boxcar.server.specs import Specs

log = logging.getLogger(__name__)

_TICK_SECONDS, _SLOW_LOOK_SECONDS = 0.2, 1.0


class Supervisor:
    def __init__(
        self,
        installation: Installation,
        repository: Repository,
        public: Public,
        gpu: GpuChoice,
        start_timeout: float,
    ) -> None:
        self._installation, self._repository, self._public = installation, repository, public
        self.gpu, self._timeout = gpu, start_timeout
        self._slots: dict[str, Slot] = {}
        self._run: Run | None = None
        self._ended_runs = self._failed_starts = 0
        self._down_because: str | None = None
        self._down_since = self._looked_at = 0.0
        self._background, self._resources = Background(), ExitStack()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="supervisor", daemon=True)
        self.failure: BaseException | None = None

    @property
    def releases(self) -> dict[str, Release]:
        """The live detectors, by name."""
        served = [slot.served for slot in list(self._slots.values())]
        live = (each.copy for each in served if each and each.spec.kind == "live")
        return {each.name: each for each in live if isinstance(each, Release)}

    @property
    def own_models(self) -> list[str]:
        return self._repository.own_models()

    @property
    def triton_address(self) -> Address:
        return self._public.triton.http

    def start(self) -> None:
        """Returns once the live models answer. A staged one must not delay a start, or fail it."""
        root = self._repository.root
        if not root.is_dir():
            raise ModelError(f"There is no directory {root}. Run `boxcar build`, or pass a MODEL.")
        with locked(root, shared=True):
            if not self._repository.detectors():
                raise ModelError(f"{root} holds no built detector. Run `boxcar build` first.")
            self._specs = Specs(self._repository)
        scratch = Path(tempfile.mkdtemp(prefix="boxcar-serve-"))
        self._resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        self._copies = Copies(scratch)
        preparing = partial(prepare, self._repository, self._copies, self.gpu.prepare)
        self._changes = Changes(self._slots, self._background, preparing, self._timeout)
        for name, spec in self._specs.wanted.items():
            if spec.kind != "staged":
                self._slots[name] = Slot(preparing(spec, None), tried=spec)
                self._slots[name].announce(spec, "serving")
        self.gpu.warn_if_unused()
        self._public.open()
        while not self._public.is_ready:
            self._turn()
            if self._down_because:
                raise ServerError(f"{self._down_because}.")
        self._resources.enter_context(announced(root, self._public.presence))
        self._thread.start()

    def wait(self, timeout: float | None = None) -> None:
        """Blocks while the server is kept up. Raises if that has been given up."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # Python handles a signal that reached another thread only when the main one wakes.
        while (left := deadline - time.monotonic()) > 0 and not self._stopping.is_set():
            self._stopping.wait(min(left, _SLOW_LOOK_SECONDS))
        if self.failure:
            raise self.failure

    def processes(self) -> list[psutil.Process]:
        """Triton, its steps, and then the ingress."""
        return (self._run.triton.processes() if self._run else []) + self._public.processes()

    def cpu_seconds(self) -> float:
        return self._run.triton.cpu_seconds() if self._run else 0

    def stop(self) -> None:
        self._stopping.set()
        try:
            if self._thread.is_alive():
                self._thread.join()
            self._public.close(self._run.triton if self._run else None)
        finally:  # a second Ctrl-C cuts the wait short
            if self._run:
                self._run.end()
            for slot in self._slots.values():
                for each in filter(None, (slot.served, slot.prepared)):
                    each.discard()
            self._resources.close()

    def _loop(self) -> None:
        try:
            while not self._stopping.is_set():
                self._turn()
        except Exception as error:  # noqa: BLE001  # handed to whoever waits
            self.failure = error
            self._stopping.set()

    def _turn(self) -> None:
        seen = self._observe()
        for action in decide(self._specs.wanted, seen):
            self._carry_out(action)
        self._public.tell(self._slots, self._triton_state() == "up", self._ended_runs)
        self._background.finish_one(_TICK_SECONDS)

    def _triton_state(self) -> Literal["down", "starting", "up"]:
        return "down" if self._run is None else "up" if self._run.is_up else "starting"

    def _observe(self) -> Observed:
        now, run = time.monotonic(), self._run
        if is_slow_look := now - self._looked_at > _SLOW_LOOK_SECONDS:
            self._looked_at = now
            self._specs.follow()
        if run is None or not run.is_up:
            failures = (self._down_because, self._down_since, self._failed_starts)
            return Observed(now, self._triton_state(), {}, *failures)
        fault = run.processes.triton_fault()
        if is_slow_look:
            run.look()
            if not (run.is_whole() and all(slot.is_whole() for slot in self._slots.values())):
                fault = fault or "its temporary files were deleted"
        models = {name: self._observe_model(run, name, now) for name in self._slots}
        return Observed(now, "up", models, fault, 0, 0, run.repairs, run.takes_own_models)

    def _observe_model(self, run: Run, name: str, now: float) -> Model:
        slot, overdue_since = self._slots[name], self._public.overdue_since(name)
        served, prepared, health = slot.served, slot.prepared, slot.health
        if served and not slot.fault:
            slot.fault = run.processes.fault_of(served.copy)
            if health and not (slot.fault or slot.change):
                slot.fault = health.fault(overdue_since)
            slot.deaths += slot.fault is not None
        return Model(
            served=served.spec if served else None,
            tried=slot.tried,
            prepared=prepared.spec if prepared else None,
            is_preparing=slot.is_preparing,
            change=slot.change,
            fault=slot.fault.reason if slot.fault else None,
            failed_repairs=slot.failed_repairs,
            is_bloated=served is not None and not run.bloated.isdisjoint(served.copy.models),
            needs_check=bool(health and not slot.is_checking and health.is_due(now, overdue_since)),
        )

    def _carry_out(self, action: Action) -> None:
        if action.kind == "give_up":
            raise ServerError(f"{action.reason}.")
        if action.kind == "start":
            self._start_triton()
        elif action.kind == "restart":
            log.warning("Restarting Triton: %s.", action.reason)
            self._end_triton(action.reason)
        else:
            assert self._run is not None
            self._changes.carry_out(action, self._specs.wanted.get(action.model), self._run)

    def _start_triton(self) -> None:
        """Starts Triton from the private copies, whatever has become of the repository."""
        self._copies.restore()
        slots = [slot for slot in self._slots.values() if slot.served]
        for slot in self._slots.values():
            slot.restore()
        served = [slot.served.copy for slot in slots if slot.served]
        has_own = any(spec.kind == "own" for spec in self._specs.wanted.values())
        self._run = run = Run(
            self._installation, self._copies, served, self._public, self.gpu, has_own, self._timeout
        )
        timeout = self._timeout
        if self._ended_runs:
            longest = max(slot.load_seconds for slot in slots)
            timeout = min(timeout, load_deadline(longest) * 2 ** (1 + self._failed_starts))
        started = time.monotonic()

        def done(outcome: dict[str, Loaded] | Exception) -> None:
            if isinstance(outcome, Exception):
                self._failed_starts += 1
                if self._thread.is_alive():
                    log.warning("%s", outcome)
                self._end_triton(str(outcome).rstrip("."))
                return
            for slot in slots:
                assert slot.served is not None
                slot.serve(slot.served, outcome[slot.served.copy.name], time.monotonic() - started)
            run.look()
            run.is_up, self._failed_starts, self._down_because = True, 0, None
            if self._ended_runs:
                log.info("Triton is serving again.")

        self._background.run(partial(run.loader.start, served, timeout), done)

    def _end_triton(self, reason: str) -> None:
        assert self._run is not None
        self._run.end()
        self._changes.forget_run(drop_own=self._failed_starts > 0)
        self._run, self._down_because, self._down_since = None, reason, time.monotonic()
        self._ended_runs += 1

"""Keeping a repository served: the supervisor's loop, with Triton, its models and the ingress."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from functools import partial

import psutil

from boxcar.client.address import Address
from boxcar.core.cache import locked
from boxcar.core.errors import ModelError
from boxcar.processes.child import Child
from boxcar.repository.reader import RepositoryReader
from boxcar.server.changes import Changes, load_deadline
from boxcar.server.copies import Copies, Release
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.listeners import private_listeners
from boxcar.server.loading import Loaded
from boxcar.server.plan import TRITON, Action, Model, Observed
from boxcar.server.ports import Ports
from boxcar.server.presence import announced
from boxcar.server.process import TritonProcess
from boxcar.server.public import Public
from boxcar.server.run import Run
from boxcar.server.settings import ServerSettings
from boxcar.server.slots import Slot, prepare
from boxcar.server.specs import Specs
from boxcar.server.supervisor import Supervisor

log = logging.getLogger(__name__)

_SCAN_SECONDS = 1.0


class TritonSupervisor(Supervisor):
    """The supervisor of `boxcar serve`. Its loop also follows the repository and repairs models.

    It has a `Slot` for each served name, which outlasts Triton's restarts, and the current `Run` of
    Triton. Only the loop changes those. Slow actions run in the background, and the loop records
    their outcomes.
    """

    def __init__(
        self,
        installation: Installation,
        repository: RepositoryReader,
        gpu: GpuChoice,
        settings: ServerSettings,
    ) -> None:
        super().__init__()
        self._installation, self._repository, self.gpu = installation, repository, gpu
        self._settings, self._timeout = settings, settings.start_timeout
        self._slots: dict[str, Slot] = {}
        self._triton = Child(TRITON, self._launch_triton, ends_server=True)
        self._scanned_at = 0.0

    @property
    def releases(self) -> dict[str, Release]:
        """The live detectors, by name."""
        served = [slot.served for slot in list(self._slots.values())]
        live = (each.copy for each in served if each and each.spec.kind == "live")
        return {each.name: each for each in live if isinstance(each, Release)}

    @property
    def triton_address(self) -> Address:
        return self._listeners.http

    def processes(self) -> list[psutil.Process]:
        """Triton, its steps, and then the ingress."""
        running = filter(None, (each.process for each in (self._triton, *self._public.children)))
        return [each for process in running for each in process.processes()]

    def cpu_seconds(self) -> float:
        return self._run.triton.cpu_seconds()

    def serve(self, ports: Ports) -> Address:
        """Starts Triton and the ingress, and waits until the live models answer.

        It returns the address for boxcar's own clients. Staged versions load afterwards, so that
        they cannot delay a start or fail it.
        """
        root, is_direct = self._repository.root, self._settings.direct
        if not root.is_dir():
            raise ModelError(f"There is no directory {root}. Run `boxcar build`, or pass a MODEL.")
        with locked(root, shared=True):
            if not self._repository.detectors():
                raise ModelError(f"{root} holds no built detector. Run `boxcar build` first.")
            self._specs = Specs(self._repository)
        self._copies = Copies(self._resources.enter_context(self.reaper.folder("boxcar-serve-")))
        self._resources.callback(self._discard_copies)
        preparing = partial(prepare, self._repository, self._copies, self.gpu.prepare)
        self._changes = Changes(self._slots, self._background, preparing, self._timeout)
        for name, spec in self._specs.wanted.items():
            if spec.kind != "staged":
                self._slots[name] = Slot(preparing(spec, None), tried=spec)
                self._slots[name].announce(spec, "serving")
        self.gpu.warn_if_unused()
        listeners = private_listeners(self.reaper, ports if is_direct else None)
        self._listeners = self._resources.enter_context(listeners)
        self._public = Public(self._settings, ports, self._listeners)
        # The one that has the clients' ports is added last, and so stops first.
        behind, in_front = [self._triton], self._public.children
        for children in (in_front, behind) if is_direct else (behind, in_front):
            self.add(*children)
        self.wait_until(self._public.is_ready)
        self._resources.enter_context(announced(root, self._public.presence))
        return self._public.local_address

    def _observe(self) -> Observed:
        now = time.monotonic()
        if must_scan := now - self._scanned_at > _SCAN_SECONDS:
            self._scanned_at = now
            self._specs.follow()
        if not self._triton.is_up:
            return super()._observe()
        run = self._run
        run.triton.failure = run.processes.triton_fault()
        if must_scan and not run.triton.failure:
            run.scan()
            if not (run.is_whole() and all(slot.is_whole() for slot in self._slots.values())):
                run.triton.failure = "its temporary files were deleted"
        return replace(
            super()._observe(),
            wanted=self._specs.wanted,
            models={name: self._observe_model(run, name, now) for name in self._slots},
            repairs=run.repairs,
            takes_own_models=run.takes_own_models,
        )

    def _observe_model(self, run: Run, name: str, now: float) -> Model:
        slot, overdue_since = self._slots[name], self._public.overdue_since(name)
        served, prepared, health = slot.served, slot.prepared, slot.health
        if served and not slot.fault:
            slot.fault = run.processes.fault_of(served.copy)
            if health and not (slot.fault or slot.change):
                slot.fault = health.fault(overdue_since)
            if slot.fault:
                slot.deaths += 1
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
        if action.kind not in ("start", "restart", "give_up"):
            self._changes.carry_out(action, self._specs.wanted.get(action.name), self._run)
            return
        super()._carry_out(action)
        if (action.kind, action.name) == ("restart", TRITON):
            self._changes.forget_run(drop_own=self._triton.failed_starts > 0)

    def _exchange(self) -> None:
        self._public.update(self._slots, self._triton.is_up, self._triton.restarts)
        super()._exchange()

    def _launch_triton(self) -> TritonProcess:
        """Starts Triton from the private copies, whatever has become of the repository."""
        self._copies.restore()
        slots = [slot for slot in self._slots.values() if slot.served]
        for slot in self._slots.values():
            slot.restore()
        served = [slot.served.copy for slot in slots if slot.served]
        has_own = any(spec.kind == "own" for spec in self._specs.wanted.values())
        self._run = run = Run(
            self._installation,
            self.reaper,
            self._copies,
            served,
            self._listeners,
            self.gpu,
            has_own,
            self._timeout,
            self._public.step_variables,
        )
        timeout, started = self._timeout, time.monotonic()
        if self._triton.restarts:
            longest = max(slot.load_seconds for slot in slots)
            timeout = min(timeout, load_deadline(longest) * 2 ** (1 + self._triton.failed_starts))

        def done(outcome: dict[str, Loaded] | Exception) -> None:
            if isinstance(outcome, Exception):
                run.triton.failure = str(outcome).rstrip(".")
                return
            for slot in slots:
                assert slot.served is not None
                slot.serve(slot.served, outcome[slot.served.copy.name], time.monotonic() - started)
            run.scan()
            run.triton.is_up = True
            if self._triton.restarts:
                log.info("Triton is serving again.")

        self._background.run(partial(run.loader.start, served, timeout), done)
        return run.triton

    def _discard_copies(self) -> None:
        for slot in self._slots.values():
            for each in filter(None, (slot.served, slot.prepared)):
                each.discard()

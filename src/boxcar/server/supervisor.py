"""Keeping a repository served: starting Triton, mending it, and following new builds."""

from __future__ import annotations

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from boxcar.client import control
from boxcar.client.canary import send_canary
from boxcar.core.contract import BLANK, BLANK_ENSEMBLE, RESTARTS_VARIABLE
from boxcar.core.errors import BoxcarError, OverloadedError, ServerError
from boxcar.core.notices import Notice, notices_text
from boxcar.repository.store import Repository, models_of
from boxcar.server.claims import Claims
from boxcar.server.follower import Follower, TritonDiedError
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.instances import Instances
from boxcar.server.mirror import Mirror, Release
from boxcar.server.open_files import OpenFiles
from boxcar.server.ports import Ports
from boxcar.server.presence import announced
from boxcar.server.process import TritonProcess
from boxcar.server.repairs import Repairs
from boxcar.server.shared_memory import SharedMemory
from boxcar.server.switch import Switcher
from boxcar.server.watchdog import Fault, Watchdog

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_BACK_OFF_SECONDS = (0, 1, 2, 4, 8)  # one more quick failure than these is a crash loop
_EXIT_SECONDS = 0.5  # for a Triton that dropped a call to be seen as dead
_HEALTHY_SECONDS = 15  # long enough to have passed a canary


class Supervisor:
    """One thread watches, and another follows the repository, as a load can take minutes."""

    def __init__(
        self,
        installation: Installation,
        repository: Repository,
        ports: Ports,
        gpu: GpuChoice,
        start_timeout: float,
    ) -> None:
        self._installation = installation
        self._repository = repository
        self._ports = ports
        self.gpu = gpu
        self._timeout = start_timeout
        self._scratch = Path(tempfile.mkdtemp(prefix="boxcar-serve-"))
        self._mirror = Mirror(self._scratch)
        self._others: list[str] = []
        self._triton: TritonProcess | None = None
        self._launching = threading.Lock()
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._every_tick, args=(job,), name=job.__name__, daemon=True)
            for job in (self._watch, self._follow)
        ]
        self._claims = Claims()
        self._follower = Follower(repository, self._mirror, self)
        self._presence = ExitStack()
        self._quick_failures = 0
        self.restarts = 0
        self.failure: BaseException | None = None

    @property
    def releases(self) -> dict[str, Release]:
        return self._follower.releases

    def start(self) -> None:
        self._follower.start()
        self._others = self._mirror.copy_others(self._repository)
        self.gpu.warn_if_unused()
        self._launch()
        url = str(self._ports.address("http", self._ports.http))
        self._presence.enter_context(announced(self._repository.root, url))
        for thread in self._threads:
            thread.start()

    def wait(self, timeout: float | None = None) -> None:
        """Blocks while the server is kept up. Raises if that has been given up."""
        self._stopping.wait(timeout)
        if self.failure:
            raise self.failure

    def processes(self) -> list[psutil.Process]:
        return self._triton.processes() if self._triton else []

    def cpu_seconds(self) -> float:
        return self._triton.cpu_seconds() if self._triton else 0

    def stop(self) -> None:
        with self._launching:
            self._stopping.set()
        try:
            if self._triton:
                self._triton.drain()
        finally:  # a second Ctrl-C cuts the wait short
            if self._triton:
                self._triton.kill()
            self._presence.close()
            for thread in self._threads:
                if thread.is_alive():
                    thread.join(2)  # an engine's build goes on for minutes
            self._follower.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def prepare(self, release: Release) -> Release:
        return self.gpu.prepare(release)

    @contextmanager
    def changing(self, name: str) -> Iterator[None]:
        while not self._stopping.is_set():
            with self._claims.one(name):
                if self._triton and self._triton.is_running():
                    yield
                    return
            self._stopping.wait(_TICK_SECONDS)
        raise ServerError("The server is stopping.")

    def switch(self, old: Release | None, new: Release) -> None:
        assert self._triton is not None
        self._fit_shared_memory(new)
        try:
            self._watchdog.expect(new.manifest, self._switcher.switch(old, new))
        except BoxcarError as error:
            time.sleep(_EXIT_SECONDS)
            if self._triton.is_running():
                raise
            raise TritonDiedError("Triton failed while it was loading.") from error
        finally:
            self._watchdog.reset()

    def unload(self, name: str) -> None:
        self._switcher.unload(name)

    def publish(self, notices: Mapping[str, Notice]) -> None:
        with suppress(BoxcarError, OSError), self.changing(BLANK_ENSEMBLE):
            if self._triton and self._mirror.write_notices(notices_text(notices)):
                self._triton.control("load", BLANK_ENSEMBLE, self._timeout)

    def _launch(self) -> None:
        self._follower.drop_staged()
        self._mirror.keep_only([*self._others, BLANK_ENSEMBLE])
        self._mirror.write_notices(notices_text(self._follower.notices))
        for release in self.releases.values():
            self._mirror.write_steps(release)
            self._mirror.write_ensemble(release)
        environment = self.gpu.environment(self._has_foreign_models)
        environment[RESTARTS_VARIABLE] = str(self.restarts)
        with self._launching:
            if self._stopping.is_set():
                raise ServerError("The server is stopping.")
            self._triton = triton = TritonProcess(
                self._installation,
                self._mirror.root,
                self._scratch,
                self._ports,
                self._flags(),
                environment,
            )
        try:
            triton.wait_until_ready(self._timeout)
            instances = Instances(triton)
            self._watchdog = Watchdog(triton, instances)
            self._switcher = Switcher(triton, self._mirror, self._timeout)
            self._repairs = Repairs(triton, instances, self._switcher, self._claims)
            self._shared_memory = SharedMemory(triton, self._has_foreign_models)
            self._fit_shared_memory()
            ports = (self._ports.http, self._ports.grpc, self._ports.metrics)
            self._open_files = OpenFiles("Triton", triton.pid, ports)
            for release in self.releases.values():
                self._warm(triton, release)
            if BLANK in self._others:
                tensor = {"name": "INPUT", "datatype": "BYTES", "shape": [1], "data": [""]}
                control.call(triton.address, f"/v2/models/{BLANK}/infer", {"inputs": [tensor]})
        except BaseException:
            triton.kill()
            raise
        self._watchdog.reset()
        self._up_since = time.monotonic()

    @property
    def _has_foreign_models(self) -> bool:
        return not set(self._others) <= {BLANK}

    def _flags(self) -> list[str]:
        flags = []
        if not self._has_foreign_models:
            flags.append("--disable-auto-complete-config")  # it starts every step twice
        if not self._installation.embedded and self._installation.has_flag("--http-max-input-size"):
            largest = max(r.manifest.limits.max_image_bytes for r in self.releases.values())
            flags.append(f"--http-max-input-size={2 * largest}")  # room for base64
        return flags

    def _warm(self, triton: TritonProcess, release: Release) -> None:
        batching = release.manifest.batching
        started = time.monotonic()
        # Instances take turns, so this reaches each; a slow detector gets one turn.
        for _ in range(max(batching.preprocess_instances, batching.instances)):
            sent = time.monotonic()
            try:
                send_canary(triton.address, release.name, self._timeout)
            except OverloadedError:
                break  # clients that were waiting for a restart are warming it
            except BoxcarError as error:
                raise ServerError(f"{release.name} loaded, but fails to detect: {error}") from error
            if time.monotonic() - started > 1:
                break
        self._watchdog.expect(release.manifest, time.monotonic() - sent)

    def _every_tick(self, job: Callable[[], None]) -> None:
        try:
            while not self._stopping.wait(_TICK_SECONDS):
                job()
        except Exception as error:  # noqa: BLE001  # handed to whoever waits
            if not self._stopping.is_set():
                self.failure = error
                self._stopping.set()

    def _follow(self) -> None:
        self._follower.follow()
        if self._shared_memory.reclaim(self._reload):
            self._watchdog.reset()

    def _reload(self, model: str) -> None:
        release = self._release_with(model)
        with self.changing(release.name if release else model):
            self._switcher.reload(model)

    def _release_with(self, model: str) -> Release | None:
        return next(
            (each for each in self.releases.values() if model in models_of(each.name)), None
        )

    def _watch(self) -> None:
        self._open_files.make_room()
        changing = {*self._claims.names, *self._repairs.under_way}
        fault = self._failed_repair() or self._watchdog.fault(self.releases, self._others, changing)
        if not fault or self._stopping.is_set() or self._repair(fault):
            return
        # A server that does useful work between faults is better kept than given up.
        lasted = time.monotonic() - self._up_since > _HEALTHY_SECONDS
        if lasted or self._watchdog.has_served_clients:
            self._quick_failures = 0
        assert self._triton is not None
        self._triton.kill()  # first, which ends any load that is under way
        with self._claims.everything():
            self._restart(fault.reason)

    def _repair(self, fault: Fault) -> bool:
        release = self._release_with(fault.models[0]) if fault.models else None

        def in_use() -> bool:
            return release is None or self.releases.get(release.name) is release

        return self._repairs.start(fault, release, in_use, self._watchdog.reset)

    def _failed_repair(self) -> Fault | None:
        while self._repairs.failures and self._triton and self._triton.is_running():
            release, reason = self._repairs.failures.pop()
            if not (release and release.is_staged):
                return Fault(reason.rstrip("."))
            giving_up = partial(self._follower.give_up, release, reason)
            threading.Thread(target=giving_up, daemon=True).start()
        return None

    def _restart(self, fault: str) -> None:
        while self._quick_failures < len(_BACK_OFF_SECONDS):
            delay = _BACK_OFF_SECONDS[self._quick_failures]
            self._quick_failures += 1
            log.warning("Restarting Triton%s: %s.", f" in {delay} s" if delay else "", fault)
            if self._stopping.wait(delay):
                break
            self.restarts += 1
            try:
                self._launch()
            except BoxcarError as error:
                fault = str(error).rstrip(".")
            else:
                log.info("Triton is serving again.")
                return
        raise ServerError(f"Giving up after {self._quick_failures} restarts in a row: {fault}.")

    def _fit_shared_memory(self, *coming: Release) -> None:
        self._shared_memory.fit_to([each.manifest for each in (*self.releases.values(), *coming)])

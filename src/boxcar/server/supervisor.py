"""Keeping a repository served: starting Triton, restarting it, and following new builds."""

from __future__ import annotations

import logging
import shutil
import tempfile
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

import psutil

from boxcar.client import control
from boxcar.client.canary import send_canary
from boxcar.core.contract import BLANK, RESTARTS_VARIABLE
from boxcar.core.errors import BoxcarError, OverloadedError, ServerError
from boxcar.repository.store import Repository
from boxcar.server.follower import Follower
from boxcar.server.gpu import GpuChoice
from boxcar.server.installation import Installation
from boxcar.server.mirror import Mirror, Release
from boxcar.server.open_files import OpenFiles
from boxcar.server.ports import Ports
from boxcar.server.process import TritonProcess
from boxcar.server.shared_memory import SharedMemory
from boxcar.server.switch import Switcher
from boxcar.server.watchdog import Watchdog

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_BACK_OFF_SECONDS = (0, 1, 2, 4, 8)  # one more quick failure than these is a crash loop
_HEALTHY_SECONDS = 15  # long enough to have passed a canary


class Supervisor:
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
        self._thread = threading.Thread(target=self._supervise, name="supervisor", daemon=True)
        self._follower = Follower(repository, self._mirror)
        self._quick_failures = 0
        self.restarts = 0
        self.failure: BaseException | None = None

    @property
    def releases(self) -> dict[str, Release]:
        return self._follower.releases

    def start(self) -> None:
        self._follower.start(self.gpu.prepare)
        self._others = self._mirror.copy_others(self._repository)
        self.gpu.warn_if_unused()
        self._launch()
        self._thread.start()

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
            if self._thread.is_alive():
                self._thread.join(5)
            self._follower.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _launch(self) -> None:
        for release in self.releases.values():
            self._mirror.remove(release.trial_name)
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
            self._watchdog = Watchdog(triton)
            self._switcher = Switcher(triton, self._mirror, self._timeout)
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

    def _supervise(self) -> None:
        try:
            while not self._stopping.wait(_TICK_SECONDS):
                if not self._restart_if_faulty() and not self._stopping.is_set():
                    self._follower.follow(self._prepare, self._switch, self._switcher.unload)
                    if self._shared_memory.reclaim(self._switcher.reload):
                        self._watchdog.reset()
        except Exception as error:  # noqa: BLE001  # handed to whoever waits
            if not self._stopping.is_set():
                self.failure = error
                self._stopping.set()

    def _restart_if_faulty(self) -> bool:
        self._open_files.make_room()
        fault = self._watchdog.fault(self.releases)
        if not fault or self._stopping.is_set():
            return False
        # A server that does useful work between faults is better kept than given up.
        lasted = time.monotonic() - self._up_since > _HEALTHY_SECONDS
        if lasted or self._watchdog.has_served_clients:
            self._quick_failures = 0
        self._restart(fault)
        self._follower.triton_was_restarted()
        return True

    def _restart(self, fault: str) -> None:
        assert self._triton is not None
        self._triton.kill()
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

    def _prepare(self, new: Release) -> Release:
        """An engine takes minutes to build, and the version in use is watched all that while."""
        prepared: Future[Release] = Future()

        def work() -> None:
            try:
                prepared.set_result(self.gpu.prepare(new))
            except Exception as error:  # noqa: BLE001  # raised again by `result`
                prepared.set_exception(error)

        # An executor's thread would hold up the exit until the build ends.
        threading.Thread(target=work, name="prepare", daemon=True).start()
        while not wait([prepared], _TICK_SECONDS).done:
            if self._stopping.is_set():
                raise ServerError("The server is stopping.")
            self._restart_if_faulty()
        return prepared.result()

    def _switch(self, old: Release | None, new: Release) -> None:
        self._fit_shared_memory(new)
        try:
            self._watchdog.expect(new.manifest, self._switcher.switch(old, new))
        finally:
            self._watchdog.reset()

    def _fit_shared_memory(self, *coming: Release) -> None:
        self._shared_memory.fit_to([each.manifest for each in (*self.releases.values(), *coming)])

"""One run of `tritonserver`, from its start to the end of everything it made."""

import contextlib
import glob
import logging
import re
import secrets
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import psutil

from boxcar.backends.gpus.gpu import VISIBLE_DEVICES
from boxcar.client import control
from boxcar.client.statistics import read_activity
from boxcar.core.contract import ARRIVED_PARAMETER, OPTION_HEADER_PREFIX, STAGE_MARK
from boxcar.core.errors import BoxcarError, ServerError
from boxcar.processes.process import Process
from boxcar.processes.reaper import Reaper
from boxcar.server.env_folder import EnvFolder
from boxcar.server.installation import Installation
from boxcar.server.listeners import Listeners

_DRAIN_SECONDS = 25
_QUIET_SECONDS = 0.3
_SHM = Path("/dev/shm")
_CLOSED_APIS = "model-repository,shared-memory,logging,trace"
_KEY_HEADER = "control-key"
log = logging.getLogger("boxcar.triton")

_PREFIX = re.compile(r'([IWE])\d{4} [\d:.]+ +\d+ \S+\] "?(.*?)"?$')
_ABOUT_AN_UPLOAD = re.compile(r"Corrupt JPEG|libpng|\[ WARN")
# Triton logs these whenever it sees no GPU. If it uses one, they are real faults.
_ABOUT_NO_GPU = re.compile(r"cuda|pinned memory", re.IGNORECASE)


class TritonProcess(Process):
    """A `Process` that is Triton: its flags, its model-control routes and its log.

    Its shared memory and its folder for packed environments are deleted when it is killed.
    """

    def __init__(
        self,
        installation: Installation,
        reaper: Reaper,
        models: Path,
        listeners: Listeners,
        flags: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Triton's other files go beside `models`, in a folder that the caller deletes."""
        self.address, self.metrics_address = listeners.http, listeners.metrics
        self.listeners = listeners
        listeners.clear()
        self._key = secrets.token_hex(16)
        # Triton's regions are named after a folder, and the reaper deletes them with it.
        shared_memory = contextlib.ExitStack()
        shm_folder = shared_memory.enter_context(reaper.folder("boxcar_", str(_SHM)))
        self._shm_prefix = f"{shm_folder.name}_"
        self._reaper = reaper
        command = [
            *(sys.executable, "-I", "-S", str(Path(__file__).with_name("exec_triton.py"))),
            *installation.command(models.parent),
            f"--model-repository={models.name}",
            "--model-control-mode=explicit",
            "--load-model=*",
            "--strict-readiness=false",  # a new version that fails to load leaves the old one ready
            *listeners.flags(),
            f"--http-header-forward-pattern=(?i)^({OPTION_HEADER_PREFIX}|{ARRIVED_PARAMETER})",
            f"--grpc-header-forward-pattern=^{ARRIVED_PARAMETER}",
            f"--http-restricted-api={_CLOSED_APIS}:{_KEY_HEADER}={self._key}",
            f"--grpc-restricted-protocol={_CLOSED_APIS}:{_KEY_HEADER}={secrets.token_hex(16)}",
            f"--backend-config=python,shm-region-prefix-name={self._shm_prefix}",
            f"--exit-timeout-secs={_DRAIN_SECONDS}",
            *flags,
        ]
        (temporary := models.with_name("tmp")).mkdir()
        variables = installation.environment() | {"TMPDIR": str(temporary), **(environment or {})}
        self.log = TritonLog(uses_gpu=(environment or {}).get(VISIBLE_DEVICES) != "")
        self._env_folder: EnvFolder | None = EnvFolder()
        # Triton passes its paths to a shell unquoted, so it is given only relative ones.
        super().__init__(command, self.log.add, variables, cwd=models.parent)
        self.resources.push(shared_memory)

    def fault(self) -> str | None:
        # If it exits as it starts, `wait_until_ready` gives the better reason.
        return super().fault() if self.is_up else self.failure

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total

    def wait_until_ready(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.is_running():
            self._claim_env_folder()
            with contextlib.suppress(BoxcarError):
                control.call(self.address, "/v2/health/ready", timeout=2)
                self._claim_env_folder()
                self.log.passes_errors_on = True
                return
            if time.monotonic() > deadline:
                raise ServerError(
                    f"Triton was not ready after {timeout:g} s. Pass a longer --start-timeout, "
                    "or --verbose to see its log."
                )
            time.sleep(0.05)
        ending = self.ending()
        raise ServerError(f"Triton could not start: {self.log.reason() or ending}")

    def control(self, action: str, model: str, timeout: float) -> None:
        """Loads or unloads a model."""
        path = f"/v2/repository/models/{quote(model, STAGE_MARK)}/{action}"
        try:
            control.call(self.address, path, {}, timeout, {_KEY_HEADER: self._key})
        except BoxcarError as error:
            raise ServerError(without_traceback(str(error))) from error

    def request_stop(self) -> None:
        """Drains a Triton that has the public ports. Behind the ingress, there is no need."""
        if self.listeners.ports is None:
            return
        # Triton would itself wait for every idle kept-alive connection, up to its whole timeout.
        with contextlib.suppress(psutil.Error, IndexError, BoxcarError):
            self.processes()[0].terminate()
            deadline = time.monotonic() + _DRAIN_SECONDS
            while self.is_running() and time.monotonic() < deadline and not self._is_quiet():
                pass

    def _is_quiet(self) -> bool:
        """Whether Triton stays idle for a moment: no CPU time, no progress and no queue."""
        used, before = self.cpu_seconds(), self._progress()
        time.sleep(_QUIET_SECONDS)
        after = self._progress()
        working = self.cpu_seconds() - used > _QUIET_SECONDS / 10
        return not working and before == after and not any(waiting for waiting, _ in after)

    def _progress(self) -> list[tuple[float, float]]:
        try:
            models = read_activity(self.metrics_address).values()
        except BoxcarError:
            return []  # with no connection open, Triton closes this port and drains by itself
        return [(model.waiting, model.finished) for model in models]

    def kill(self) -> None:
        self._claim_env_folder()
        super().kill()

    def _claim_env_folder(self) -> None:
        if (search := self._env_folder) and any(_SHM.glob(f"{self._shm_prefix}*")):
            self._env_folder = None
            if folder := search.find():
                self.resources.enter_context(self._reaper.deleting(glob.escape(str(folder))))


class TritonLog:
    """Passes Triton's output on to boxcar's log, and keeps its last errors."""

    def __init__(self, uses_gpu: bool) -> None:
        self._harmless = [_ABOUT_AN_UPLOAD] if uses_gpu else [_ABOUT_AN_UPLOAD, _ABOUT_NO_GPU]
        self._errors: deque[str] = deque(maxlen=50)
        self._last: deque[str] = deque(maxlen=3)
        self.passes_errors_on = False
        """Whether Triton's errors go to boxcar's log.

        A failed start is reported in one message instead.
        """

    def reason(self) -> str:
        """Triton's own words on what went wrong."""
        loads = [line for line in self._errors if "failed to load" in line]
        chosen = loads[:1] or list(self._errors)[-1:] or list(self._last)
        return without_traceback(" ".join(chosen))

    def add(self, line: str) -> None:
        match = _PREFIX.match(line)
        level, message = match.groups() if match else ("", line)
        self._last.append(message)
        is_harmless = any(pattern.search(message) for pattern in self._harmless)
        failed = level == "E" and ("failed to load" in message or not is_harmless)
        if failed:
            self._errors.append(message)
        log.log(logging.WARNING if failed and self.passes_errors_on else logging.DEBUG, message)


def without_traceback(message: str) -> str:
    return " ".join(re.split(r"(?:\\n|\n)+At:", message)[0].replace("\\n", " ").split())[:600]

"""Running the gateway in a process that is replaced if it dies or hangs."""

from __future__ import annotations

import json
import logging
import pickle
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from boxcar.client.address import Address
from boxcar.client.ports import explaining_ports
from boxcar.client.status import described_detectors
from boxcar.core.errors import ServerError, UnavailableError, UsageError
from boxcar.gateway.origins import origins_in
from boxcar.gateway.settings import Settings, is_loopback
from boxcar.server.api import Server
from boxcar.server.ports import Ports, listen, numeric_host
from boxcar.streams.overlay import Overlay, overlay_beside
from boxcar.streams.passwords import masked
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.stores.store import Folder
from boxcar.streams.streams_file import StreamsFile

log = logging.getLogger(__name__)

_MODULES = (
    "av",
    "certifi",
    "fastapi",
    "fastapi_offline",
    "prometheus_client",
    "pydantic",
    "python_multipart",
    "uvicorn",
)
_SILENT_SECONDS, _START_SECONDS, _STOP_SECONDS = 15, 60, 15
_LONGEST_PAUSE, _HEALTHY_SECONDS = 8, 15
_QUOTA_MEBIBYTES = 1024


class Gateway:
    """Checks all that it can when made, which is before a build that may take minutes."""

    def __init__(
        self,
        host: str,
        port: int,
        api_key: str | None,
        streams: Path | None,
        overlay: Path | None,
        sinks: Sequence[SinkSettings],
        folders: Mapping[str, tuple[Path | None, int | None]],
        replica: Replica,
        cors_origins: Sequence[str],
        access_log: bool,
    ) -> None:
        """`folders` has the path and the quota in MiB, if given, of "snapshots" and "collect"."""
        for module in _MODULES:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)
        if api_key is not None and not re.fullmatch(r"[!-~]+", api_key := api_key.strip()):
            raise UsageError("--api-key takes ASCII letters, digits and signs, without spaces.")
        self._origins = origins_in(cors_origins, bool(api_key))
        self._replica, self._access_log = replica, access_log
        for sink in sinks:
            sink.check()
        self._file = StreamsFile.read(streams) if streams else StreamsFile(Path("streams.yaml"))
        overlay = overlay or overlay_beside(self._file.path)
        if replica.ordinal:  # replicas may share a volume. The first keeps a lone server's changes
            overlay = overlay.with_name(f"{replica.ordinal}.{overlay.name}")
        if overlay.resolve() == self._file.path.resolve():
            raise UsageError("--streams-overlay is the streams file, which is never written.")
        self._overlay = Overlay.read(overlay.absolute(), self._file.streams)
        self._folders = [
            _folder(name, *folders[name], overlay) for name in ("snapshots", "collect")
        ]
        self._host, self._key, self._sinks = numeric_host(host), api_key, sinks
        # Held here, so that callers wait out a restart and are not refused.
        self._socket = listen(self._host, port, "--gateway-port")
        self.url = str(Ports(self._host).address("http", self._socket.getsockname()[1]))
        self._child: _Child | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="gateway", daemon=True)

    def start_beside(self, server: Server, triton_host: str) -> None:
        if self._key and not (server._key or is_loopback(numeric_host(triton_host))):
            log.warning(
                "--api-key does not cover the HTTP and gRPC ports, which listen beyond localhost "
                "too. Set BOXCAR_INFERENCE_KEY, or pass --gateway-host in place of --host."
            )
        access = {"Authorization": f"Bearer {server._key}"} if server._key else {}
        labels = {name: each.manifest.labels for name, each in server._supervisor.releases.items()}
        self._start(Address.parse(server.url).with_access(access, None), False, labels)

    def start_alone(self, triton: Address) -> None:
        """Triton need not be there yet, as the parts of a service start in any order."""
        try:
            with explaining_ports(triton):
                labels = {name: each.labels for name, each in described_detectors(triton).items()}
        except UnavailableError:
            labels = {}
        if not labels:
            log.warning("No detector answers at %s yet. Requests get 503 until one does.", triton)
        self._start(triton, True, labels)

    def _start(self, triton: Address, is_remote: bool, labels: Mapping[str, Sequence[str]]) -> None:
        overlay, replica = self._overlay, self._replica
        edited = {**overlay.changes, **overlay.patches}
        if labels:
            self._file.check(labels, edited)
        snapshots, training_frames = self._folders
        self._settings = Settings(
            triton,
            is_remote,
            self._host,
            self._key,
            overlay.base,
            overlay.path,
            self._sinks,
            snapshots,
            training_frames,
            replica,
            self._origins,
            self._access_log,
        )
        if replica.count > 1:
            listed = list(overlay.base)
            own = [name for name in listed if replica.owner(name, listed) == replica.ordinal]
            names = ", ".join(own) or "none"
            log.info(
                "Replica %d of %d reads these streams: %s.", replica.ordinal, replica.count, names
            )
        if changed := sorted(edited.keys() & overlay.base.keys()):
            log.info("%s overrides the streams file for: %s.", overlay.path, ", ".join(changed))
        if not self._settings.may_edit:
            log.warning(
                "The gateway listens beyond localhost with no key, so anyone can use it and watch "
                "its streams, and editing them is off. Set BOXCAR_API_KEY."
            )
        self._child = child = _Child(self._settings, self._socket)
        while not child.serving.wait(0.05):
            if fault := child.fault():
                raise ServerError(f"The gateway could not start: {fault}.")
        self._thread.start()

    def stop(self) -> None:
        """Once the requests in flight are answered."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()
        if self._child:
            self._child.stop(_STOP_SECONDS)

    def _supervise(self) -> None:
        pause = 0
        while self._child and not self._stopping.wait(0.5):
            if fault := self._child.fault():
                self._child.stop(0)
                if time.monotonic() - self._child.started > _HEALTHY_SECONDS:
                    pause = 0
                when = f" in {pause} s" if pause else ""
                log.warning("Restarting the gateway%s: %s.", when, fault)
                if not self._stopping.wait(pause):
                    self._child = _Child(self._settings, self._socket)
                pause = min(max(1, 2 * pause), _LONGEST_PAUSE)


def _folder(name: str, path: Path | None, mebibytes: int | None, overlay: Path) -> Folder:
    """By default beside the overlay, as that is where this server may write."""
    path = path or overlay.with_name(f"{overlay.stem.removesuffix('.overlay')}.{name}")
    return Folder(path.absolute(), (mebibytes or _QUOTA_MEBIBYTES) * 2**20)


class _Child:
    """Its settings go in by a pipe, so that no secret is on a command line. Logs come back."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self.serving = threading.Event()
        self.started = time.monotonic()
        self._silent_looks = 0
        self._process = subprocess.Popen(
            [sys.executable, "-m", "boxcar.gateway", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            cwd="/",  # `-m` would import the user's own files in place of libraries
            start_new_session=True,  # Ctrl-C reaches boxcar alone, which stops things in order
        )
        self._relay = threading.Thread(target=self._pass_on_logs, daemon=True)
        self._relay.start()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            pickle.dump(settings, self._process.stdin)
            self._process.stdin.flush()

    def fault(self) -> str | None:
        """Once it serves, call twice a second. Looks are counted, as the machine may have slept."""
        if self._process.poll() is not None:
            self._relay.join(1)
            return "its process ended"
        if not self.serving.is_set():
            return "it hung" if time.monotonic() - self.started > _START_SECONDS else None
        self._silent_looks += 1
        return "it hung" if self._silent_looks > 2 * _SILENT_SECONDS else None

    def stop(self, patience: float) -> None:
        try:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                assert self._process.stdin is not None
                self._process.stdin.close()
                self._process.wait(patience)
        finally:
            self._process.kill()
            self._process.wait()
            self._relay.join(1)

    def _pass_on_logs(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line == b"\n":  # a heartbeat
                    self._silent_looks = 0
                    self.serving.set()
                    continue
                try:
                    level, message, fields = json.loads(line)
                except (ValueError, TypeError):
                    message = masked(line.decode(errors="replace").rstrip())
                    level, fields = logging.WARNING, {}
                log.log(level, "%s", message, extra={"fields": fields})

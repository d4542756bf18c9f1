"""Checking the gateway's settings, and making the child that a supervisor runs it as."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from boxcar.client.address import Address
from boxcar.client.status import described_detectors
from boxcar.core.cache import cache_directory
from boxcar.core.errors import UnavailableError, UsageError
from boxcar.core.passwords import masked
from boxcar.gateway.settings import GatewaySettings, is_loopback
from boxcar.ingress.messages import PortSettings
from boxcar.ingress.tracing import exporters_asked_for
from boxcar.processes.child import Child
from boxcar.processes.link import launch
from boxcar.server.ports import Ports, listen, numeric_host
from boxcar.server.settings import ServerSettings
from boxcar.streams.event_store.database import inspect_before_start
from boxcar.streams.overlay import Overlay, overlay_beside
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.stores.store import Folder
from boxcar.streams.stream import Stream
from boxcar.streams.streams_file import StreamsFile

log = logging.getLogger(__name__)

_REQUIRED_MODULES = (
    "av",
    "certifi",
    "fastapi",
    "fastapi_offline",
    "opentelemetry",
    "prometheus_client",
    "python_multipart",
    "uvicorn",
)
_DRAIN_SECONDS, _MIN_UPTIME_SECONDS = 15, 10


@dataclass(frozen=True)
class Setup:
    """The settings that the supervisor sends to the gateway's process. Its paths are absolute."""

    listener: int
    """The file descriptor of its socket."""
    port: PortSettings
    settings: GatewaySettings
    sinks: Sequence[SinkSettings]
    triton: Address
    is_remote: bool
    replica: Replica
    streams: Mapping[str, Stream]
    overlay: Path
    event_store: Path
    snapshots: Folder
    training_frames: Folder


class Gateway:
    """The gateway as the supervisor's process sees it, before the gateway's own process starts.

    Making one checks the settings, reads the streams and opens the port, so that a mistake shows
    before any long build. Once Triton's address is known, `child_beside` or `child_alone` returns
    the `Child` that the supervisor starts and restarts.
    """

    def __init__(
        self, settings: GatewaySettings, sinks: Sequence[SinkSettings], server: ServerSettings
    ) -> None:
        """The gateway uses the `server`'s TLS, and its host unless the settings name another."""
        self._server = server
        for module in _REQUIRED_MODULES:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)
        exporters_asked_for()
        self._replica = replica = Replica.of(settings.ordinal, settings.replicas)
        for sink in sinks:
            sink.check()
        streams = settings.streams
        self._file = StreamsFile.read(streams) if streams else StreamsFile(Path("streams.yaml"))
        overlay = settings.streams_overlay or overlay_beside(self._file.path)
        self._assignment_file = _beside(overlay.absolute(), "replicas.json")
        # Replicas may share a volume, so each has its own overlay. Replica 0 keeps the usual name.
        if replica.ordinal:
            overlay = overlay.with_name(f"{replica.ordinal}.{overlay.name}")
        if overlay.resolve() == self._file.path.resolve():
            raise UsageError("--streams-overlay is the streams file, which is never written.")
        self._overlay = Overlay.read(overlay.absolute(), self._file.streams)
        host = numeric_host(settings.gateway_host or server.host)
        self._settings, self._sinks = settings.updated(gateway_host=host), sinks
        self._socket = listen(host, settings.gateway_port, "--gateway-port")
        scheme = "https" if server.tls_certificate else "http"
        self.url = str(Ports(host).address(scheme, self._socket.getsockname()[1]))

    def child_beside(self, triton: Address, labels: Mapping[str, Sequence[str]]) -> Child:
        """Returns the child for `boxcar serve`. `labels` are each detector's class names."""
        is_guarded = self._server.inference_key or is_loopback(numeric_host(self._server.host))
        if self._settings.api_key and not is_guarded:
            log.warning(
                "--api-key does not cover the HTTP and gRPC ports, which listen beyond localhost "
                "too. Set BOXCAR_INFERENCE_KEY, or pass --gateway-host in place of --host."
            )
        return self._child(triton, False, labels)

    def child_alone(self, triton: Address) -> Child:
        """Returns the child for `boxcar gateway`, whose Triton is elsewhere and may be down."""
        try:
            labels = {name: each.labels for name, each in described_detectors(triton).items()}
        except UnavailableError:
            labels = {}
        if not labels:
            log.warning("No detector answers at %s yet. Requests get 503 until one does.", triton)
        return self._child(triton, True, labels)

    def _child(
        self, triton: Address, is_remote: bool, labels: Mapping[str, Sequence[str]]
    ) -> Child:
        overlay = self._overlay
        assignment_file = _writable(self._assignment_file)
        replica = self._replica.with_assignment(list(overlay.base), assignment_file)
        edited = {**overlay.changes, **overlay.patches}
        event_store = _writable(_beside(overlay.path, "events.sqlite3"))
        if event_store.parent != overlay.path.parent and overlay.streams():
            log.info("The overlay's folder is read-only, so events are kept in %s.", event_store)
        is_needed = event_store.exists() and (overlay.streams() or self._sinks)
        states = inspect_before_start(event_store) if is_needed else {}
        if labels:
            used = {name: str(each["model"]) for name, each in states.items() if each.get("model")}
            self._file.check(labels, edited, used)
        settings = self._settings
        setup = Setup(
            self._socket.fileno(),
            self._server.port_settings,
            settings,
            self._sinks,
            triton,
            is_remote,
            replica,
            overlay.base,
            overlay.path,
            event_store,
            self._folder("snapshots", settings.snapshots_dir, settings.snapshots_quota),
            self._folder("collect", settings.collect_dir, settings.collect_quota),
        )
        if replica.count > 1:
            own = [name for name in overlay.base if replica.owner(name) == replica.ordinal]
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
        return Child(
            "the gateway",
            partial(launch, "boxcar.gateway", setup, [setup.listener], mask=masked),
            state=(),  # the gateway needs no state, and reports only to show that it is alive
            listeners=[self._socket],
            drain_seconds=_DRAIN_SECONDS,
            orphan_seconds=_DRAIN_SECONDS,  # to write its last events
            min_uptime=_MIN_UPTIME_SECONDS,
        )

    def _folder(self, name: str, path: Path | None, mebibytes: int) -> Folder:
        """A store's folder. By default it is beside the overlay, where this server may write."""
        return Folder((path or _beside(self._overlay.path, name)).absolute(), mebibytes * 2**20)


def _writable(path: Path) -> Path:
    """Returns this path, or one in the cache if its folder is read-only."""
    if path.parent.is_dir() and not os.access(path.parent, os.W_OK):
        with suppress(OSError):
            own = hashlib.sha256(bytes(path)).hexdigest()[:8]
            return cache_directory("events") / f"{own}.{path.name}"
    return path


def _beside(overlay: Path, ending: str) -> Path:
    """Names a file after the overlay: streams.overlay.json gives streams.ENDING."""
    return overlay.with_name(f"{overlay.stem.removesuffix('.overlay')}.{ending}")

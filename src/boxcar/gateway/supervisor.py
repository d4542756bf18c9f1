"""Starting the gateway, and replacing its process if that dies or hangs."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tenacity import wait_chain, wait_exponential, wait_none

from boxcar.client.address import Address
from boxcar.client.status import described_detectors
from boxcar.core.cache import cache_directory
from boxcar.core.errors import ServerError, UnavailableError, UsageError
from boxcar.gateway.process import GatewayProcess, Setup
from boxcar.gateway.settings import GatewaySettings, is_loopback
from boxcar.server.api import Server
from boxcar.server.ports import Ports, listen, numeric_host
from boxcar.streams.event_store.database import Database, StoreError
from boxcar.streams.event_store.states import stored_states
from boxcar.streams.overlay import Overlay, overlay_beside
from boxcar.streams.replicas import Replica
from boxcar.streams.sinks.sink import SinkSettings
from boxcar.streams.sources.reader import keep_restarting
from boxcar.streams.stores.store import Folder
from boxcar.streams.streams_file import StreamsFile

log = logging.getLogger(__name__)

_MODULES = (
    "av",
    "certifi",
    "fastapi",
    "fastapi_offline",
    "prometheus_client",
    "python_multipart",
    "uvicorn",
)
_STOP_SECONDS = 15
_PAUSES = wait_chain(wait_none(), wait_exponential(multiplier=0.5, max=8))


class Gateway:
    """The gateway's supervisor. Making one checks the settings, before any long build."""

    def __init__(self, settings: GatewaySettings, sinks: Sequence[SinkSettings], host: str) -> None:
        """`host` is where it listens, unless the settings name another address."""
        for module in _MODULES:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)
        self._replica = replica = Replica.of(settings.ordinal, settings.replicas)
        for sink in sinks:
            sink.check()
        streams = settings.streams
        self._file = StreamsFile.read(streams) if streams else StreamsFile(Path("streams.yaml"))
        overlay = settings.streams_overlay or overlay_beside(self._file.path)
        self._deal = _beside(overlay.absolute(), "replicas.json")
        if replica.ordinal:  # replicas may share a volume. The first keeps a lone server's changes
            overlay = overlay.with_name(f"{replica.ordinal}.{overlay.name}")
        if overlay.resolve() == self._file.path.resolve():
            raise UsageError("--streams-overlay is the streams file, which is never written.")
        self._overlay = Overlay.read(overlay.absolute(), self._file.streams)
        host = numeric_host(settings.gateway_host or host)
        self._settings, self._sinks = settings.updated(gateway_host=host), sinks
        # The socket is held here, so that callers wait out a restart and are not refused.
        self._socket = listen(host, settings.gateway_port, "--gateway-port")
        self.url = str(Ports(host).address("http", self._socket.getsockname()[1]))
        self._process: GatewayProcess | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=keep_restarting,
            args=(self._run_process, self._stopping, _PAUSES),
            name="gateway",
            daemon=True,
        )

    def start_beside(self, server: Server, triton_host: str) -> None:
        if self._settings.api_key and not (server._key or is_loopback(numeric_host(triton_host))):
            log.warning(
                "--api-key does not cover the HTTP and gRPC ports, which listen beyond localhost "
                "too. Set BOXCAR_INFERENCE_KEY, or pass --gateway-host in place of --host."
            )
        access = {"Authorization": f"Bearer {server._key}"} if server._key else {}
        triton = Address.parse(server.url).with_access(access, None)
        # Users' own models list no classes, and may still be loading.
        labels: dict[str, Sequence[str]] = dict.fromkeys(server._supervisor.own_models, ())
        labels |= {name: each.manifest.labels for name, each in server._supervisor.releases.items()}
        self._start(triton, False, labels)

    def start_alone(self, triton: Address) -> None:
        """Starts it for a Triton elsewhere, which need not be up yet."""
        try:
            labels = {name: each.labels for name, each in described_detectors(triton).items()}
        except UnavailableError:
            labels = {}
        if not labels:
            log.warning("No detector answers at %s yet. Requests get 503 until one does.", triton)
        self._start(triton, True, labels)

    def _start(self, triton: Address, is_remote: bool, labels: Mapping[str, Sequence[str]]) -> None:
        overlay = self._overlay
        replica = self._replica.dealt(list(overlay.base), _writable(self._deal))
        edited = {**overlay.changes, **overlay.patches}
        event_store = _writable(_beside(overlay.path, "events.sqlite3"))
        if event_store.parent != overlay.path.parent and overlay.streams():
            log.info("The overlay's folder is read-only, so events are kept in %s.", event_store)
        is_needed = event_store.exists() and (overlay.streams() or self._sinks)
        used = asyncio.run(_upgrade_and_read_models(event_store)) if is_needed else {}
        if labels:
            self._file.check(labels, edited, used)
        settings = self._settings
        self._setup = Setup(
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
        self._process = process = GatewayProcess(self._setup, self._socket)
        while not process.serving.wait(0.05):
            if fault := process.fault():
                raise ServerError(f"The gateway could not start: {fault}.")
        self._thread.start()

    def stop(self) -> None:
        """Returns once the requests in flight are answered."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()
        if self._process:
            self._process.stop(_STOP_SECONDS)

    def _run_process(self) -> bool:
        """Starts the process if there is none, and watches it. Returns False if it failed."""
        self._process = self._process or GatewayProcess(self._setup, self._socket)
        while not self._stopping.wait(0.5):
            if fault := self._process.fault():
                log.warning("Restarting the gateway: %s.", fault)
                self._process.stop(0)
                self._process = None
                return False
        return True

    def _folder(self, name: str, path: Path | None, mebibytes: int) -> Folder:
        """A store's folder. By default it is beside the overlay, where this server may write."""
        return Folder((path or _beside(self._overlay.path, name)).absolute(), mebibytes * 2**20)


def _writable(path: Path) -> Path:
    """This path, or one in the cache if its folder is read-only."""
    if path.parent.is_dir() and not os.access(path.parent, os.W_OK):
        with suppress(OSError):
            own = hashlib.sha256(bytes(path)).hexdigest()[:8]
            return cache_directory("events") / f"{own}.{path.name}"
    return path


def _beside(overlay: Path, ending: str) -> Path:
    return overlay.with_name(f"{overlay.stem.removesuffix('.overlay')}.{ending}")


async def _upgrade_and_read_models(event_store: Path) -> dict[str, str]:
    """The detector that each stream used last.

    An older store is upgraded here, because the gateway's process has only a minute to start.
    """
    database = Database(event_store)
    await database.open()
    try:
        states = (await database.run(stored_states)).items()
    except StoreError:  # the gateway's process reports it
        return {}
    finally:
        await database.close()
    return {stream: str(state["model"]) for stream, state in states if state.get("model")}

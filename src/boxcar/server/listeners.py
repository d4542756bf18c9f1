"""Where Triton listens: on sockets that only its user can open, or with `--direct` on ports."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from boxcar.client.address import Address
from boxcar.core.errors import ServerError
from boxcar.processes.reaper import Reaper
from boxcar.server.ports import Ports

# A socket's path may have 107 bytes, and gRPC reads it as a URI.
_USABLE_SOCKET_FOLDER = re.compile(r"/[\w./-]{0,63}", re.ASCII)
_GRPC_NUMBER = 1  # Triton puts the gRPC port after the socket's path


@dataclass(frozen=True)
class Listeners:
    """Triton's own addresses, and the flags that make it listen on them."""

    folder: Path
    ports: Ports | None = None
    """The ports for HTTP and gRPC. Metrics always have a socket."""

    @property
    def http(self) -> Address:
        if self.ports:
            return self.ports.address("http", self.ports.http)
        return Address.of_socket("http", f"{self.folder}/http")

    @property
    def grpc(self) -> Address:
        if self.ports:
            return self.ports.address("grpc", self.ports.grpc)
        return Address.of_socket("grpc", f"{self.folder}/grpc:{_GRPC_NUMBER}")

    @property
    def metrics(self) -> Address:
        return Address.of_socket("http", f"{self.folder}/metrics")

    @property
    def timing_file(self) -> Path:
        return self.folder / "timing"

    def flags(self) -> list[str]:
        own = {"http": f"unix:{self.http.socket}", "grpc": f"unix:{self.folder}/grpc"}
        http_port, grpc_port = 2, _GRPC_NUMBER  # Triton wants them to differ, also with sockets
        metrics_port = 3
        if ports := self.ports:
            ipv6 = {"http": f"ipv6:{ports.host}", "grpc": f"[{ports.host}]"}
            own = ipv6 if ":" in ports.host else dict.fromkeys(own, ports.host)
            http_port, grpc_port, metrics_port = ports.http, ports.grpc, ports.metrics
        return [
            *(f"--{kind}-address={address}" for kind, address in own.items()),
            f"--metrics-address=unix:{self.metrics.socket}",
            f"--http-port={http_port}",
            f"--grpc-port={grpc_port}",
            f"--metrics-port={metrics_port}",
        ]

    def are_gone(self) -> bool:
        return not all(each.exists() for each in self._sockets())

    def clear(self) -> None:
        """Removes an earlier Triton's sockets, so that only the next one can answer."""
        self.folder.mkdir(0o700, exist_ok=True)  # a cleaner may have deleted it
        if self.folder.lstat().st_uid != os.geteuid():
            raise ServerError(f"{self.folder} was deleted, and is now another user's. Restart.")
        for each in self._sockets():
            each.unlink(missing_ok=True)

    def _sockets(self) -> list[Path]:
        return [Path(each.socket) for each in (self.http, self.grpc, self.metrics) if each.socket]


@contextmanager
def private_listeners(reaper: Reaper, ports: Ports | None = None) -> Iterator[Listeners]:
    usual = tempfile.gettempdir()
    parent = usual if _USABLE_SOCKET_FOLDER.fullmatch(usual) else "/tmp"
    with reaper.folder("boxcar-sockets-", parent) as folder:
        yield Listeners(folder, ports)

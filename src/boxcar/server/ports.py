"""Where a server listens."""

from __future__ import annotations

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from boxcar.client.address import Address
from boxcar.core.contract import GRPC_PORT, HTTP_PORT, LOOPBACK_FOR, METRICS_PORT
from boxcar.core.errors import ServerError, UsageError, quoted

LOCALHOST = "127.0.0.1"
MAX_PORT = 65535


@dataclass(frozen=True)
class Ports:
    """A server's address and ports. A port of 0 stands for any free one."""

    host: str = LOCALHOST
    http: int = HTTP_PORT
    grpc: int = GRPC_PORT
    metrics: int = METRICS_PORT

    def check(self) -> None:
        """Raises unless these ports are free just now."""
        with self.reserved():
            pass

    @contextmanager
    def reserved(self) -> Iterator[Ports]:
        """Checks the ports, and yields them with a numeric host and a reserved port for each 0."""
        asked = {"http": self.http, "grpc": self.grpc, "metrics": self.metrics}
        for kind, port in asked.items():
            if port and list(asked.values()).count(port) > 1:
                raise UsageError(f"--{kind}-port {port} is given for another port too.")
        host = numeric_host(self.host)
        with ExitStack() as held:
            with ExitStack() as checking:
                for kind, port in sorted(asked.items(), key=lambda item: -item[1]):
                    checking.enter_context(listen(host, port, f"--{kind}-port"))
                chosen = {
                    kind: port or held.enter_context(reserved_port(host))
                    for kind, port in asked.items()
                }
            yield replace(self, host=host, **chosen)

    def address(self, scheme: str, port: int) -> Address:
        return Address(scheme, LOOPBACK_FOR.get(self.host, self.host), port)


def numeric_host(host: str) -> str:
    try:
        found = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"--host {quoted(host)} is not an address. Try 0.0.0.0.") from error
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=_family(host))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use. Stop what listens there, or pass another {flag}."
        elif error.errno == errno.EACCES:
            message = f"Port {port} needs root. Pass a {flag} above 1023."
        else:
            message = f"This machine has no address {host}. Pass another --host, such as 0.0.0.0."
        raise ServerError(message) from error


@contextmanager
def reserved_port(host: str = LOCALHOST) -> Iterator[int]:
    """Yields a port that stays free for a server that starts later, or starts again.

    Linux gives a bound port to nobody else. But while this socket does not listen, a server that
    asks for the port by number, with SO_REUSEADDR, still gets it.
    """
    with socket.socket(_family(host)) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        yield holder.getsockname()[1]


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET

"""The CPU time of a Triton on this machine. Other work changes it far less than the latency."""

from __future__ import annotations

import ctypes
import importlib.util
import socket
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from boxcar.client import wire
from boxcar.client.address import Address
from boxcar.client.wire.http import exchange

if TYPE_CHECKING:
    from psutil import Process

UNREADABLE = (
    "The server's CPU time cannot be read. That needs Linux, psutil, and the probe to run as the "
    "server's user, on its machine or in its container."
)
_TIMEOUT = 10
_IDLE_SECONDS = 0.5


class ServerCpu:
    """The CPU clocks of Triton, its Python models and any ingress. They count nanoseconds."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._used: dict[int, float] = {}
        library, clock = ctypes.CDLL(None), ctypes.c_int()
        for pid in pids:
            if library.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                self._used[clock.value] = 0

    @classmethod
    def find(cls, triton: Address, public: Address) -> ServerCpu | None:
        """Returns None if the processes cannot be seen, as behind a container's published port."""
        if sys.platform != "linux" or importlib.util.find_spec("psutil") is None:
            return None
        import psutil

        with suppress(OSError, psutil.Error):
            server = _answering_process(triton)
            if server.name() == "tritonserver":
                ingress = [] if public == triton else _workers_like(_answering_process(public))
                return cls(p.pid for p in (server, *server.children(recursive=True), *ingress))
        return None

    def seconds(self) -> float:
        for clock in self._used:
            with suppress(OSError):  # a process that has ended keeps its last reading
                self._used[clock] = time.clock_gettime(clock)
        return sum(self._used.values())

    def idle_cores(self) -> float:
        """The cores that the server keeps busy while the caller waits for a moment."""
        used, started = self.seconds(), time.monotonic()
        time.sleep(_IDLE_SECONDS)
        return (self.seconds() - used) / (time.monotonic() - started)


def _answering_process(address: Address) -> Process:
    """The process at the other end of a connection. Raises OSError if it cannot be seen."""
    import psutil

    pid = None
    with wire.open_socket(address, _TIMEOUT) as connection:
        near, far = connection.getsockname(), connection.getpeername()
        if address.socket:
            peer = connection.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i")
            )
            pid = struct.unpack("3i", peer)[0]
        elif near[0] == far[0]:
            # A connection has no owner until the server has accepted it.
            exchange(connection, wire.http_request(address, "/v2/health/live"))
            ends = (each for each in psutil.net_connections("tcp") if each.laddr and each.raddr)
            ports = ((far[1],), (near[1],))
            pid = next((e.pid for e in ends if (e.laddr[1:], e.raddr[1:]) == ports), None)
    if not pid:
        raise ProcessLookupError(address)
    return psutil.Process(pid)


def _workers_like(worker: Process) -> list[Process]:
    """The worker and the siblings that share its port. They all have the same command line."""
    parent, command = worker.parent(), worker.cmdline()
    siblings = parent.children() if parent else [worker]
    # `as_dict` gives None for a sibling that has just died, where `cmdline` would raise.
    return [each for each in siblings if each.as_dict(["cmdline"])["cmdline"] == command]

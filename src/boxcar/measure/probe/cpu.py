"""The CPU time of a Triton on this machine, which other work moves far less than its latency."""

from __future__ import annotations

import ctypes
import importlib.util
import re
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
        """None if the processes are out of sight, as behind a container's published port."""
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
    with wire.open_socket(address, _TIMEOUT) as line:
        near, far = line.getsockname(), line.getpeername()
        if address.socket:
            peer = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            pid = struct.unpack("3i", peer)[0]
        elif near[0] == far[0]:
            exchange(line, wire.http_request(address, "/v2/health/live"))  # so that it is accepted
            ends = (each for each in psutil.net_connections("tcp") if each.laddr and each.raddr)
            ports = ((far[1],), (near[1],))
            pid = next((e.pid for e in ends if (e.laddr[1:], e.raddr[1:]) == ports), None)
    if not pid:
        raise ProcessLookupError(address)
    return psutil.Process(pid)


def _workers_like(worker: Process) -> list[Process]:
    """It and the siblings that share its port, whose command lines differ only in numbers."""

    def command(process: Process) -> str:
        return re.sub(r"\d+", "", " ".join(process.cmdline()))

    parent = worker.parent()
    siblings = parent.children() if parent else [worker]
    return [each for each in siblings if command(each) == command(worker)]

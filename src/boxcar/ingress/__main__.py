"""One process of the ingress. It ends when its pipe to the supervisor does."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection as Pipe

import uvloop

from boxcar.ingress.front import Front
from boxcar.ingress.grpc import GrpcConnection
from boxcar.ingress.grpc_relay import Relay
from boxcar.ingress.http import HttpConnection
from boxcar.ingress.peers import Connection
from boxcar.ingress.upstream import Upstream

_LOOK_SECONDS, _LOOKS_A_SWEEP = 0.2, 5
_BACKLOG = 4096


async def _serve(supervisor: Pipe) -> None:
    loop, settings = asyncio.get_running_loop(), supervisor.recv()
    front = Front(settings, supervisor.recv())
    protocols: dict[str, Callable[[], Connection]] = {
        "http": partial(HttpConnection, front, Upstream(settings.triton_http)),
        "grpc": partial(GrpcConnection, Relay(front)),
        "metrics": partial(HttpConnection, front, Upstream(settings.triton_metrics), True),
    }
    servers = [
        await loop.create_server(protocols[port], sock=socket.socket(fileno=fd), backlog=_BACKLOG)
        for port, fd in settings.listeners.items()
    ]

    def follow() -> None:
        try:
            front.follow(supervisor.recv())
            supervisor.send(front.report())
        except (EOFError, OSError):
            os._exit(0)

    supervisor.send(front.report())
    loop.add_reader(supervisor.fileno(), follow)
    for number in count():
        await asyncio.sleep(_LOOK_SECONDS)
        if number % _LOOKS_A_SWEEP == 0:
            front.time_out()
        if front.state.stopping:
            while servers:
                servers.pop().close()
            if not (connections := [each for each in front.peers if isinstance(each, Connection)]):
                return
            for connection in connections:
                connection.wind_down()


def main(descriptor: str) -> None:
    logging.basicConfig(format="The ingress: %(message)s")
    with suppress(EOFError, BrokenPipeError):
        uvloop.run(_serve(Pipe(int(descriptor))))
    os._exit(0)  # gRPC's threads would hold up Python's own exit


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The ports of one process of the ingress, from their opening to their stop."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from itertools import count

from boxcar.ingress.front import Front
from boxcar.ingress.grpc import GrpcConnection
from boxcar.ingress.grpc_relay import Relay
from boxcar.ingress.http import HttpConnection
from boxcar.ingress.peers import Connection
from boxcar.ingress.upstream import Upstream

_LOOK_SECONDS, _LOOKS_A_SWEEP = 0.2, 5
_BACKLOG = 4096


async def serve(front: Front, on_open: Callable[[], None]) -> None:
    """Serves until `front.state` says to stop, and the requests in flight are answered."""
    loop, settings = asyncio.get_running_loop(), front.settings
    protocols: dict[str, Callable[[], Connection]] = {
        "http": partial(HttpConnection, front, Upstream(settings.triton_http)),
        "grpc": partial(GrpcConnection, Relay(front)),
        "metrics": partial(HttpConnection, front, Upstream(settings.triton_metrics), True),
    }
    servers = [
        await loop.create_server(protocols[port], sock=socket.socket(fileno=fd), backlog=_BACKLOG)
        for port, fd in settings.listeners.items()
    ]
    on_open()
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

"""The ports of one process of the ingress, from their opening to their stop."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from itertools import count

from boxcar.client.wire.async_http import AsyncHttp
from boxcar.ingress.front import Front
from boxcar.ingress.grpc import GrpcPort
from boxcar.ingress.http import HttpRoutes, answer_metrics
from boxcar.ingress.http_connection import http_server
from boxcar.ingress.tls import Factory, secured

_TICK_SECONDS, _TICKS_PER_TIMEOUT_CHECK = 0.1, 10
_BACKLOG = 4096


async def serve(front: Front, on_open: Callable[[], None]) -> None:
    """Serves until `front.state` says to stop, and the requests in flight are answered."""
    loop, settings = asyncio.get_running_loop(), front.settings
    triton, metrics = AsyncHttp(settings.triton_http), AsyncHttp(settings.triton_metrics)
    async with aclosing(GrpcPort(front)) as grpc:
        http = http_server(front, HttpRoutes(front, triton).answer)
        protocols: dict[str, Factory] = {
            "http": secured(http, settings.port.tls, "http/1.1", front.peers),
            "grpc": secured(grpc.connection, settings.port.tls, "h2", front.peers),
            "metrics": http_server(front, partial(answer_metrics, front, metrics)),
            "local": http,
        }
        servers = [
            await loop.create_server(
                protocols[port], sock=socket.socket(fileno=descriptor), backlog=_BACKLOG
            )
            for port, descriptor in settings.listeners.items()
        ]
        on_open()
        for tick in count():
            await asyncio.sleep(_TICK_SECONDS)
            await grpc.follow_limit()
            if tick % _TICKS_PER_TIMEOUT_CHECK == 0:
                front.time_out()
            if front.state.stopping:
                if not (servers or front.peers):
                    return
                while servers:
                    servers.pop().close()
                for peer in front.peers:
                    peer.wind_down()

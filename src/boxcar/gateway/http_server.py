"""The gateway's port: uvicorn, under the ingress's limits on connections."""

from __future__ import annotations

import asyncio
import functools
import math
import socket
import time
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from boxcar.gateway.settings import GatewaySettings
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, Peers
from boxcar.ingress.refusal import Refusal

_DRAIN_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep theirs


async def serve(
    app: ASGIApp,
    settings: GatewaySettings,
    listener: socket.socket,
    on_open: Callable[[], None],
    stopping: asyncio.Event,
) -> None:
    """Serves until `stopping` is set, and the requests in flight are answered."""
    peers = Peers()
    config = uvicorn.Config(
        app,
        http=functools.partial(_Connection, peers),  # type: ignore[arg-type]
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    on_open()
    while not (stopping.is_set() or serving.done() or server.should_exit):
        peers.time_out()
        await asyncio.sleep(0.25)
    server.should_exit = True
    await serving


class _Connection(HttpToolsProtocol):
    def __init__(self, peers: Peers, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._peers, self.quiet_since = peers, time.monotonic()

    @property
    def patience(self) -> float:
        if self.cycle is None:
            return NEW_SECONDS
        return IDLE_SECONDS if self.cycle.response_complete else math.inf

    def refuse(self, refusal: Refusal) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peers.remove(self)

    def on_response_complete(self) -> None:
        self.quiet_since = time.monotonic()
        super().on_response_complete()

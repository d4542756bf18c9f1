"""The gateway's port: uvicorn, under the ingress's limits on connections."""

from __future__ import annotations

import asyncio
import math
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from boxcar.ingress.closing import close_if_sent
from boxcar.ingress.messages import PortSettings
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, QUIET_SECONDS, Peers
from boxcar.ingress.refusal import Refusal
from boxcar.ingress.tls import secured

_DRAIN_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # longer than proxies keep theirs
_MAX_HEAD_BYTES = 2**16
_TICK_SECONDS = 0.1


async def serve(
    app: ASGIApp,
    port: PortSettings,
    listener: socket.socket,
    on_open: Callable[[], None],
    stopping: asyncio.Event,
) -> None:
    """Serves until `stopping` is set, and the requests in flight are answered."""
    peers = Peers()
    connection = partial(_Connection, peers, port.max_connection_age, stopping)
    config = uvicorn.Config(
        app,
        http=secured(connection, port.tls, "http/1.1", peers),  # type: ignore[arg-type]
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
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
    while not serving.done():
        peers.time_out()
        if stopping.is_set() or server.should_exit:
            server.should_exit = True
            stopping.set()
            for peer in peers:
                peer.wind_down()
        await asyncio.wait([serving], timeout=_TICK_SECONDS)
    await serving


class _Connection(H11Protocol):
    """One client's connection, as a `Peer` of the ingress's limits.

    It is built on h11, because uvicorn's other parser loses the body of an Upgrade request.
    """

    def __init__(
        self, peers: Peers, max_age: float, stopping: asyncio.Event, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self._peers, self._stopping, self.quiet_since = peers, stopping, time.monotonic()
        self._expires_at = self.quiet_since + max_age
        self.app = partial(self._handle_request, self.app)

    @property
    def patience(self) -> float:
        if self.cycle is None:
            return NEW_SECONDS
        return IDLE_SECONDS if self.cycle.response_complete else math.inf

    def refuse(self, refusal: Refusal) -> None:
        self.transport.abort()

    def wind_down(self) -> None:
        if self.patience < math.inf and time.monotonic() - self.quiet_since > QUIET_SECONDS:
            close_if_sent(self.transport)

    def shutdown(self) -> None:
        """Closes gracefully. uvicorn would close at once, though a request may be on its way."""
        self.wind_down()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peers.remove(self)

    def on_response_complete(self) -> None:
        self.quiet_since = time.monotonic()
        super().on_response_complete()

    async def _handle_request(
        self, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async def send_with_close_header(message: Message) -> None:
            is_last = self._stopping.is_set() or time.monotonic() > self._expires_at
            if is_last and message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        if not scope["raw_path"].startswith(b"/"):  # a whole URL, as is sent to a proxy
            path = b"/" + scope["raw_path"].partition(b"://")[2].partition(b"/")[2]
            scope.update(raw_path=path, path=unquote(path))
        await app(scope, receive, send_with_close_header)

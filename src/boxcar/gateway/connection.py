"""uvicorn's connections, under the ingress's bounds. It never closes one that stays silent."""

import asyncio
import math
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, Peers
from boxcar.ingress.refusal import Refusal


class Connection(HttpToolsProtocol):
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

"""The HTTP client for asyncio, on kept-alive connections. The ingress and the gateway use it."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import async_timeout

from boxcar.client.address import Address
from boxcar.client.wire.replies import READ_BYTES, Reply, ReplyParser

_MAX_IDLE = 256
# A Kubernetes Service balances by connection, so a new replica gets only new connections.
_MAX_AGE_SECONDS = 30
_CONNECT_SECONDS = 3
# A host that drops packets is given up after 5 s, where the system would take minutes.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 5000}


class ConnectError(ConnectionError):
    """No connection could be opened, so nothing was sent."""


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    opened: float


class AsyncHttp:
    """Any number of requests at once to one server, each on a connection of its own."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._tls = address.tls() if address.secure else None
        self._idle: list[_Connection] = []

    async def send(
        self,
        request: Sequence[bytes],
        on_progress: Callable[[ReplyParser], Awaitable[None]] | None = None,
    ) -> Reply:
        """Raises OSError. `on_progress` may take the parts of a reply that is not whole yet."""
        reader, writer, _ = connection = await self._connection()
        parser = ReplyParser()
        try:
            writer.writelines(request)
            while not (reply := parser.feed(await reader.read(READ_BYTES))):
                if on_progress:
                    await on_progress(parser)
        except BaseException as error:
            writer.transport.abort()
            if isinstance(error, OSError):
                self.close()  # the idle ones lead to the same place
            raise
        if reply.closes or len(self._idle) >= _MAX_IDLE:
            writer.close()
        else:
            self._idle.append(connection)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().writer.close()

    async def _connection(self) -> _Connection:
        while self._idle:
            reader, writer, opened = connection = self._idle.pop()
            is_old = time.monotonic() - opened > _MAX_AGE_SECONDS
            if not (reader.at_eof() or writer.is_closing() or is_old):
                return connection
            writer.close()
        try:
            async with async_timeout.timeout(_CONNECT_SECONDS):
                return _Connection(*await self._open(), time.monotonic())
        except (OSError, asyncio.TimeoutError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise ConnectError(reason or f"no connection within {_CONNECT_SECONDS} s") from error

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        address = self.address
        if address.socket:
            return await asyncio.open_unix_connection(address.socket)
        reader, writer = await asyncio.open_connection(address.host, address.port, ssl=self._tls)
        tcp = writer.get_extra_info("socket")
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _TCP_OPTIONS.keys() & vars(socket).keys():  # only Linux has them all
            tcp.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _TCP_OPTIONS[name])
        return reader, writer

"""Kept-alive HTTP connections to Triton."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import httptools

from boxcar.client.address import Address
from boxcar.ingress.checks import Bytes
from boxcar.ingress.queue import DroppedError, LostError

_MAX_IDLE = 256


class Reply(NamedTuple):
    status: int
    raw: list[bytes]
    """The reply's bytes, with its head, except for those that were passed on already."""

    @property
    def body(self) -> bytes:
        return b"".join(self.raw).partition(b"\r\n\r\n")[2]


class Upstream:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[_Line] = []

    async def exchange(
        self, request: Sequence[Bytes], pass_on: Callable[[bytes], None] | None = None
    ) -> Reply:
        """`pass_on` gets a successful reply piece by piece. Raises `LostError`."""
        line = await self._line()
        try:
            reply = await line.exchange(request, pass_on)
        except BaseException:
            line.transport.abort()
            raise
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(line)
        else:
            line.transport.close()
        return reply

    async def _line(self) -> _Line:
        while self._idle:
            if not (line := self._idle.pop()).transport.is_closing():
                return line
        loop, address = asyncio.get_running_loop(), self._address
        try:
            if address.socket:
                return (await loop.create_unix_connection(_Line, address.socket))[1]
            return (await loop.create_connection(_Line, address.host, address.port))[1]
        except OSError as error:
            raise LostError from error


class _Line(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None

    def exchange(
        self, request: Sequence[Bytes], pass_on: Callable[[bytes], None] | None
    ) -> asyncio.Future[Reply]:
        self._raw, self._pass_on, self._is_whole = list[bytes](), pass_on, False
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.writelines(request)
        return self._reply

    def data_received(self, data: bytes) -> None:
        if self._reply is None or self._reply.done():
            return self.transport.abort()
        self._raw.append(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            return self.transport.abort()
        status = self._parser.get_status_code()
        while self._pass_on and status == 200 and self._raw:
            self._pass_on(self._raw.pop(0))
        if self._is_whole:
            self._reply.set_result(Reply(status, self._raw))
            self._reply, self._raw = None, []
        return None

    def on_message_complete(self) -> None:
        self._is_whole = True

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(DroppedError())

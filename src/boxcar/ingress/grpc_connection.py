"""A client's connection to the gRPC port. Its bytes are copied to and from grpcio's server.

grpcio does not get the port itself, for three reasons. It cannot take over a socket that already
listens. It has no limit on what all clients together hold. And it cannot warn clients before it
stops, so it cancels the calls that are on their way.
"""

from __future__ import annotations

import asyncio
import json
import math
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import cast

from boxcar.ingress.closing import close_if_sent
from boxcar.ingress.front import Front
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, QUIET_SECONDS
from boxcar.ingress.refusal import USE_THE_HTTP_PORT, Refusal

_FILES = 3  # the client's socket, and both ends of the one to grpcio
_FRAMING_BYTES, _FRAMING_SHARE = 1024, 1.01  # more than HTTP/2 adds to a message
_LINGER_SECONDS = 5
_FRAME_HEAD, _GOAWAY_TYPE = 9, 7
# RFC 9113, section 6.8: no error, the calls under way go on, and new ones must go elsewhere.
_GOAWAY = bytes.fromhex("000008 07 00 00000000 7fffffff 00000000")
_WRONG_PORT = json.dumps({"error": f"This is the gRPC port. {USE_THE_HTTP_PORT}"}).encode()


class GrpcConnection(asyncio.Protocol):
    """A `Peer` that holds the bytes which its calls have not read yet, and those yet to be sent."""

    def __init__(
        self,
        front: Front,
        by_name: dict[str, GrpcConnection],
        server_address: Callable[[], Awaitable[str]],
    ) -> None:
        """`by_name` has each connection under the name by which grpcio knows its peer."""
        self._front, self._by_name, self._server_address = front, by_name, server_address
        self._name = f"boxcar-{secrets.token_hex(8)}"
        self.quiet_since = time.monotonic()
        self.unread_bytes = self.calls = 0
        self._idle_patience: float = NEW_SECONDS
        self._connecting: asyncio.Task[None] | None = None
        self._early = b""
        self._server: _FromServer | None = None
        self._is_ending = False
        self._heard_at = self.quiet_since

    @property
    def patience(self) -> float:
        return math.inf if self.calls else self._idle_patience

    def count_call(self, change: int) -> None:
        self.calls += change
        self.quiet_since, self._idle_patience = time.monotonic(), IDLE_SECONDS
        if not self.calls:
            self._hold(0)

    def count_read(self, message: bytes) -> None:
        self._hold(self.unread_bytes - int(len(message) * _FRAMING_SHARE) - _FRAMING_BYTES)

    def refuse(self, refusal: Refusal) -> None:
        self._transport.abort()

    def send_away(self) -> None:
        """Tells the client to make its next calls on another connection."""
        if self._server and not self._is_ending:
            self._server.send_goaway()

    def wind_down(self) -> None:
        self.send_away()
        told_at = self._server.told_at if self._server else 0
        is_quiet = time.monotonic() - max(self.quiet_since, told_at) > QUIET_SECONDS
        if is_quiet and not (self.calls or self._is_ending):
            self._is_ending = True
            if self._server:
                self._server.transport.write_eof()  # grpcio then closes, which leads to `linger`
            else:
                close_if_sent(self._transport)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
            self._hold(self.unread_bytes)

    def linger(self) -> None:
        """Lets the client close first. It writes as it reads, which would reset a closed socket."""
        self._is_ending, self._heard_at = True, time.monotonic()
        if not self._transport.is_closing():
            self._transport.resume_reading()
            if self._transport.can_write_eof():
                self._transport.write_eof()
            self._close_when_silent()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.client: str = (transport.get_extra_info("peername") or ("",))[0]
        self._by_name[f"unix-abstract:{self._name}"] = self
        self._front.peers.add(self, _FILES)

    def data_received(self, data: bytes) -> None:
        if self._is_ending:
            self._heard_at = time.monotonic()
            return
        if self._server:
            self._server.transport.write(data)
        elif self._connecting is None and data.startswith((b"GET ", b"POST ")):
            self._transport.write(b"HTTP/1.0 404 Not Found\r\n\r\n" + _WRONG_PORT)
            self._transport.close()
        else:
            self._early += data
            self._transport.pause_reading()
            self._connecting = self._connecting or asyncio.create_task(self._connect())
        self._hold(self.unread_bytes + len(data))

    def resume_writing(self) -> None:
        self._hold(self.unread_bytes)

    def connection_lost(self, error: Exception | None) -> None:
        self._front.peers.remove(self)
        del self._by_name[f"unix-abstract:{self._name}"]
        if self._server:
            self._server.transport.abort()

    async def _connect(self) -> None:
        try:
            address = await self._server_address()
            line = socket.socket(socket.AF_UNIX)
            line.bind(f"\0{self._name}")
            line.setblocking(False)
            line.connect(f"\0{address}")
            _, server = await asyncio.get_running_loop().create_unix_connection(
                lambda: _FromServer(self, self._transport, line), sock=line
            )
        except OSError:
            return self._transport.abort()
        if self._transport.is_closing():
            return server.transport.abort()
        self._server = server
        self._transport.resume_reading()
        server.transport.write(self._early)
        self._early = b""
        return None

    def _close_when_silent(self) -> None:
        is_silent = time.monotonic() - self._heard_at > _LINGER_SECONDS
        if not (self._transport.is_closing() or (is_silent and close_if_sent(self._transport))):
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._close_when_silent)

    def _hold(self, unread_bytes: int) -> None:
        self.unread_bytes = max(0, unread_bytes)
        if not self._transport.is_closing():
            unsent = self._transport.get_write_buffer_size()
            self._front.peers.hold(self, self.unread_bytes + unsent)


class _FromServer(asyncio.Protocol):
    """Copies grpcio's bytes to the client. It follows where frames end, to fit a GOAWAY between."""

    def __init__(
        self, connection: GrpcConnection, client: asyncio.Transport, line: socket.socket
    ) -> None:
        self._connection, self._client, self._line = connection, client, line
        self._head, self._frame_left = b"", 0
        self._has_begun = False
        self.told_at = math.inf
        """When the client was sent its first GOAWAY."""

    def send_goaway(self) -> None:
        """Does nothing in the middle of a frame, so call it again."""
        if self._has_begun and not (self._head or self._frame_left or self.told_at < math.inf):
            self.data_received(_GOAWAY)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._connection.write(data)
        data, at, self._has_begun = self._head + data, self._frame_left, True
        while at + _FRAME_HEAD <= len(data):
            if data[at + 3] == _GOAWAY_TYPE:
                self.told_at = min(self.told_at, time.monotonic())
            at += _FRAME_HEAD + int.from_bytes(data[at : at + 3], "big")
        self._head, self._frame_left = data[at:], max(0, at - len(data))

    def pause_writing(self) -> None:
        self._client.pause_reading()

    def resume_writing(self) -> None:
        self._client.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        with suppress(OSError):  # a write may have failed before grpcio's last bytes were read
            while data := self._line.recv(2**18):
                self._connection.write(data)
        self._connection.linger()

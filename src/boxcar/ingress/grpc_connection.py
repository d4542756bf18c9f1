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
_FRAMING_BYTES, _FRAMING_FACTOR = 1024, 1.01  # more than HTTP/2 adds to a message
_LINGER_SECONDS = 5
_FRAME_HEAD, _GOAWAY_TYPE = 9, 7
# RFC 9113, section 6.8: no error, the calls under way go on, and new ones must go elsewhere.
_GOAWAY = bytes.fromhex("000008 07 00 00000000 7fffffff 00000000")
_WRONG_PORT = json.dumps({"error": f"This is the gRPC port. {USE_THE_HTTP_PORT}"}).encode()


class GrpcConnection(asyncio.Protocol):
    """A client's connection, joined to grpcio's server by a Unix socket of its own.

    It is a `Peer`. It counts the bytes that its calls have not read yet, and those that the client
    has not. Each `Call` reports to it when it starts, reads and ends.
    """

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
        self._pending = b""
        self._server: _FromServer | None = None
        self._is_ending = False
        self._received_at = self.quiet_since

    @property
    def patience(self) -> float:
        return math.inf if self.calls else self._idle_patience

    def count_call(self, change: int) -> None:
        self.calls += change
        self.quiet_since, self._idle_patience = time.monotonic(), IDLE_SECONDS
        if not self.calls:
            self._count_held(0)

    def count_read(self, message: bytes) -> None:
        self._count_held(self.unread_bytes - int(len(message) * _FRAMING_FACTOR) - _FRAMING_BYTES)

    def refuse(self, refusal: Refusal) -> None:
        self._transport.abort()

    def send_goaway(self) -> None:
        """Asks the client to make its next calls on another connection."""
        if self._server and not self._is_ending:
            self._server.send_goaway()

    def wind_down(self) -> None:
        self.send_goaway()
        goaway_at = self._server.goaway_at if self._server else 0
        is_quiet = time.monotonic() - max(self.quiet_since, goaway_at) > QUIET_SECONDS
        if is_quiet and not (self.calls or self._is_ending):
            self._is_ending = True
            if self._server:
                self._server.transport.write_eof()  # grpcio then closes, which leads to `linger`
            else:
                close_if_sent(self._transport)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
            self._count_held(self.unread_bytes)

    def linger(self) -> None:
        """Lets the client close first. It writes as it reads, which would reset a closed socket."""
        self._is_ending, self._received_at = True, time.monotonic()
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
            self._received_at = time.monotonic()
            return
        if self._server:
            self._server.transport.write(data)
        elif self._connecting is None and data.startswith((b"GET ", b"POST ")):
            self._transport.write(b"HTTP/1.0 404 Not Found\r\n\r\n" + _WRONG_PORT)
            self._transport.close()
        else:
            self._pending += data
            self._transport.pause_reading()
            self._connecting = self._connecting or asyncio.create_task(self._connect())
        self._count_held(self.unread_bytes + len(data))

    def resume_writing(self) -> None:
        self._count_held(self.unread_bytes)

    def connection_lost(self, error: Exception | None) -> None:
        self._front.peers.remove(self)
        del self._by_name[f"unix-abstract:{self._name}"]
        if self._server:
            self._server.transport.abort()

    async def _connect(self) -> None:
        try:
            address = await self._server_address()
            unix_socket = socket.socket(socket.AF_UNIX)
            unix_socket.bind(f"\0{self._name}")
            unix_socket.setblocking(False)
            unix_socket.connect(f"\0{address}")
            _, server = await asyncio.get_running_loop().create_unix_connection(
                lambda: _FromServer(self, self._transport, unix_socket), sock=unix_socket
            )
        except OSError:
            self._transport.abort()
            return
        if self._transport.is_closing():
            server.transport.abort()
            return
        self._server = server
        self._transport.resume_reading()
        server.transport.write(self._pending)
        self._pending = b""

    def _close_when_silent(self) -> None:
        is_silent = time.monotonic() - self._received_at > _LINGER_SECONDS
        if not (self._transport.is_closing() or (is_silent and close_if_sent(self._transport))):
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._close_when_silent)

    def _count_held(self, unread_bytes: int) -> None:
        self.unread_bytes = max(0, unread_bytes)
        if not self._transport.is_closing():
            unsent = self._transport.get_write_buffer_size()
            self._front.peers.hold(self, self.unread_bytes + unsent)


class _FromServer(asyncio.Protocol):
    """Copies grpcio's bytes to the client. It tracks HTTP/2's frames, to put a GOAWAY between."""

    def __init__(
        self, connection: GrpcConnection, client: asyncio.Transport, unix_socket: socket.socket
    ) -> None:
        self._connection, self._client, self._socket = connection, client, unix_socket
        self._head, self._frame_left = b"", 0
        self._has_begun = False
        self.goaway_at = math.inf
        """When the client was sent its first GOAWAY."""

    def send_goaway(self) -> None:
        """Sends one GOAWAY. In the middle of a frame it does nothing, so call it repeatedly."""
        is_between_frames = self._has_begun and not (self._head or self._frame_left)
        if is_between_frames and self.goaway_at == math.inf:
            self.data_received(_GOAWAY)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._connection.write(data)
        self._has_begun = True
        data, at = self._head + data, self._frame_left
        while at + _FRAME_HEAD <= len(data):
            if data[at + 3] == _GOAWAY_TYPE:
                self.goaway_at = min(self.goaway_at, time.monotonic())
            at += _FRAME_HEAD + int.from_bytes(data[at : at + 3], "big")
        self._head, self._frame_left = data[at:], max(0, at - len(data))

    def pause_writing(self) -> None:
        self._client.pause_reading()

    def resume_writing(self) -> None:
        self._client.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        with suppress(OSError):  # a write may have failed before grpcio's last bytes were read
            while data := self._socket.recv(2**18):
                self._connection.write(data)
        self._connection.linger()

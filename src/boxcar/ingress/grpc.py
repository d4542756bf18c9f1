"""The gRPC port.

It is served on h2, because grpcio's server reads and decompresses a whole message before any limit
applies, and cannot take over a socket that already listens.
"""

from __future__ import annotations

import asyncio
import math
import time
from contextlib import suppress
from urllib.parse import quote

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from h2.settings import SettingCodes, Settings

from boxcar.ingress.checks import Bytes
from boxcar.ingress.grpc_relay import GrpcError, Relay
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, Connection, patience_for
from boxcar.ingress.queue import Ticket
from boxcar.ingress.refusal import USE_THE_HTTP_PORT, Refusal, http_error, overloaded, too_large

_WINDOW = 2**24
_SETTINGS = {
    SettingCodes.MAX_HEADER_LIST_SIZE: 2**16,
    SettingCodes.MAX_CONCURRENT_STREAMS: 1024,
    SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW,
    SettingCodes.MAX_FRAME_SIZE: 2**18,
}
_CONFIG = h2.config.H2Configuration(
    client_side=False, validate_outbound_headers=False, normalize_outbound_headers=False
)
_HEAD = [(":status", "200"), ("content-type", "application/grpc")]
_HEAD += [("grpc-accept-encoding", "identity,deflate,gzip")]
_PREFIX = 5  # before each message: whether it is compressed, and its length
_MAX_UNREAD_MESSAGES = 4096
_IDLE_STREAM_SECONDS = 3600


class GrpcConnection(Connection):
    slice_bytes = 2**16

    def __init__(self, relay: Relay) -> None:
        super().__init__(relay.front.peers)
        self.relay, self.h2 = relay, h2.connection.H2Connection(_CONFIG)
        self.calls: dict[int, Call] = {}
        self._idle_patience: float = NEW_SECONDS
        self._has_begun = self._is_winding_down = False

    @property
    def patience(self) -> float:
        return math.inf if self.calls else self._idle_patience

    def feed(self, data: bytes) -> None:
        if not self._has_begun:
            if data.startswith((b"GET ", b"POST ")):
                return self._refuse_plain_http()
            self._begin()
        try:
            for event in self.h2.receive_data(data):
                self._handle(event)
        except h2.exceptions.ProtocolError:
            return self._close()
        return self.flush()

    def refuse(self, refusal: Refusal) -> None:
        self._close()
        self.transport.abort()

    def wind_down(self) -> None:
        self._is_winding_down = True
        self.flush()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for call in list(self.calls.values()):
            call.end()

    def resume_writing(self) -> None:
        self.flush()

    def flush(self) -> None:
        if self._is_winding_down and not self.calls:
            self._close()
        elif not self.transport.is_closing():
            self.transport.write(self.h2.data_to_send())
            self.peers.hold(self, self.transport.get_write_buffer_size())

    def _begin(self) -> None:
        # They are set as initial values, because a client uses them before h2 sees its
        # acknowledgement.
        self.h2.local_settings = Settings(client=False, initial_values=_SETTINGS)
        self.h2.max_inbound_frame_size = _SETTINGS[SettingCodes.MAX_FRAME_SIZE]
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_WINDOW)
        self._has_begun = True

    def _refuse_plain_http(self) -> None:
        self.transport.write(
            http_error(Refusal(404, f"This is the gRPC port. {USE_THE_HTTP_PORT}"))
        )
        self.transport.close()

    def _handle(self, event: h2.events.Event) -> None:
        call = self.calls.get(getattr(event, "stream_id", 0))
        if isinstance(event, h2.events.RequestReceived):
            self.quiet_since, self._idle_patience = time.monotonic(), IDLE_SECONDS
            Call(self, event.stream_id).start(dict(event.headers), self._is_winding_down)
        elif isinstance(event, h2.events.DataReceived):
            self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if call:
                call.receive(event.data)
        elif isinstance(event, h2.events.StreamEnded) and call:
            call.messages.put_nowait(None)
        elif isinstance(event, h2.events.StreamReset) and call:
            call.end()
        elif isinstance(event, h2.events.WindowUpdated | h2.events.RemoteSettingsChanged):
            for each in [call] if call else list(self.calls.values()):
                each.send_what_fits()

    def _close(self) -> None:
        if not self.transport.is_closing():
            self.h2.close_connection()
            self.transport.write(self.h2.data_to_send())
            self.transport.close()


class Call:
    """One stream of HTTP/2. It frames messages both ways, and the relay does the rest."""

    def __init__(self, connection: GrpcConnection, stream_id: int) -> None:
        self._connection, self._id = connection, stream_id
        self.quiet_since = time.monotonic()
        self.messages: asyncio.Queue[tuple[bool, bytearray] | None] = asyncio.Queue()
        """The messages that came, each with whether it is compressed. None follows the last."""
        self._arriving, self._unsent = bytearray(), bytearray()
        self._unread_bytes = 0
        self._trailers: list[tuple[str, str]] | None = None
        self._has_head = self.has_ended = self.ends_at_error = False
        self.tickets: set[Ticket] = set()
        """The tickets of its requests that wait or are in Triton."""
        self._task: asyncio.Task[None] | None = None

    @property
    def patience(self) -> float:
        if self._arriving:
            return patience_for(len(self._arriving))
        return math.inf if self.tickets else _IDLE_STREAM_SECONDS

    def start(self, headers: dict[bytes, bytes], is_too_late: bool) -> None:
        self._connection.calls[self._id] = self
        self._connection.peers.add(self)
        self.ends_at_error = headers.get(b"triton_grpc_error") == b"true"
        try:
            if is_too_late:
                raise Refusal(503, "The server is stopping.")
            self._limit = self._connection.relay.admit(headers)
        except Refusal as refusal:
            return self.refuse(refusal)
        self._task = asyncio.create_task(self._run(headers))
        return None

    async def next_message(self) -> tuple[bool, bytearray] | None:
        message = None if self.has_ended else await self.messages.get()
        self._unread_bytes -= len(message[1]) if message else 0
        self._count_held()
        return message

    def receive(self, data: bytes) -> None:
        if self._trailers:
            return None
        if not self._arriving:
            self.quiet_since = time.monotonic()
        self._arriving += data
        while len(self._arriving) >= _PREFIX:
            size = int.from_bytes(self._arriving[1:_PREFIX], "big")
            if size > self._limit:
                return self.refuse(too_large(self._limit))
            if self.messages.qsize() >= _MAX_UNREAD_MESSAGES:
                return self.refuse(overloaded())
            if len(self._arriving) < _PREFIX + size:
                break
            message, is_compressed = self._arriving, bool(self._arriving[0])
            self._arriving, self.quiet_since = message[_PREFIX + size :], time.monotonic()
            del message[_PREFIX + size :], message[:_PREFIX]
            self._unread_bytes += size
            self.messages.put_nowait((is_compressed, message))
        return self._count_held()

    def send(self, message: Bytes) -> None:
        if not (self._trailers or self.has_ended):
            self._unsent += b"\0" + len(message).to_bytes(4, "big") + message
            self.quiet_since = time.monotonic()

    def flush(self) -> None:
        self.send_what_fits()
        self._connection.flush()

    def refuse(self, refusal: Refusal) -> None:
        was_answering = bool(self._unsent)
        self._unsent.clear()
        if not was_answering:
            self.finish(GrpcError.of(refusal))
        self.end()

    def end(self) -> None:
        """Closes the stream, whatever state it is in, and gives up its requests."""
        connection = self._connection
        if connection.calls.pop(self._id, None):
            connection.peers.remove(self)
            connection.quiet_since, self.has_ended = time.monotonic(), True
            with suppress(h2.exceptions.ProtocolError):  # it has been closed from both sides
                connection.h2.reset_stream(self._id)
            connection.flush()
            self.messages.put_nowait(None)
            for ticket in list(self.tickets):
                ticket.leave()

    def send_what_fits(self) -> None:
        h2_connection = self._connection.h2
        if self.has_ended:
            return None
        try:
            if self._unsent and not self._has_head:
                h2_connection.send_headers(self._id, _HEAD)
                self._has_head = True
            while self._unsent and (room := h2_connection.local_flow_control_window(self._id)) > 0:
                count = min(room, h2_connection.max_outbound_frame_size)
                h2_connection.send_data(self._id, bytes(self._unsent[:count]))
                del self._unsent[:count]
            if self._unsent or not self._trailers:
                return self._count_held()
            head = [] if self._has_head else _HEAD
            h2_connection.send_headers(self._id, head + self._trailers, end_stream=True)
        except h2.exceptions.ProtocolError:
            pass  # the client has reset it
        return self.end()

    async def _run(self, headers: dict[bytes, bytes]) -> None:
        try:
            await self._connection.relay.answer(self, headers)
        except Refusal as refusal:
            self.finish(GrpcError.of(refusal))
        except GrpcError as error:
            self.finish(error)
        except Exception:
            self.finish(GrpcError.of(Refusal(500, "The ingress failed. See the server's log.")))
            raise
        else:
            self.finish(None)

    def finish(self, error: GrpcError | None) -> None:
        if self._trailers is None:
            self._trailers = [("grpc-status", str(error.code if error else 0))]
            self._trailers += [("grpc-message", quote(str(error)[:2000], " '"))] if error else []
            self.flush()

    def _count_held(self) -> None:
        held = len(self._arriving) + self._unread_bytes + len(self._unsent)
        self._connection.peers.hold(self, held)

"""One gRPC call, under the limits that all peers share."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from boxcar.client.transport import GRPC_AS_HTTP, HTTP_AS_GRPC
from boxcar.ingress.grpc_connection import GrpcConnection
from boxcar.ingress.peers import QUIET_SECONDS, Peers, patience_for
from boxcar.ingress.queue import Ticket
from boxcar.ingress.read_guard import ReadGuard
from boxcar.ingress.records import Record
from boxcar.ingress.refusal import Refusal

_MAX_IDLE_STREAM_SECONDS = 3600
_MAX_STREAM_DRAIN_SECONDS = 10


class GrpcError(Refusal):
    """One of Triton's errors, which keeps its code. The steps count these themselves."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(GRPC_AS_HTTP.get(code.name, 500), message, cause="")
        self.code = code


def code_of(error: Refusal) -> grpc.StatusCode:
    if isinstance(error, GrpcError):
        return error.code
    return grpc.StatusCode[HTTP_AS_GRPC[error.status]]


class Call:
    """One call of a client, unary or streaming. It reads the messages and writes the replies.

    It is a `Peer`, so its unsent replies count towards the limit on memory, and it can time out. It
    also keeps the tickets of its requests, and withdraws them when the client leaves.
    """

    def __init__(
        self, context: Any, connection: GrpcConnection, peers: Peers, is_stream: bool
    ) -> None:
        self._context, self._connection, self._peers = context, connection, peers
        self._is_stream = is_stream
        self.metadata: dict[str, str] = dict(context.invocation_metadata())
        self._tickets: set[Ticket] = set()
        self.quiet_since = time.monotonic()
        self._stops_at = math.inf
        self._guard = ReadGuard()
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._writer: asyncio.Task[None] | None = None
        connection.count_call(1)
        peers.add(self, files=0)
        context.add_done_callback(self._end)

    @property
    def patience(self) -> float:
        if self._awaits_answer():
            return math.inf
        if self._is_stream:
            return _MAX_IDLE_STREAM_SECONDS
        return patience_for(self._connection.unread_bytes + self._unsent_bytes)

    def new_record(self) -> Record:
        return Record("grpc", self._connection.client, self.metadata, Ticket())

    @contextmanager
    def holding(self, ticket: Ticket) -> Iterator[Ticket]:
        """Withdraws the ticket from its queue if the client leaves during the block."""
        ticket.has_left = self._guard.client_has_left
        self._tickets.add(ticket)
        try:
            yield ticket
        finally:
            self._tickets.remove(ticket)

    async def read(self) -> bytes | None:
        """The next message, or None after the last. Raises what `stop_reading` was given."""
        with self._guard:
            message = await self._context.read()
        if message is grpc.aio.EOF:
            return None
        self.quiet_since = time.monotonic()
        self._connection.count_read(message)
        return bytes(message)

    def stop_reading(self, error: Refusal) -> None:
        self._guard.refuse(error)

    def count_unsent(self, change: int) -> None:
        self._unsent_bytes += change
        self.quiet_since = time.monotonic()
        self._peers.hold(self, self._unsent_bytes)

    def write(self, reply: bytes) -> None:
        """Adds a reply to a stream. It never waits, as a client may send all before it reads."""
        if not self._guard.client_has_left:
            self._unsent.append(reply)
            self._writer = self._writer or asyncio.create_task(self._write_all())
            self.count_unsent(len(reply))

    async def flush(self) -> None:
        if self._writer:
            await self._writer

    def refuse(self, refusal: Refusal) -> None:
        if self._guard.is_reading and not self._unsent:
            self.stop_reading(refusal)
        else:  # grpcio cannot take back a reply that the client does not read
            self._connection.refuse(refusal)

    def wind_down(self) -> None:
        """A stream ends at its first pause, or a little later if it has none."""
        now = time.monotonic()
        self._stops_at = min(self._stops_at, now + _MAX_STREAM_DRAIN_SECONDS)
        has_paused = not self._awaits_answer() and now - self.quiet_since > QUIET_SECONDS
        if self._is_stream and (has_paused or now > self._stops_at):
            self.stop_reading(Refusal(503, "The server is stopping. Open a new stream."))

    def _awaits_answer(self) -> bool:
        """Whether a request is in flight. A stream's own ticket lasts while it is idle too."""
        return any(not ticket.is_stream for ticket in self._tickets)

    async def _write_all(self) -> None:
        try:
            while self._unsent:
                await self._context.write(self._unsent[0])
                self.count_unsent(-len(self._unsent.popleft()))
        except grpc.aio.BaseError:  # the client has left
            self._unsent.clear()
        finally:
            self._writer = None

    def _end(self, _: object) -> None:
        self._guard.client_has_left = True
        self._peers.remove(self)
        self._connection.count_call(-1)
        for ticket in list(self._tickets):
            ticket.leave()

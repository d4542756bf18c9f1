"""A client's HTTP connection: aiohttp's, under the limits that all connections share."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from boxcar.ingress.closing import close_if_sent
from boxcar.ingress.front import Front
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, QUIET_SECONDS, patience_for
from boxcar.ingress.queue import Ticket
from boxcar.ingress.read_guard import ReadGuard
from boxcar.ingress.refusal import Refusal, too_large

log = logging.getLogger("boxcar")

_MAX_HEAD_BYTES = 2**16
_PIPELINED_SECONDS = 0.01  # time enough for aiohttp to start a request that it has parsed
_ERROR_HEADERS = {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}

Answer = Callable[[web.BaseRequest, "HttpConnection"], Awaitable[web.StreamResponse]]


def http_server(front: Front, answer: Answer) -> Callable[[], HttpConnection]:
    """Makes the connections of a port. `answer` may raise a `Refusal`."""
    server = web.Server(
        lambda request: cast(HttpConnection, request.protocol).serve(request, answer)
    )
    return lambda: HttpConnection(server, front)


class HttpConnection(web.RequestHandler):
    """A client's HTTP connection: aiohttp's handler, extended to be a `Peer`.

    It is idle, reading a body, or waiting for an answer, and each state has its own timeout. It
    counts the bytes that it holds, and withdraws its request's `ticket` when the client leaves.
    """

    def __init__(self, server: web.Server, front: Front) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # it would do so with no limit
            max_line_size=_MAX_HEAD_BYTES,
            max_field_size=_MAX_HEAD_BYTES,
        )
        self._front = front
        self._opened = self.quiet_since = time.monotonic()
        self._idle_patience: float = NEW_SECONDS
        self._receiving: web.BaseRequest | None = None
        self._guard: ReadGuard | None = None
        self._received = 0  # bytes of the request that is arriving
        self._is_half_closed = False
        self.ticket: Ticket | None = None
        """The queue ticket of the request that is being served."""

    @property
    def patience(self) -> float:
        if self.ticket and not self._receiving:
            return math.inf
        return patience_for(self._received) if self._received else self._idle_patience

    @property
    def must_close(self) -> bool:
        """Whether the next answer should have `Connection: close`."""
        is_old = time.monotonic() - self._opened > self._front.settings.port.max_connection_age
        return is_old or self._front.state.stopping

    async def serve(self, request: web.BaseRequest, answer: Answer) -> web.StreamResponse:
        self.ticket = Ticket(has_left=self._is_half_closed or self.transport is None)
        try:
            if sum(len(name) + len(value) for name, value in request.raw_headers) > _MAX_HEAD_BYTES:
                raise _head_too_large()
            response = await answer(request, self)
        except Refusal as refusal:
            response = error_response(refusal)
        finally:
            self.ticket, self._received = None, 0
            self.quiet_since, self._idle_patience = time.monotonic(), IDLE_SECONDS
        if not response.prepared and (self.must_close or not request.content.is_eof()):
            response.force_close()
        if self._is_half_closed:
            self._close_when_idle()
        return response

    async def body_of(self, request: web.BaseRequest, limit: int) -> bytes:
        """Reads a request's body. If its length is past the limit, none of it is read."""
        if (request.content_length or 0) > limit:
            raise too_large(limit)
        if request.headers.get("expect", "").lower() == "100-continue" and self.transport:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        pieces, size = [], 0
        self._receiving, self._guard = request, ReadGuard()
        try:
            if self._is_half_closed and not request.content.is_eof():
                raise _cut_short()
            with self._guard:
                while piece := await request.content.readany():
                    pieces.append(piece)
                    size += len(piece)
                    if size > limit:
                        raise too_large(limit)
        except (web.RequestPayloadError, ConnectionError):
            raise _cut_short() from None
        finally:
            self._receiving = self._guard = None
            self._received = 0
            self._count_held()
        return b"".join(pieces)

    def refuse(self, refusal: Refusal) -> None:
        if self._guard:
            self._guard.refuse(refusal)
        else:
            self._raw_transport.abort()

    def wind_down(self) -> None:
        is_idle = not (self.ticket or self._received)
        if is_idle and time.monotonic() - self.quiet_since > QUIET_SECONDS:
            close_if_sent(self._raw_transport)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        finished = await super().finish_response(request, resp, start_time)
        if isinstance(resp, web.Response):
            resp.body = None  # aiohttp keeps the response until the next request
        return finished

    def log_exception(self, *args: Any, **options: Any) -> None:
        if not isinstance(options.get("exc_info"), web.RequestPayloadError | ConnectionError):
            super().log_exception(*args, **options)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Gives aiohttp's own errors the form of ours. Bad HTTP is not worth a line in the log."""
        if status >= 500:
            log.error("The ingress failed to answer a request.", exc_info=exc)
            refusal = Refusal(500, "The ingress failed. See the server's log.")
        elif isinstance(exc, LineTooLong):
            refusal = _head_too_large()
        else:
            reason = (message or "").partition("\n")[0].rstrip(":.")
            refusal = Refusal(status, f"This port speaks HTTP/1.1, and cannot read this: {reason}.")
        response = error_response(refusal)
        response.force_close()
        return response

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._raw_transport = cast(
            asyncio.Transport, transport
        )  # aiohttp forgets it as it starts to close
        super().connection_made(transport)
        self._front.peers.add(self)

    def data_received(self, data: bytes) -> None:
        if data and not self._received:
            self.quiet_since = time.monotonic()
        self._received += len(data)
        super().data_received(data)
        if getattr(self, "_messages", None):  # aiohttp queues a bad chunk's error as a next request
            self._end_unfinished_body()
        if self._receiving or not self.ticket:
            self._count_held()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._count_held()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._count_held()

    def eof_received(self) -> bool:  # type: ignore[override]
        """Treats a half-closed client as gone, but still sends the answers that are under way."""
        self._is_half_closed = True
        self._end_unfinished_body()
        if self.ticket:
            self.ticket.leave(for_good=False)
        self._close_when_idle()
        return bool(self.ticket or self._received) and self.ssl_context is None

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._front.peers.remove(self)
        if self.ticket:
            self.ticket.leave()

    def _end_unfinished_body(self) -> None:
        if self._receiving and not self._receiving.content.is_eof():
            self.refuse(_cut_short())

    def _close_when_idle(self) -> None:
        def close() -> None:
            if self.ticket is None:
                self.force_close()

        asyncio.get_running_loop().call_later(_PIPELINED_SECONDS, close)

    def _count_held(self) -> None:
        unsent = self.transport.get_write_buffer_size() if self.transport else 0
        self._front.peers.hold(self, self._received + unsent)


def error_response(refusal: Refusal) -> web.Response:
    headers = _ERROR_HEADERS.get(refusal.status)
    return web.json_response({"error": str(refusal)}, status=refusal.status, headers=headers)


def _cut_short() -> Refusal:
    return Refusal(400, "The request's body is cut short, or is not valid HTTP.")


def _head_too_large() -> Refusal:
    return Refusal(431, f"The headers are longer than {_MAX_HEAD_BYTES // 1024} KiB.")

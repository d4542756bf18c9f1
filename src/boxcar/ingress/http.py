"""The HTTP port, and the metrics port."""

from __future__ import annotations

import asyncio
import json
import math
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from urllib.parse import unquote

import async_timeout
import httptools

from boxcar.client.control import error_text
from boxcar.core.contract import ARRIVED_PARAMETER, OPTION_HEADER_PREFIX, STATUS_PATH
from boxcar.ingress.checks import Bytes, check_http
from boxcar.ingress.front import Front, lane_for, raise_if_not_its_own
from boxcar.ingress.lanes import QUICK
from boxcar.ingress.metrics import with_samples
from boxcar.ingress.peers import IDLE_SECONDS, NEW_SECONDS, Connection, patience_for
from boxcar.ingress.queue import LostError, ModelQueue, Ticket
from boxcar.ingress.refusal import USE_THE_HTTP_PORT, Refusal, http_error, http_reply, too_large
from boxcar.ingress.upstream import Reply, Upstream

_INFERENCE = re.compile(
    r"/v2/models/([^/]+)(?:/versions/\d{1,9})?/(infer|generate|generate_stream)"
)
_HEALTH = re.compile(r"/v2/health/(live|ready)|/v2/models/.+/ready")
_JSON_LENGTH = b"inference-header-content-length"
_PASSED_ON = (OPTION_HEADER_PREFIX.encode(), b"accept-encoding", b"traceparent", b"tracestate")
# An Accept-Encoding is passed on only if it matches. A weight such as q=1e999 crashes Triton.
_PLAIN_ENCODINGS = re.compile(rb"(?:[\w*-]{1,20}(?: ?; ?q=[01](?:\.\d{0,3})?)?(?: ?, ?|$)){1,20}")
_MAX_HEAD_BYTES, _MAX_PIPELINED, _MAX_PATH = 2**16, 16, 2048
_MAX_PASSED_HEADER = 8000  # Triton drops the connection of a longer one
_LINGER_SECONDS, _METRICS_SECONDS = 10, 3


@dataclass(eq=False)
class _Request:
    ticket: Ticket = field(default_factory=Ticket)
    method: str = ""
    path: str = ""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    route: re.Match[str] | None = None
    """The parts of the path, if the request is an inference."""
    queue: ModelQueue | None = None
    is_last: bool = False
    refusal: Refusal | None = None


class HttpConnection(Connection):
    """One client's connection.

    The parser calls its `on_` methods. Requests are answered in order.
    """

    def __init__(self, front: Front, triton: Upstream, for_metrics: bool = False) -> None:
        super().__init__(front.peers)
        self._front, self._triton, self._for_metrics = front, triton, for_metrics
        self._parser = httptools.HttpRequestParser(self)
        self._arriving: _Request | None = None
        self._unanswered: deque[_Request] = deque()
        self._answering: asyncio.Task[None] | None = None
        self._overhead = 0  # bytes of the arriving request that are not its body
        self._idle_patience: float = NEW_SECONDS
        self._is_ending = self._is_half_closed = False

    @property
    def patience(self) -> float:
        if self._unanswered:
            return math.inf
        return patience_for(len(self._arriving.body)) if self._arriving else self._idle_patience

    def feed(self, data: bytes) -> None:
        if self._is_ending:
            return
        try:
            self._overhead += len(data)
            self._parser.feed_data(data)
            if self._arriving and self._overhead > _MAX_HEAD_BYTES + len(self._arriving.body):
                raise _head_too_large()
        except Refusal as refusal:
            self.refuse(refusal)
        except httptools.HttpParserUpgrade:
            self.refuse(Refusal(400, "This port speaks HTTP/1.1, and takes no Upgrade."))
        except httptools.HttpParserError as error:
            cause = error.__context__
            self.refuse(
                cause if isinstance(cause, Refusal) else Refusal(400, f"Bad HTTP: {error}.")
            )
        self._count_held()

    def refuse(self, refusal: Refusal) -> None:
        """Answers with an error, and then drops for a while what the client still sends."""
        if self._is_ending or not (self._arriving or refusal.cause == "malformed"):
            return self.transport.abort()
        request, self._arriving, self._is_ending = self._arriving or _Request(), None, True
        request.refusal, request.is_last, request.body = refusal, True, bytearray()
        return self._answer_in_turn(request)

    def wind_down(self) -> None:
        if last := self._arriving or (self._unanswered[-1] if self._unanswered else None):
            last.is_last = True
        else:
            self.transport.close()

    def eof_received(self) -> bool:
        for request in self._unanswered:
            request.ticket.leave(for_good=False)
        if self._unanswered:
            self._unanswered[-1].is_last = True
        self._is_half_closed = True
        return bool(self._unanswered)

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        for request in self._unanswered:
            request.ticket.leave()

    def resume_writing(self) -> None:
        self._count_held()

    def on_message_begin(self) -> None:
        self._arriving, self._head_bytes, self.quiet_since = _Request(), 0, time.monotonic()

    def on_url(self, url: bytes) -> None:
        assert self._arriving is not None
        self._arriving.path += url.decode("latin-1")
        if len(self._arriving.path) > _MAX_PATH:
            raise Refusal(414, f"The URL is longer than {_MAX_PATH} characters.")

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._arriving is not None
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise _head_too_large()
        if len(name) + len(value) > _MAX_PASSED_HEADER and name.lower().startswith(_PASSED_ON):
            raise Refusal(431, f"A header for Triton is longer than {_MAX_PASSED_HEADER} bytes.")
        if not self._arriving.method:  # else it is a trailer
            self._arriving.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        """Refuses what the headers alone show to be hopeless, before the body is read."""
        request, front = self._arriving, self._front
        assert request is not None
        request.method = self._parser.get_method().decode()
        request.path, headers = request.path.partition("?")[0], request.headers
        request.is_last |= not self._parser.should_keep_alive() or front.state.stopping
        request.is_last |= self._parser.get_http_version() != "1.1"
        if not (self._for_metrics or request.path.startswith("/v2/health/")):
            front.check_key(headers)
        if request.method not in ("GET", "POST"):
            raise Refusal(405, "Triton's routes take GET and POST.")
        if not request.path.startswith("/"):
            raise Refusal(400, "The request's target must be a path, such as /v2.")
        if self._for_metrics and request.path not in ("/metrics", STATUS_PATH):
            raise Refusal(404, f"This is the metrics port. {USE_THE_HTTP_PORT}")
        if request.method == "POST":
            request.route = _INFERENCE.fullmatch(request.path)
        request.queue = (
            front.queue_for(unquote(request.route[1])) if request.route else front.others
        )
        if int(headers.get(b"content-length", 0)) > request.queue.route.max_request_bytes:
            raise too_large(request.queue.route.max_request_bytes)
        if not re.fullmatch(rb"\d{1,10}", headers.get(_JSON_LENGTH, b"0")):
            raise Refusal(400, "Inference-Header-Content-Length must be a number of bytes.")
        if headers.get(b"expect", b"").lower() == b"100-continue" and not self._unanswered:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, data: bytes) -> None:
        request = self._arriving
        assert request is not None and request.queue is not None
        self._overhead -= len(data)
        request.body += data
        if len(request.body) > request.queue.route.max_request_bytes:
            raise too_large(request.queue.route.max_request_bytes)

    def on_message_complete(self) -> None:
        request, self._arriving, self._overhead = self._arriving, None, 0
        assert request is not None
        request.ticket.arrived = time.monotonic()
        self._answer_in_turn(request)
        if len(self._unanswered) > _MAX_PIPELINED:
            raise Refusal(400, f"More than {_MAX_PIPELINED} requests wait on one connection.")

    def _answer_in_turn(self, request: _Request) -> None:
        self._unanswered.append(request)
        if self._answering is None:
            self._answering = asyncio.create_task(self._answer_all())

    async def _answer_all(self) -> None:
        while self._unanswered and not self.transport.is_closing():
            request = self._unanswered[0]
            self._count_held()
            try:
                raw = await self._answer(request)
            except Refusal as refusal:
                if request.queue:
                    request.queue.refusals[refusal.cause] += 1
                request.is_last |= not request.ticket.may_repeat
                raw = [http_error(refusal)] if request.ticket.may_repeat else []
            except BaseException:
                self.transport.abort()
                raise
            self._unanswered.popleft()
            self.quiet_since, self._idle_patience = time.monotonic(), IDLE_SECONDS
            if request.is_last and raw and request.ticket.may_repeat:
                raw[0] = raw[0].replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
            self._write(*raw)
            if request.is_last:
                self._end(linger=request.refusal is not None)
        self._answering = None

    async def _answer(self, request: _Request) -> list[bytes]:
        front, head = self._front, f"{request.method} {request.path} HTTP/1.1\r\nHost: triton\r\n"
        if request.refusal:
            raise request.refusal
        if request.path == STATUS_PATH:
            return [http_reply(200, json.dumps(front.state.status).encode())]
        if request.route:
            return await self._infer(request, head)
        # No other route that is open takes a body.
        bare = [f"{head}Content-Length: 0\r\n\r\n".encode("latin-1")]
        if self._for_metrics:
            return await self._metrics(bare)
        if not _HEALTH.fullmatch(request.path):
            send = partial(self._triton.exchange, bare)
            return (await front.others.run(request.ticket, b"", QUICK, send)).raw
        with suppress(LostError):
            if front.state.triton_is_up:
                return (await self._triton.exchange(bare)).raw
        raise Refusal(503, "Triton is starting.", "starting")

    async def _infer(self, request: _Request, head: str) -> list[bytes]:
        queue, ticket, headers = request.queue, request.ticket, request.headers
        assert queue is not None and request.route is not None
        body: Bytes = request.body
        if (encoding := headers.get(b"content-encoding", b"identity").lower()) != b"identity":
            if encoding not in (b"gzip", b"deflate"):
                raise Refusal(415, "Content-Encoding must be gzip or deflate.")
            body = await self._front.inflate(body, queue.route.max_request_bytes)
        action = request.route[2]
        ticket.is_stream = action == "generate_stream"
        length = (
            int(headers[_JSON_LENGTH]) if _JSON_LENGTH in headers and action == "infer" else None
        )
        lane = lane_for(check_http(body, length, queue.route, action == "infer"), queue.route)

        # Content-Type is not passed on, because Triton copies a form's body onto its stack.
        head += f"Content-Length: {len(body)}\r\n"
        if length is not None:
            head += f"Inference-Header-Content-Length: {length}\r\n"
        if queue.route.kind == "detector":
            head += f"{ARRIVED_PARAMETER}: {ticket.arrived}\r\n"
        if not _PLAIN_ENCODINGS.fullmatch(headers.get(b"accept-encoding", b"")):
            headers.pop(b"accept-encoding", None)
        passed = (
            b"%s: %s\r\n" % each for each in headers.items() if each[0].startswith(_PASSED_ON)
        )
        whole = [b"".join([head.encode("latin-1"), *passed, b"\r\n"]), body]

        def pass_on(data: bytes) -> None:
            ticket.may_repeat = False
            self._write(data)

        async def send() -> Reply:
            reply = await self._triton.exchange(whole, pass_on if ticket.is_stream else None)
            if reply.status == 500:
                raise_if_not_its_own(error_text(reply.body))
            return reply

        return (await queue.run(ticket, body, lane, send)).raw

    async def _metrics(self, bare: list[bytes]) -> list[bytes]:
        text = b""
        with suppress(LostError, asyncio.TimeoutError):
            async with async_timeout.timeout(_METRICS_SECONDS):
                text = (await self._triton.exchange(bare)).body
        merged = with_samples(text.decode(errors="replace"), self._front.state.samples)
        return [http_reply(200, merged.encode(), "text/plain; charset=utf-8")]

    def _write(self, *raw: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.writelines(raw)
            self._count_held()

    def _count_held(self) -> None:
        """Reports the bytes that this connection holds, except for a request in a queue."""
        waiting = (self._arriving, *islice(self._unanswered, 1, None))
        unsent = 0 if self.transport.is_closing() else self.transport.get_write_buffer_size()
        self.peers.hold(self, unsent + sum(len(each.body) for each in waiting if each))

    def _end(self, linger: bool) -> None:
        self._unanswered.clear()
        self._is_ending = True
        if linger and not (self._is_half_closed or self.transport.is_closing()):
            self.transport.write_eof()
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.transport.abort)
        else:
            self.transport.close()


def _head_too_large() -> Refusal:
    return Refusal(431, f"The headers are longer than {_MAX_HEAD_BYTES // 1024} KiB.")

"""The routes of the HTTP port and of the metrics port."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import cast
from urllib.parse import unquote

import async_timeout
from aiohttp import web

from boxcar.client.control import error_text
from boxcar.client.wire.async_http import AsyncHttp, ConnectError
from boxcar.client.wire.http import http_head
from boxcar.client.wire.replies import Reply, ReplyParser
from boxcar.client.wire.tensors import JSON_LENGTH
from boxcar.core.contract import ARRIVED_PARAMETER, OPTION_HEADER_PREFIX, STATUS_PATH
from boxcar.ingress.checks import check_kserve, parse_http
from boxcar.ingress.front import Front, lane_for, raise_if_retryable
from boxcar.ingress.http_connection import HttpConnection
from boxcar.ingress.lanes import QUICK
from boxcar.ingress.metrics import with_samples
from boxcar.ingress.queue import DroppedError, LostError, ModelQueue, Ticket
from boxcar.ingress.records import Record
from boxcar.ingress.refusal import USE_THE_HTTP_PORT, Refusal, no_key

_INFERENCE = re.compile(
    r"/v2/models/([^/]+)(?:/versions/\d{1,9})?/(infer|generate|generate_stream)"
)
_HEALTH = re.compile(r"/v2/health/(live|ready)|/v2/models/.+/ready")
# Content-Type is not passed on, because Triton copies a form's body onto its stack.
_PASSED_ON = (OPTION_HEADER_PREFIX, "accept-encoding")
_PASSED_BACK = ("Content-Type", "Content-Encoding", JSON_LENGTH)
# An Accept-Encoding is passed on only if it matches. A weight such as q=1e999 crashes Triton.
_PLAIN_ENCODINGS = re.compile(
    r"(?:[\w*-]{1,20}(?: ?; ?q=[01](?:\.\d{0,3})?)?(?: ?, ?|$)){1,20}", re.ASCII
)
_MAX_URL = 2048
_MAX_PASSED_HEADER = 8000  # Triton drops the connection of a longer one
_METRICS_SECONDS = 3


class HttpRoutes:
    """Answers the HTTP port. An inference is checked and queued, and the rest is passed on."""

    def __init__(self, front: Front, triton: AsyncHttp) -> None:
        self._front, self._triton = front, triton

    async def answer(
        self, request: web.BaseRequest, connection: HttpConnection
    ) -> web.StreamResponse:
        front, path, ticket = self._front, request.rel_url.raw_path, connection.ticket
        assert ticket is not None
        if not (request.method == "POST" and (route := _INFERENCE.fullmatch(path))):
            if not (path.startswith("/v2/health/") or front.has_key(request.headers)):
                raise no_key()
            _check_request_line(request)
            await connection.body_of(request, front.others.route.max_request_bytes)
            return await self._pass_on(request, ticket)
        record = Record("http", request.remote or "", request.headers, ticket)
        with front.recording(record):
            record.model, record.size = unquote(route[1]), request.content_length
            if not front.has_key(request.headers):
                raise no_key()
            _check_request_line(request)
            record.queue = queue = front.queue_for(record.model)
            body = await connection.body_of(request, queue.route.max_request_bytes)
            response = await self._infer(request, body, route[2], queue, record)
            if isinstance(response, web.Response) and response.status >= 400:
                record.status = response.status
                record.error = error_text(cast(bytes, response.body))
            return response

    async def _pass_on(self, request: web.BaseRequest, ticket: Ticket) -> web.StreamResponse:
        """Answers a route other than an inference. None of the open ones takes a body."""
        front, path = self._front, request.rel_url.raw_path
        if path == STATUS_PATH:
            return web.json_response(front.state.status)
        send = partial(_reply_to, self._triton, request)
        if not _HEALTH.fullmatch(path):
            return _response(await front.others.run(ticket, b"", QUICK, send))
        with suppress(LostError):
            if front.state.triton_is_up:
                return _response(await send())
        raise Refusal(503, "Triton is starting.", "starting")

    async def _infer(
        self, request: web.BaseRequest, body: bytes, action: str, queue: ModelQueue, record: Record
    ) -> web.StreamResponse:
        ticket, record.size = record.ticket, len(body)  # a chunked body had no length before
        ticket.arrived, ticket.is_stream = time.monotonic(), action == "generate_stream"
        headers, length = _passed_on(request.headers), None
        if queue.route.kind == "detector":
            headers[ARRIVED_PARAMETER] = str(ticket.arrived)
        if JSON_LENGTH in request.headers and action == "infer":
            headers[JSON_LENGTH] = request.headers[JSON_LENGTH].strip()
            if not re.fullmatch("[0-9]{1,10}", headers[JSON_LENGTH]):
                raise Refusal(400, "Inference-Header-Content-Length must be a number of bytes.")
            length = int(headers[JSON_LENGTH])
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        if encoding in ("gzip", "deflate"):
            body = await self._front.inflate(body, queue.route.max_request_bytes)
        elif encoding != "identity":
            raise Refusal(415, "Content-Encoding must be gzip or deflate.")
        if length == 0:  # a raw upload, with no JSON
            record.image = body
        else:
            parsed = parse_http(body, length, queue.route)
            record.id, record.image = parsed.members.get("id"), parsed.longest_string
            if action == "infer":  # the JSON of `/generate` has another form
                record.image = check_kserve(parsed, queue.route)
        lane = lane_for(record.image, queue.route)
        if ticket.is_stream:
            return await self._stream(request, body, headers, queue, ticket, lane)
        send = partial(_reply_to, self._triton, request, body, headers)
        return _response(await queue.run(ticket, body, lane, send))

    async def _stream(
        self,
        request: web.BaseRequest,
        body: bytes,
        headers: Mapping[str, str],
        queue: ModelQueue,
        ticket: Ticket,
        lane: int,
    ) -> web.StreamResponse:
        """Passes events back as they come. A failure after the first one cuts the connection."""
        response = web.StreamResponse()

        async def write(reply: Reply | ReplyParser, events: bytes) -> None:
            if not response.prepared:
                ticket.may_repeat = False
                response.headers.update(_passed_back(reply.headers) | {"Cache-Control": "no-cache"})
                if cast(HttpConnection, request.protocol).must_close:
                    response.force_close()
                await response.prepare(request)
            await response.write(events)

        async def on_progress(parser: ReplyParser) -> None:
            if parser.status == 200:
                await write(parser, parser.take_body())

        send = partial(_reply_to, self._triton, request, body, headers, on_progress)
        try:
            reply = await queue.run(ticket, body, lane, send)
        except Refusal:
            if not response.prepared:
                raise
            request.protocol.force_close()
            return response
        if not response.prepared:  # it came whole
            return _response(reply)
        with suppress(ConnectionError):
            await write(reply, reply.body)
        return response


async def answer_metrics(
    front: Front, triton: AsyncHttp, request: web.BaseRequest, _: HttpConnection
) -> web.StreamResponse:
    _check_request_line(request)
    if request.path == STATUS_PATH:
        return web.json_response(front.state.status)
    if request.path != "/metrics":
        raise Refusal(404, f"This is the metrics port. {USE_THE_HTTP_PORT}")
    text = ""
    with suppress(LostError, asyncio.TimeoutError):
        async with async_timeout.timeout(_METRICS_SECONDS):
            text = (await _reply_to(triton, request)).body.decode(errors="replace")
    return web.Response(text=with_samples(text, front.state.samples))


def _check_request_line(request: web.BaseRequest) -> None:
    if request.method not in ("GET", "POST"):
        raise Refusal(405, "Triton's routes take GET and POST.")
    if len(request.raw_path) > _MAX_URL:
        raise Refusal(414, f"The URL is longer than {_MAX_URL} characters.")
    path = request.rel_url.raw_path
    if not (path.startswith("/") and path.isascii()):
        raise Refusal(400, "The request's target must be a path in ASCII, such as /v2.")


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    passed = {k.lower(): v.strip() for k, v in headers.items() if k.lower().startswith(_PASSED_ON)}
    if not _PLAIN_ENCODINGS.fullmatch(passed.get("accept-encoding", "")):
        passed.pop("accept-encoding", None)
    for name, value in passed.items():
        try:
            size = len(f"{name}{value}".encode())
        except UnicodeEncodeError:
            raise Refusal(400, f"The header {name!a} is not UTF-8.") from None
        if size > _MAX_PASSED_HEADER:
            raise Refusal(431, f"A header for Triton is longer than {_MAX_PASSED_HEADER} bytes.")
    return passed


def _passed_back(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name.lower()] for name in _PASSED_BACK if name.lower() in headers}


async def _reply_to(
    triton: AsyncHttp,
    request: web.BaseRequest,
    body: bytes = b"",
    headers: Mapping[str, str] | None = None,
    on_progress: Callable[[ReplyParser], Awaitable[None]] | None = None,
) -> Reply:
    posted = body if request.method == "POST" else None
    head = http_head(triton.address, request.rel_url.raw_path, posted, headers)
    try:
        reply = await triton.send([head, body], on_progress)
    except ConnectError as error:
        raise LostError from error
    except OSError as error:
        raise DroppedError from error
    if reply.status == 500:
        raise_if_retryable(error_text(reply.body))
    return reply


def _response(reply: Reply) -> web.Response:
    return web.Response(body=reply.body, status=reply.status, headers=_passed_back(reply.headers))

"""Each request's id, its line in the log, its span and its count."""

from __future__ import annotations

import logging
import re
import time
import uuid

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boxcar.gateway.guard import PROBES
from boxcar.gateway.latencies import Latencies
from boxcar.ingress.tracing import Tracer, trace_headers_in

log = logging.getLogger(__name__)

ID_HEADER = "X-Request-ID"
_USABLE_ID = re.compile(r"[!-~]{1,128}")
_POLLED = (*PROBES, "/metrics")
_MAX_PATH = 200
_NO_REPLY = 499  # as nginx logs a client that left


class AccessLog:
    """ASGI middleware that gives each request an id, and logs, counts and traces it."""

    def __init__(
        self, app: ASGIApp, latencies: Latencies, is_enabled: bool, tracer: Tracer | None
    ) -> None:
        self._app, self._latencies, self._tracer = app, latencies, tracer
        self._is_enabled = is_enabled

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), _NO_REPLY
        headers = Headers(scope=scope)
        given = headers.get(ID_HEADER, "")
        request_id = given if _USABLE_ID.fullmatch(given) else uuid.uuid4().hex
        trace_headers = trace_headers_in(headers)
        state = scope["state"] = {"id": request_id, "model": None, "trace_headers": trace_headers}
        path = scope["raw_path"][:_MAX_PATH].decode("latin-1")  # a query may hold a key
        tracer = self._tracer if scope["method"] == "POST" else None
        span = None
        if tracer:
            span = tracer.start("POST", headers, time.monotonic())
            state["trace_headers"] = tracer.headers_under(span)

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                id_header = ID_HEADER.lower().encode(), request_id.encode()
                message["headers"] = [*message.get("headers", ()), id_header]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception:  # Starlette has answered 500, and uvicorn would log this without the id
            log.exception(
                "Request %s failed.", request_id, extra={"fields": {"request_id": request_id}}
            )
        seconds = time.perf_counter() - started
        route = getattr(scope.get("route"), "path", "other")
        self._latencies.count_reply(route, status, state["model"], seconds)
        if tracer and span:
            span.update_name(f"POST {route}")
            attributes = {"http.route": route, "http.response.status_code": status}
            attributes["boxcar.request_id"] = request_id
            tracer.end(span, attributes, f"It answered {status}." if status >= 500 else None)
        if self._is_enabled and not (path in _POLLED and status == 200):
            fields = {
                "request_id": request_id,
                "client": (scope.get("client") or ("-",))[0],
                "method": scope["method"],
                "path": path,
                "status": status,
                "ms": round(seconds * 1e3, 1),
            }
            line = "%(client)s %(method)s %(path)s %(status)d %(ms).1f ms id=%(request_id)s"
            log.info(line, fields, extra={"fields": fields})

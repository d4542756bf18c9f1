"""The gateway's FastAPI app."""

from __future__ import annotations

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from boxcar.core.errors import BoxcarError
from boxcar.gateway import openapi
from boxcar.gateway.access_log import ID_HEADER, AccessLog
from boxcar.gateway.deepstack_routes import deepstack_routes
from boxcar.gateway.detect_handler import ANSWER_HEADERS, DetectHandler
from boxcar.gateway.detect_routes import detect_routes
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.guard import Guard
from boxcar.gateway.history_routes import history_routes
from boxcar.gateway.parameters import refuse_unknown_parameters
from boxcar.gateway.replies import error_reply, reply_for
from boxcar.gateway.settings import GatewaySettings
from boxcar.gateway.stream_routes import stream_routes
from boxcar.gateway.upload import Uploads
from boxcar.ingress.tracing import Tracer
from boxcar.streams.manager import Streams

_PAGE = Path(__file__).with_name("page")
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"


def make_app(
    settings: GatewaySettings, detectors: Detectors, streams: Streams, tracer: Tracer | None
) -> ASGIApp:
    # Swagger UI is served from here, so that no other site's script can read the API key.
    app: FastAPI = FastAPIOffline(
        title="boxcar",
        version=version("boxcar"),
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        dependencies=[Depends(refuse_unknown_parameters)],
    )
    uploads = Uploads()
    handler = DetectHandler(detectors)
    app.include_router(detect_routes(detectors, handler, uploads))
    app.include_router(deepstack_routes(handler, uploads, settings.api_key))
    app.include_router(stream_routes(streams, detectors, uploads, settings.may_edit))
    app.include_router(history_routes(streams, detectors))
    openapi.complete(app)
    for kind in (BoxcarError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, reply_for)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_reply(400, f"{first['loc'][1]}: {first['msg']}.")

    html = (_PAGE / "index.html").read_text(encoding="utf-8")
    attributes = ""
    if settings.api_key:
        attributes += " data-keyed"
    if settings.may_edit:
        attributes += " data-editable"
    html = html.replace("<body>", f"<body{attributes}>")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(html, headers={"Content-Security-Policy": _POLICY})

    app.mount("/static", StaticFiles(directory=_PAGE / "static"))
    guarded: ASGIApp = Guard(app, settings)
    if settings.cors_origin:  # outside the guard, as a browser's preflight has no key
        guarded = CORSMiddleware(
            guarded,
            settings.cors_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[*ANSWER_HEADERS, ID_HEADER, "Retry-After", "ETag", "Link"],
        )
    return AccessLog(guarded, detectors.latencies, settings.access_log, tracer)

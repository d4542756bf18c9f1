"""The routes that show, change and watch streams."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from boxcar.core.errors import UsageError
from boxcar.gateway import openapi
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.metrics import metrics_reply
from boxcar.gateway.replies import json_reply
from boxcar.gateway.upload import FORM_BYTES, Uploads
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import strict_json
from boxcar.streams.passwords import shown
from boxcar.streams.publisher import Publisher


def stream_routes(
    streams: Streams, publisher: Publisher, detectors: Detectors, uploads: Uploads, may_edit: bool
) -> APIRouter:
    router = APIRouter()

    def existing(name: str) -> str:
        if name not in streams.runners:
            raise HTTPException(404, f"There is no stream {shown(name)}. GET /streams lists them.")
        return name

    def require_editing() -> None:
        if not may_edit:
            raise HTTPException(
                403,
                "Editing is off, as the gateway listens beyond localhost with no key. "
                "Start it with BOXCAR_API_KEY set.",
            )

    @router.get("/streams")
    async def list_streams() -> Response:
        """Every stream's settings and status."""
        return json_reply([streams.describe(name) for name in streams.runners])

    @router.get("/streams/{id}")
    async def get_stream(id: str) -> Response:
        """One stream's settings and status. Secrets in its source are masked."""
        return json_reply(streams.describe(existing(id)))

    @router.put("/streams/{id}", **openapi.PUT_STREAM)
    async def put_stream(request: Request, id: str) -> Response:
        """Adds a stream, or replaces its settings. The change outlasts a restart."""
        require_editing()
        with uploads.holding() as chunks:
            body = await uploads.read(request, FORM_BYTES, chunks)
        try:
            given = strict_json(body)
        except ValueError as error:
            raise UsageError(f"The body is not valid JSON: {error}.") from None
        new = await streams.put(id, given, detectors.labels())
        return json_reply(streams.describe(id), 201 if new else 200)

    @router.delete("/streams/{id}", status_code=204)
    async def delete_stream(id: str) -> Response:
        """Stops a stream for good, also one from the streams file."""
        require_editing()
        await streams.delete(existing(id))
        return Response(status_code=204)

    @router.get("/events", response_class=StreamingResponse)
    async def watch_events(stream: str | None = None, preview: bool = False) -> Response:
        """Server-sent events. With `preview`, a few a second, each with its frame as a JPEG."""
        watched = publisher.watch(None if stream is None else existing(stream), preview)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(watched, headers=headers, media_type="text/event-stream")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """The streams' metrics, for Prometheus."""
        return metrics_reply(streams, publisher)

    return router

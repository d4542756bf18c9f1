"""The routes that show, change and watch streams."""

from __future__ import annotations

from typing import Any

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
from boxcar.streams.stores import snapshots


def stream_routes(
    streams: Streams, detectors: Detectors, uploads: Uploads, may_edit: bool
) -> APIRouter:
    router = APIRouter()

    def existing(name: str) -> str:
        if name not in streams.runners:
            none = f"There is no stream {shown(name)}. GET /streams lists them."
            raise HTTPException(404, streams.elsewhere(name) or none)
        return name

    def require_editing() -> None:
        if not may_edit:
            raise HTTPException(
                403,
                "Editing is off, as the gateway listens beyond localhost with no key. "
                "Start it with BOXCAR_API_KEY set.",
            )

    async def edit_in(request: Request) -> Any:
        require_editing()
        with uploads.holding() as chunks:
            body = await uploads.read(request, FORM_BYTES, chunks)
        try:
            return strict_json(body)
        except ValueError as error:
            raise UsageError(f"The body is not valid JSON: {error}.") from None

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
        new = await streams.put(id, await edit_in(request), detectors.labels())
        return json_reply(streams.describe(id), 201 if new else 200)

    @router.patch("/streams/{id}", **openapi.PATCH_STREAM)
    async def patch_stream(request: Request, id: str) -> Response:
        """Changes only the settings that are given. Objects are merged, and null removes."""
        given = await edit_in(request)
        await streams.patch(existing(id), given, detectors.labels())
        return json_reply(streams.describe(id))

    @router.delete("/streams/{id}", status_code=204)
    async def delete_stream(id: str) -> Response:
        """Stops a stream for good, also one from the streams file."""
        require_editing()
        await streams.delete(existing(id))
        return Response(status_code=204)

    @router.get("/streams/{id}/events")
    async def recent_events(id: str) -> Response:
        """The latest events of its zones and lines, the newest first."""
        return json_reply(list(reversed(streams.runners[existing(id)].reporter.recent)))

    @router.get(f"{snapshots.ROUTE}/{{name}}", response_class=Response)
    async def snapshot(name: str) -> Response:
        """The picture that an event's `snapshot` names."""
        if (jpeg := await streams.outputs.snapshots.read(name)) is None:
            raise HTTPException(
                404, "There is no such snapshot. The oldest make room for new ones."
            )
        kept = {"Cache-Control": "private, max-age=3600"}
        return Response(jpeg, headers=kept, media_type="image/jpeg")

    @router.get("/events", response_class=StreamingResponse)
    async def watch_events(stream: str | None = None, preview: bool = False) -> Response:
        """Server-sent events. With `preview`, a few a second, each with its frame as a JPEG."""
        watched = streams.outputs.publisher.watch(
            None if stream is None else existing(stream), preview
        )
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(watched, headers=headers, media_type="text/event-stream")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Latencies and the streams' metrics, for Prometheus."""
        return metrics_reply(streams, detectors.latencies)

    return router

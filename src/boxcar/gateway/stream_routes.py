"""The routes that show, change and watch streams."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from boxcar.core.errors import UsageError
from boxcar.core.passwords import shown
from boxcar.gateway import openapi
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.metrics import metrics_reply
from boxcar.gateway.replies import RETRY, json_reply
from boxcar.gateway.upload import FORM_BYTES, Uploads
from boxcar.streams.manager import Streams
from boxcar.streams.overlay import strict_json
from boxcar.streams.previews import first_picture
from boxcar.streams.sources.reader import why_unreadable
from boxcar.streams.stores import snapshots

_MAX_PICTURES_AT_ONCE = 2


def stream_routes(
    streams: Streams, detectors: Detectors, uploads: Uploads, may_edit: bool
) -> APIRouter:
    router, publisher = APIRouter(), streams.outputs.publisher
    opening = asyncio.Semaphore(_MAX_PICTURES_AT_ONCE)

    def existing(name: str) -> str:
        if name not in streams.runners:
            raise no_such_stream(streams, name)
        return name

    def require_editing() -> None:
        if not may_edit:
            raise HTTPException(
                403,
                "Editing is off, as the gateway listens beyond localhost with no key. "
                "Start it with BOXCAR_API_KEY set.",
            )

    async def read_edit(request: Request) -> Any:
        require_editing()
        with uploads.holding() as chunks:
            body = await uploads.read(request, FORM_BYTES, chunks)
        try:
            return strict_json(body)
        except ValueError as error:
            raise UsageError(f"The body is not valid JSON: {error}.") from None

    async def stream_reply(name: str, status: int = 200) -> Response:
        tag = {"ETag": f'"{streams.revision(name)}"', "Cache-Control": "no-store"}
        reply = json_reply(streams.describe(name), status, tag)
        await publisher.saved()  # the events behind its counts must be on disk first
        return reply

    @router.get("/streams", responses=openapi.STREAMS)
    async def list_streams() -> Response:
        """Every stream's settings and status."""
        reply = json_reply([streams.describe(name) for name in streams.runners])
        await publisher.saved()
        return reply

    @router.get("/streams/{id}", responses=openapi.STREAM)
    async def get_stream(id: str) -> Response:
        """One stream's settings and status. Secrets in its source are masked.

        Send its ETag back as If-Match, and a change is refused if another has come first.
        """
        return await stream_reply(existing(id))

    @router.put("/streams/{id}", **openapi.PUT_STREAM)
    async def put_stream(request: Request, id: str) -> Response:
        """Adds a stream, or replaces its settings. The change outlasts a restart."""
        given = await read_edit(request)
        new = await streams.put(id, given, partial(_check_revision, request))
        return await stream_reply(id, 201 if new else 200)

    @router.patch("/streams/{id}", **openapi.PATCH_STREAM)
    async def patch_stream(request: Request, id: str) -> Response:
        """Changes only the settings that are given. Objects are merged, and null removes."""
        given, check = await read_edit(request), partial(_check_revision, request)
        await streams.patch(existing(id), given, check)
        return await stream_reply(id)

    @router.delete("/streams/{id}", status_code=204)
    async def delete_stream(request: Request, id: str) -> Response:
        """Stops a stream for good, also one from the streams file. Its history stays."""
        require_editing()
        await streams.delete(existing(id), partial(_check_revision, request))
        return Response(status_code=204)

    @router.post("/streams/{id}/replay", responses=openapi.STREAM)
    async def replay_stream(id: str) -> Response:
        """Plays a recording from its start. What it shows is counted again."""
        require_editing()
        streams.runners[existing(id)].replay()
        return await stream_reply(id)

    @router.get("/streams/{id}/picture", response_class=Response)
    async def picture(id: str) -> Response:
        """A small JPEG to draw on. It opens the source for one frame, also of a paused stream."""
        require_editing()
        stream = streams.runners[existing(id)].stream
        if opening.locked():
            raise HTTPException(503, "Other pictures are being fetched. Try again shortly.", RETRY)
        try:
            async with opening:
                jpeg = await asyncio.to_thread(first_picture, stream)
        except Exception as error:  # noqa: BLE001
            raise HTTPException(502, why_unreadable(stream.source, error)) from None
        return Response(jpeg, headers={"Cache-Control": "no-store"}, media_type="image/jpeg")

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
        subscribers = publisher.previews.subscribers if preview else publisher.subscribers
        body = subscribers.subscribe(None if stream is None else existing(stream))
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(body, headers=headers, media_type="text/event-stream")

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Latencies and the streams' metrics, for Prometheus."""
        reply = metrics_reply(streams, detectors.latencies)
        await publisher.saved()
        return reply

    return router


def no_such_stream(streams: Streams, name: str) -> HTTPException:
    none = f"There is no stream {shown(name)}. GET /streams lists them."
    return HTTPException(404, streams.why_not_here(name) or none)


def _check_revision(request: Request, revision: str | None) -> None:
    """Applies If-Match and If-None-Match to the revision of the stream that would be changed."""

    def matches(header: str) -> bool:
        tags = {tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")}
        return revision is not None and not tags.isdisjoint({"*", revision})

    if (expected := request.headers.get("if-match")) and not matches(expected):
        raise HTTPException(412, "The stream has been changed since you read it. Read it again.")
    if matches(request.headers.get("if-none-match", "")):
        raise HTTPException(412, "There is a stream with this id already. Choose another.")

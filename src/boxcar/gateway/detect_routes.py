"""The routes that detect, and those that say what is served."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

import cv2
from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from boxcar.core.detections import Detections
from boxcar.core.errors import RequestError, UsageError, quoted
from boxcar.core.options import OPTION_NAMES, folded
from boxcar.gateway import openapi
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.replies import RETRY, json_reply
from boxcar.gateway.upload import Uploads, image_and_fields
from boxcar.streams.detecting import Answer

_FORMATS = {"json": "json", "jpeg": "jpeg", "jpg": "jpeg", "png": "png"}
_LISTS = ("classes", "class_confidence")
_DRAWN_AT_ONCE = 2  # each holds a whole decoded picture
_PARSED_IN_LINE_BYTES = 2**20
_LOOK_FOR_CLIENT_SECONDS = 0.25


def detect_routes(detectors: Detectors, uploads: Uploads) -> APIRouter:
    router, drawing = APIRouter(), asyncio.Semaphore(_DRAWN_AT_ONCE)

    async def answer(request: Request, name: str | None) -> Response:
        try:
            detector = detectors.named(name)
        except UsageError as error:
            raise HTTPException(404, f"{error} The route is /models/NAME/detect.") from None
        with uploads.holding() as chunks:
            body = await uploads.read(request, detector.description.max_image_bytes, chunks)
            kind = request.headers.get("content-type", "")
            if len(body) <= _PARSED_IN_LINE_BYTES:
                image, fields = image_and_fields(body, kind)
            else:
                image, fields = await asyncio.to_thread(image_and_fields, body, kind)
            options = _options([*request.query_params.multi_items(), *fields])
            wanted = _format(options.pop("format", None), request.headers.get("accept", ""))
            started = time.perf_counter()
            found, model, version = await _while_connected(
                request, detectors.detect(detector.name, image, options)
            )
            headers = {
                "Boxcar-Model": model,
                "Boxcar-Model-Version": str(version),
                "Boxcar-Image-Size": "{}x{}".format(*found.size),
                "Server-Timing": f"triton;dur={(time.perf_counter() - started) * 1e3:.1f}",
            }
            if wanted == "json":
                return json_reply(found.to_dict()["detections"], headers=headers)
            async with drawing:
                picture = await asyncio.to_thread(_annotated, image, found, wanted)
            return Response(picture, headers=headers, media_type=f"image/{wanted}")

    @router.post("/detect", **openapi.DETECT)
    async def detect(request: Request) -> Response:
        """The objects in one image, best first, from the only detector or the one named detect."""
        return await answer(request, None)

    @router.post("/models/{name}/detect", **openapi.DETECT)
    async def detect_with_model(request: Request, name: str) -> Response:
        """The same, from the named detector."""
        return await answer(request, name)

    @router.get("/models")
    async def models() -> Response:
        """Each detector's name, version, task, class names and default options."""
        return json_reply([detectors.served[name].to_dict() for name in detectors.labels()])

    @router.get("/ready", responses={503: {"description": "Inference fails."}})
    async def ready() -> Response:
        """Whether real inferences succeed just now. Needs no key."""
        if problem := await detectors.problem():
            return json_reply({"ready": False, "error": problem}, 503, RETRY)
        return json_reply({"ready": True})

    @router.get("/live")
    async def live() -> Response:
        """Whether the gateway itself answers. Needs no key."""
        return json_reply({"live": True})

    return router


async def _while_connected(request: Request, work: Awaitable[Answer]) -> Answer:
    """Gives up when the client does. That closes the connection to Triton, which then does too."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_LOOK_FOR_CLIENT_SECONDS))[0]:
            if await request.is_disconnected():
                raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()


def _options(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """Triton judges the values. Names are checked here, as some would command Triton itself."""
    known = {folded(name): name for name in (*OPTION_NAMES, "format")}
    options: dict[str, str] = {}
    for given, value in pairs:
        name = known.get(folded(given))
        if name is None:
            raise RequestError(
                f"Unknown option {quoted(given)}. The options are {', '.join(known.values())}."
            )
        if name in options and name not in _LISTS:
            raise RequestError(f"The option {name} is given twice. Leave one out.")
        options[name] = f"{options[name]},{value}" if name in options else value
    return options


def _format(asked: str | None, accept: str) -> str:
    if asked is None:
        return _FORMATS.get(accept.strip().lower().removeprefix("image/"), "json")
    if asked.strip().lower() not in _FORMATS:
        raise RequestError(f"format is json, jpeg or png, not {quoted(asked)}.")
    return _FORMATS[asked.strip().lower()]


def _annotated(image: bytes, found: Detections, kind: str) -> bytes:
    bgr = cv2.cvtColor(found.draw(image), cv2.COLOR_RGB2BGR)
    try:
        written, encoded = cv2.imencode(f".{kind}", bgr)
    except cv2.error:
        written = False
    if not written:
        raise RequestError(f"The picture is too wide or too tall for {kind}. Ask for json.")
    return encoded.tobytes()

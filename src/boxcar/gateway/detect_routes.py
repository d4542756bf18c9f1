"""The routes that detect objects, list the detectors, and answer health probes."""

from __future__ import annotations

import asyncio

import cv2
from fastapi import APIRouter, Request, Response

from boxcar.core.detections import Detections
from boxcar.core.errors import RequestError, quoted
from boxcar.gateway import openapi
from boxcar.gateway.detect_handler import DetectHandler, options_in
from boxcar.gateway.detectors import Detectors
from boxcar.gateway.parameters import reads_options
from boxcar.gateway.replies import RETRY, json_reply
from boxcar.gateway.upload import Uploads

_FORMATS = {"json": "json", "jpeg": "jpeg", "jpg": "jpeg", "png": "png"}
_PART_OF_A_MODEL = {"name": "detect", "version": 1, "task": "detect", "labels": ["person", "car"]}
_NOT_READY = {503: {"description": "Inference fails."}}


def detect_routes(detectors: Detectors, handler: DetectHandler, uploads: Uploads) -> APIRouter:
    router = APIRouter()

    async def answer(request: Request, name: str | None) -> Response:
        detector = handler.detector(name, "/models/NAME/detect")
        with uploads.holding() as chunks:
            limit = detector.description.max_image_bytes
            image, fields = await uploads.image_in(request, limit, chunks)
            options = options_in([*request.query_params.multi_items(), *fields], ["format"])
            wanted = _format(options.pop("format", None), request.headers.get("accept", ""))
            (found, *_), headers = await handler(request, detector, image, options)
            if wanted == "json":
                return json_reply(found.to_dict()["detections"], headers=headers)
            async with handler.decoding:
                picture = await asyncio.to_thread(_annotated, image, found, wanted)
            return Response(picture, headers=headers, media_type=f"image/{wanted}")

    @router.post("/detect", **openapi.DETECT)
    @reads_options
    async def detect(request: Request) -> Response:
        """The objects in one image, best first, from the only detector or the one named detect."""
        return await answer(request, None)

    @router.post("/models/{name}/detect", **openapi.DETECT)
    @reads_options
    async def detect_with_model(request: Request, name: str) -> Response:
        """The same, from the named detector."""
        return await answer(request, name)

    @router.get("/models", responses=openapi.answers([_PART_OF_A_MODEL]))
    async def models() -> Response:
        """Each detector's name, version, task, class names and default options."""
        described = [detectors.served[name].to_dict() for name in detectors.labels()]
        headers = {"Boxcar-Away": "true"} if detectors.are_unreachable else {}
        return json_reply(described, headers=headers)

    @router.get("/ready", responses=openapi.answers({"ready": True}) | _NOT_READY)
    async def ready() -> Response:
        """Whether real inferences succeed just now. Needs no key."""
        if problem := await detectors.problem():
            return json_reply({"ready": False, "error": problem}, 503, RETRY)
        return json_reply({"ready": True})

    @router.get("/live", responses=openapi.answers({"live": True}))
    async def live() -> Response:
        """Whether the gateway itself answers. Needs no key."""
        return json_reply({"live": True})

    return router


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

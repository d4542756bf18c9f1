"""DeepStack's object detection API, which Frigate and other video recorders speak."""

from __future__ import annotations

import hmac
import time

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from boxcar.core.errors import BoxcarError
from boxcar.gateway import openapi
from boxcar.gateway.detect_handler import DetectHandler, options_in
from boxcar.gateway.detectors import Detector
from boxcar.gateway.guard import DEEPSTACK
from boxcar.gateway.parameters import reads_options
from boxcar.gateway.replies import json_reply, outcome_of
from boxcar.gateway.upload import Uploads

_SIDES = ("x_min", "y_min", "x_max", "y_max")
# The key may be in the form, so the body is read before the caller is known. Such bodies get lower
# limits of their own.
_MAX_KEYLESS_BYTES, _MAX_TOTAL_KEYLESS_BYTES = 16 * 2**20, 64 * 2**20
_NO_KEY = "Send the API key as the form's api_key, or as 'Authorization: Bearer KEY'."


def deepstack_routes(handler: DetectHandler, keyed_uploads: Uploads, key: str | None) -> APIRouter:
    router, keyless_uploads = APIRouter(), Uploads(_MAX_TOTAL_KEYLESS_BYTES)

    async def predictions(request: Request, name: str | None) -> Response:
        lacks_key, started = request.state.lacks_key, time.perf_counter()
        uploads = keyless_uploads if lacks_key else keyed_uploads

        def detector() -> Detector:
            return handler.detector(name, f"{DEEPSTACK}custom/NAME")

        with uploads.holding() as chunks:
            limit = _MAX_KEYLESS_BYTES if lacks_key else detector().description.max_image_bytes
            image, pairs = await uploads.image_in(request, limit, chunks)
            fields = dict(pairs)  # clients add fields for other servers, which are left unread
            given = fields.get("api_key", "").strip().encode(errors="replace")
            if lacks_key and not hmac.compare_digest(given, (key or "").encode()):
                raise HTTPException(401, _NO_KEY)
            options = options_in(request.query_params.multi_items(), ["min_confidence"])
            if minimum := options.pop("min_confidence", "") or fields.get("min_confidence"):
                options.setdefault("confidence", minimum)
            if "masks" in detector().description.outputs:
                options.setdefault("masks", "false")  # this API has no place for them
            answer, headers = await handler(request, detector(), image, options)
        found = [
            {"label": each["label"], "confidence": each["score"]}
            | dict(zip(_SIDES, map(round, each["box"]), strict=True))
            for each in answer.found.to_dict()["detections"]
        ]
        milliseconds = round((time.perf_counter() - started) * 1e3)
        return json_reply(
            {"success": True, "predictions": found, "duration": milliseconds}, 200, headers
        )

    async def answer(request: Request, name: str | None) -> Response:
        try:
            return await predictions(request, name)
        except (BoxcarError, HTTPException) as error:
            status, message, headers = outcome_of(error)
            return json_reply({"success": False, "error": message}, status, headers)

    @router.post(f"{DEEPSTACK}detection", **openapi.DEEPSTACK)
    @reads_options
    async def deepstack(request: Request) -> Response:
        """As DeepStack answers, from the only detector or the one named detect."""
        return await answer(request, None)

    @router.post(f"{DEEPSTACK}custom/{{name}}", **openapi.DEEPSTACK)
    @reads_options
    async def deepstack_with_model(request: Request, name: str) -> Response:
        """The same, from the named detector."""
        return await answer(request, name)

    return router

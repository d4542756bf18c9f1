"""Sends a request's image to a detector. The gateway's routes and DeepStack's share this."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Collection, Iterable
from functools import partial

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from boxcar.client.pool import Caller
from boxcar.core.contract import MIN_TILE_SIDE
from boxcar.core.errors import RequestError, ServerError, UsageError, quoted
from boxcar.core.options import OPTION_NAMES, folded
from boxcar.gateway.detectors import Detector, Detectors
from boxcar.streams.detector_access import Answer, tiled_answer
from boxcar.vision.images import as_rgb

ANSWER_HEADERS = ("Boxcar-Model", "Boxcar-Model-Version", "Boxcar-Image-Size", "Server-Timing")
_REPEATABLE_OPTIONS = ("classes", "class_confidence")
_CUSTOM_PARAMETER = re.compile(r"x-(?!boxcar)[\w.-]{1,100}", re.ASCII)
_MAX_DECODED_AT_ONCE = 2
_DISCONNECT_POLL_SECONDS = 0.25


class DetectHandler:
    """Finds a request's detector, and gets its answer, with tiles if they are asked for."""

    def __init__(self, detectors: Detectors) -> None:
        self._detectors = detectors
        self.decoding = asyncio.Semaphore(_MAX_DECODED_AT_ONCE)
        """Limits how many whole decoded pictures are held at once."""

    def detector(self, name: str | None, route: str) -> Detector:
        """Returns the named detector, or raises a 404 that points to `route`."""
        if not (self._detectors.served or self._detectors.are_unreachable):
            raise HTTPException(404, "No detector is served. Add one with `boxcar build`.")
        try:
            return self._detectors.named(name)
        except UsageError as error:
            raise HTTPException(404, f"{error} The route is {route}.") from None

    async def __call__(
        self, request: Request, detector: Detector, image: bytes, options: dict[str, str]
    ) -> tuple[Answer, dict[str, str]]:
        """Detects in the image. Returns the answer, and the headers that describe it."""
        request.state.model, started = detector.name, time.perf_counter()
        try:
            work = self._answer(request, detector, image, options)
            answer = await _while_connected(request, work)
        except ServerError:
            self.detector(detector.name, request.url.path)  # a 404, if it has just been removed
            raise
        timings = [("triton", time.perf_counter() - started)]
        timings += answer.timing.named() if answer.timing else ()
        values = (
            answer.model,
            str(answer.version),
            "{}x{}".format(*answer.found.size),
            ", ".join(f"{name};dur={seconds * 1e3:.1f}" for name, seconds in timings),
        )
        return answer, dict(zip(ANSWER_HEADERS, values, strict=True))

    async def _answer(
        self, request: Request, detector: Detector, image: bytes, options: dict[str, str]
    ) -> Answer:
        side = _tile_side(options.pop("tile")) if "tile" in options else None
        if side:
            detector.description.require_objects("tile")
        caller = Caller(request.state.id, request.state.trace_headers)
        send = partial(self._detectors.detect, detector.name, caller=caller)
        whole = await send(image, options)
        if side is None:
            return whole
        # The tiles are merged with the default options of the version that answered.
        await self._detectors.wait_for_description(detector.name)
        pixels = partial(asyncio.to_thread, as_rgb, image)
        async with self.decoding:
            return await tiled_answer(whole, side, pixels, send, detector.description, options)


def options_in(pairs: Iterable[tuple[str, str]], route_options: Collection[str]) -> dict[str, str]:
    """Collects a request's options, and checks their names. Triton checks the values.

    An unknown name is refused, because some request parameters control Triton itself.
    """
    known = {folded(name): name for name in (*OPTION_NAMES, "tile", *route_options)}
    options: dict[str, str] = {}
    for given, value in pairs:
        name = given if _CUSTOM_PARAMETER.fullmatch(given) else known.get(folded(given))
        if name is None:
            raise RequestError(
                f"Unknown option {quoted(given)}. The options are {', '.join(known.values())}. "
                "A parameter for a model of your own must start with x-."
            )
        if name in options and name not in _REPEATABLE_OPTIONS:
            raise RequestError(f"The option {name} is given twice. Leave one out.")
        options[name] = f"{options[name]},{value}" if name in options else value
    return options


def _tile_side(text: str) -> int:
    digits = text.strip()
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) >= MIN_TILE_SIDE):
        raise RequestError(
            f"tile is a side in pixels, {MIN_TILE_SIDE} or more, not {quoted(text)}."
        )
    return int(digits)


async def _while_connected(request: Request, work: Awaitable[Answer]) -> Answer:
    """Awaits the work, and cancels it if the client leaves. The ingress then drops the request."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_DISCONNECT_POLL_SECONDS))[0]:
            if await request.is_disconnected():
                raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()

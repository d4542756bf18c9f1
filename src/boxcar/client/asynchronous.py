"""`boxcar.AsyncClient`."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from tenacity import AsyncRetrying, retry_if_exception, wait_random_exponential

from boxcar.client.address import Address
from boxcar.client.description import Description
from boxcar.client.transport import Connection, Transport
from boxcar.core.arrays import ChannelOrder
from boxcar.core.contract import (
    DEFAULT_NAME,
    DEFAULT_URL,
    crops_name,
    is_unknown_model,
)
from boxcar.core.detections import Detections
from boxcar.core.errors import (
    BoxcarError,
    OverloadedError,
    ServerError,
    UnavailableError,
    UsageError,
)
from boxcar.core.options import as_parameters

T = TypeVar("T")

DEFAULT_CONCURRENCY = 16
_MAX_UNSHRUNK_PIXELS = 1_000_000
_BACK_OFF = wait_random_exponential(multiplier=0.05, min=0.025, max=2)
_FIRST_CONTACT_SECONDS = 1.0  # a server that never answered is more likely a wrong URL


class AsyncClient:
    """Sends images to a served detector, from asyncio.

    `url` is `http://`, `https://`, `grpc://` or `grpcs://`. `timeout` bounds each attempt. A 503
    or a lost connection is retried with back-off for up to `retry_for` seconds; nothing else is.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        model: str = DEFAULT_NAME,
        *,
        timeout: float = 120,
        retry_for: float = 60,
        headers: Mapping[str, str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._connection = Connection(
            Address.parse(url).with_access(headers or {}, ca_file), timeout
        )
        self._model = model
        self._retry_for = retry_for
        self._transport: Transport | None = None
        self._has_answered = False
        self._unreachable_since: float | None = None
        self._succeeded_at = -math.inf
        self._versions_seen: frozenset[int] = frozenset()

    async def detect(
        self, image: Any, *, channel_order: ChannelOrder = "rgb", **options: Any
    ) -> Detections:
        """The objects in one image: a path, a file's bytes, a uint8 array or a PIL image.

        `channel_order` describes an array; OpenCV's are "bgr". `options` are the request
        parameters: `confidence=0.5`, `classes=["car", "bus"]`, `class_confidence={"car": 0.3}`.
        """
        parameters = as_parameters(options)
        is_large = _pixel_count(image) > _MAX_UNSHRUNK_PIXELS and channel_order in ("rgb", "bgr")
        if is_large:
            found = await self._detect_shrunk(image, channel_order, parameters)
            if found is not None:
                return found
        if not isinstance(image, bytes):
            from boxcar.vision.images import as_payload

            image = await asyncio.to_thread(as_payload, image, channel_order)
        return (await self._infer(image, parameters))[0]

    async def detect_many(
        self,
        images: Iterable[Any] | AsyncIterable[Any],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        channel_order: ChannelOrder = "rgb",
        **options: Any,
    ) -> AsyncGenerator[Detections | BoxcarError, None]:
        """Yields each image's detections, or the error that it met, in the order given.

        At most `concurrency` images are taken from `images` ahead of the caller.
        """
        check_many(images, concurrency)
        room = asyncio.Semaphore(concurrency)
        pending: asyncio.Queue[asyncio.Task[Detections | BoxcarError] | None] = asyncio.Queue()

        async def send_each() -> None:
            """Sends the images, in a task of its own so that a slow source delays no result."""
            try:
                await room.acquire()
                async for image in _each(images):
                    attempt = self._detect_or_error(copy_if_mutable(image), channel_order, options)
                    pending.put_nowait(asyncio.ensure_future(attempt))
                    await room.acquire()
            finally:
                pending.put_nowait(None)

        sender = asyncio.ensure_future(send_each())
        try:
            while task := await pending.get():
                yield await task
                room.release()
            await sender  # raises what the source raised
        finally:
            sender.cancel()
            while not pending.empty():
                if task := pending.get_nowait():
                    task.cancel()

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _infer(self, image: bytes, parameters: Mapping[str, str]) -> tuple[Detections, int]:
        found, version = await self._retrying(lambda to: to.infer(self._model, image, parameters))
        self._versions_seen |= {int(version)}
        return found, int(version)

    async def _detect_shrunk(
        self, image: Any, channel_order: ChannelOrder, parameters: dict[str, str]
    ) -> Detections | None:
        """Sends the pixels at the detector's own size. None if they must be sent whole.

        That size is asked for each time, as another server may have taken this one's address.
        """
        from boxcar.client.shrinking import shrunk_payload

        try:
            served = Description.of_config(await self._connected().config(self._model))
        except (BoxcarError, LookupError, TypeError, ValueError):  # inference may still work
            return None
        payload = await asyncio.to_thread(shrunk_payload, image, channel_order, served, parameters)
        if payload is None:
            return None
        found, version = await self._infer(payload, parameters)
        return found if version == served.version else None

    async def _detect_or_error(
        self, image: Any, channel_order: ChannelOrder, options: Mapping[str, Any]
    ) -> Detections | BoxcarError:
        try:
            return await self.detect(image, channel_order=channel_order, **options)
        except BoxcarError as error:
            error.__cause__ = error.__context__ = None  # their frames would keep the image alive
            return error.with_traceback(None)

    async def _run_crops(self, crops: bytes) -> Detections:
        """A pipeline's answer to an encoded `CropRequest`."""
        try:
            found, _ = await self._retrying(lambda to: to.infer(crops_name(self._model), crops, {}))
        except BoxcarError as error:
            raise about_crops(error) from error
        return found

    async def _describe(self) -> Description:
        config = await self._retrying(lambda to: to.config(self._model))
        try:
            return Description.of_config(config)
        except (LookupError, TypeError, ValueError) as error:
            raise ServerError(
                f"{self._model} is not a detector of this boxcar, and lacks a detector's tensors. "
                "Check its name, or run `boxcar upgrade` on its repository."
            ) from error

    def _connected(self) -> Transport:
        self._transport = self._transport or Transport(self._connection)
        return self._transport

    async def _retrying(self, call: Callable[[Transport], Awaitable[T]]) -> T:
        may_retry = retry_if_exception(partial(self._may_retry, time.monotonic()))
        async for attempt in AsyncRetrying(wait=_BACK_OFF, retry=may_retry):
            with attempt:
                result = await call(self._connected())
        self._has_answered, self._unreachable_since = True, None
        self._succeeded_at = time.monotonic()
        return result

    def _may_retry(self, started: float, error: BaseException) -> bool:
        if not isinstance(error, UnavailableError):
            return False
        now = time.monotonic()
        if isinstance(error, OverloadedError):
            self._has_answered, self._unreachable_since = True, None
            # While this client's other requests succeed, it is only waiting for its turn.
            return now - max(started, self._succeeded_at) < self._retry_for
        # Shared by all requests, so that a long queue of them does not each wait out a dead server.
        self._unreachable_since = self._unreachable_since or now
        limit = self._retry_for
        if not self._has_answered:
            limit = min(limit, _FIRST_CONTACT_SECONDS)
        return now - min(started, self._unreachable_since) < limit


def about_crops(error: BoxcarError) -> BoxcarError:
    """Rewords the error of a request with crops, if the server has no model for them."""
    if not is_unknown_model(str(error)):
        return error
    return ServerError(
        "The server has no model for a pipeline's crops. Upgrade it, or for a bare Triton run "
        "`boxcar upgrade` on its repository."
    )


def check_many(images: object, concurrency: int) -> None:
    if not (isinstance(concurrency, int) and concurrency >= 1):
        raise UsageError(f"concurrency is a whole number, 1 or more, not {concurrency!r}.")
    if isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", 4) != 4:
        raise UsageError("detect_many takes many images, such as a list. For one, call detect.")


def _pixel_count(image: Any) -> int:
    """The pixels of an array or a PIL image. It is 0 for a file."""
    if isinstance(image, np.ndarray):
        return math.prod(image.shape[:2])
    return math.prod(image.size) if hasattr(image, "getexif") else 0


def copy_if_mutable(image: Any) -> Any:
    """Copies an array, because its source may overwrite it before it is sent, as cameras do."""
    return image.copy() if hasattr(image, "ndim") or isinstance(image, bytearray) else image


async def _each(images: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(images, AsyncIterable):
        async for image in images:
            yield image
    else:
        for image in images:
            yield image
            await asyncio.sleep(0)  # a plain iterator blocks the loop, so requests get a turn here

"""`boxcar.Client`."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from boxcar.client.asynchronous import (
    DEFAULT_CONCURRENCY,
    AsyncClient,
    check_many,
    copy_if_mutable,
)
from boxcar.client.description import Description
from boxcar.core.arrays import ChannelOrder
from boxcar.core.contract import DEFAULT_NAME, DEFAULT_URL
from boxcar.core.detections import Detections
from boxcar.core.errors import BoxcarError
from boxcar.core.futures import in_order

T = TypeVar("T")


class Client:
    """Sends images to a served detector. Threads may share one, and it works in a notebook.

    The arguments are `AsyncClient`'s.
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
        self._new_client = partial(
            AsyncClient,
            url,
            model,
            timeout=timeout,
            retry_for=retry_for,
            headers=headers,
            ca_file=ca_file,
        )
        self._new_client()  # bad arguments fail here, not at the first image
        self._lock = threading.Lock()
        self._worker: _Worker | None = None

    def detect(
        self, image: Any, *, channel_order: ChannelOrder = "rgb", **options: Any
    ) -> Detections:
        """The objects in one image: a path, a file's bytes, a uint8 array or a PIL image.

        `channel_order` describes an array; OpenCV's are "bgr". `options` are the request
        parameters: `confidence=0.5`, `classes=["car", "bus"]`, `class_confidence={"car": 0.3}`.
        """
        return self._run(
            lambda client: client.detect(image, channel_order=channel_order, **options)
        )

    def detect_many(
        self,
        images: Iterable[Any],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        channel_order: ChannelOrder = "rgb",
        **options: Any,
    ) -> Generator[Detections | BoxcarError, None, None]:
        """Yields each image's detections, or the error that it met, in the order given.

        At most `concurrency` images are taken from `images` ahead of the caller.
        """
        check_many(images, concurrency)
        worker = self._started()
        attempts = (
            worker.submit(
                worker.client._detect_or_error(copy_if_mutable(image), channel_order, options)
            )
            for image in images
        )
        # The generator refers to `self`, so that a client made only for this call stays alive.
        return (result for result in in_order(attempts, lambda: concurrency) if self)

    def close(self) -> None:
        with self._lock:
            if self._worker:
                self._stop_worker()
            self._worker = None

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self) -> Description:
        return self._run(lambda client: client._describe())

    def _run_crops(self, crops: bytes) -> Detections:
        return self._run(lambda client: client._run_crops(crops))

    def _versions_seen(self) -> frozenset[int]:
        return self._started().client._versions_seen

    def _run(self, call: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> T:
        worker = self._started()
        future = worker.submit(call(worker.client))
        try:
            return future.result()
        finally:
            future.cancel()

    def _started(self) -> _Worker:
        with self._lock:
            if self._worker is None or self._worker.pid != os.getpid():  # threads do not fork
                self._worker = _Worker(self._new_client())
                self._stop_worker = weakref.finalize(self, self._worker.stop)
            return self._worker


class _Worker:
    """An event loop in a thread of its own, separate from any that the caller is running."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="boxcar-client", daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def stop(self) -> None:
        if self.pid == os.getpid():
            self._loop.call_soon_threadsafe(self._loop.stop)
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(self._cancel_and_close())
        self._loop.close()

    async def _cancel_and_close(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.client.close()

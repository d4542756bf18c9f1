"""Ending a read from a client with a refusal, over HTTP and gRPC alike."""

from __future__ import annotations

import asyncio
from typing import Any

from boxcar.ingress.refusal import Refusal


class ReadGuard:
    """A `with` block around a read, which `refuse` can end from another task.

    Neither aiohttp nor grpcio can interrupt a read. So `refuse` cancels the task that reads, and
    the block raises the refusal in place of the cancellation. Every later block raises it too.
    """

    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = None
        self._refusal: Refusal | None = None
        self.client_has_left = False
        """Once this is set, a cancellation is the server library's own, and is let through."""

    @property
    def is_reading(self) -> bool:
        return self._task is not None

    def refuse(self, refusal: Refusal) -> None:
        """Ends the read, if one is under way. Only the first refusal counts."""
        if self._refusal is None:
            self._refusal = refusal
            if self._task:
                self._task.cancel()

    def __enter__(self) -> None:
        if self._refusal:
            raise self._refusal
        self._task = asyncio.current_task()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._task = None
        if kind is asyncio.CancelledError and self._refusal and not self.client_has_left:
            raise self._refusal from None

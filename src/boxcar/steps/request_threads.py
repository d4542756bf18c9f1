"""Threads for the requests that wait for another model."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from boxcar.core.arrays import Outputs
from boxcar.core.contract import OVERLOADED
from boxcar.core.errors import OverloadedError

_MAX_REQUESTS = 32


class RequestThreads:
    """Gives each request a thread, so that one which waits long delays no other."""

    def __init__(self, max_queue: int) -> None:
        self._pool = ThreadPoolExecutor(_MAX_REQUESTS, "request")
        self._room = threading.Semaphore(_MAX_REQUESTS + max_queue)

    def start(self, work: Callable[[], Outputs]) -> Future[Outputs]:
        """Raises `OverloadedError` if `max_queue` requests wait for a thread already."""
        if not self._room.acquire(blocking=False):
            raise OverloadedError(OVERLOADED)
        future = self._pool.submit(work)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

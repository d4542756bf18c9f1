"""Threads that each run one image at a time, and are kept fed from one batch to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from boxcar.core.arrays import Outputs


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "lane")
        self._running: list[Future[Outputs]] = []

    @property
    def idle(self) -> bool:
        return all(future.done() for future in self._running)

    def start(self, work: Sequence[Callable[[], Outputs]]) -> list[Future[Outputs]]:
        """Returns once the last has begun, so that Triton hands over the next batch meanwhile."""
        begun = threading.Event()

        def last() -> Outputs:
            begun.set()
            return work[-1]()

        futures = [self._pool.submit(each) for each in (*work[:-1], last)]
        self._running = [*(each for each in self._running if not each.done()), *futures]
        begun.wait()
        return futures

    def close(self) -> None:
        self._pool.shutdown()

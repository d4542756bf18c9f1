"""Threads that each run one image at a time, and are kept fed from one batch to the next."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from boxcar.core.arrays import Outputs

_BATCHES_AHEAD = 8


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "lane")
        self._batches: deque[list[Future[Outputs]]] = deque()

    @property
    def idle(self) -> bool:
        return all(future.done() for batch in self._batches for future in batch)

    def start(self, work: Sequence[Callable[[], Outputs]]) -> list[Future[Outputs]]:
        """Returns once the last has begun, so that Triton hands over the next batch meanwhile.

        Until then the requests behind wait in Triton's queue, where they are counted and bounded.
        """
        begun = threading.Event()

        def last() -> Outputs:
            begun.set()
            return work[-1]()

        futures = [self._pool.submit(each) for each in (*work[:-1], last)]
        self._batches.append(futures)
        begun.wait()
        # One lane that hangs thus stops the step, which the watchdog sees.
        if len(self._batches) > _BATCHES_AHEAD * self.count:
            wait(self._batches.popleft())
        while self._batches and all(future.done() for future in self._batches[0]):
            self._batches.popleft()
        return futures

    def close(self) -> None:
        self._pool.shutdown()

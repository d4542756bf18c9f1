"""Images that take long to decode wait in lines of their own, so that quick ones pass them."""

from __future__ import annotations

import fcntl
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from boxcar.core.arrays import Outputs
from boxcar.core.contract import OVERLOADED
from boxcar.core.cores import usable_cores
from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching

SLOW_SECONDS, HUGE_SECONDS = 0.015, 0.4
_CORES_A_HUGE_IMAGE = 4
_SLOT_PAUSE_SECONDS = 0.05


class SlowImages:
    def __init__(self, batching: Batching, folder: Path) -> None:
        cores, instances = usable_cores(), batching.preprocess_instances
        # Twice its share, as Triton does not hand requests to instances evenly.
        self.large = Line(batching, min(cores, 2 * math.ceil(cores / instances)))
        self.huge = Line(batching, 1)
        self._slots = sorted(folder.rglob("*.py"))[: math.ceil(cores / _CORES_A_HUGE_IMAGE)]

    @contextmanager
    def huge_slot(self) -> Iterator[None]:
        """Bounds their memory across instances. A slot is a lock on a file that those share."""
        while True:
            for path in self._slots:
                with path.open("rb") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    except OSError:
                        pass  # a file system without locks sets no bound
                    yield
                    return
            time.sleep(_SLOT_PAUSE_SECONDS)

    def close(self) -> None:
        self.large.close()
        self.huge.close()


class Line:
    """One instance's share of a queue that is bounded in requests and in bytes."""

    def __init__(self, batching: Batching, threads: int) -> None:
        instances = batching.preprocess_instances
        self._most = threads + math.ceil(batching.max_queue / instances)
        self._most_bytes = batching.max_queue_bytes / instances
        self._pool = ThreadPoolExecutor(threads, "decoding")
        self._count = self._bytes = 0
        self._counting = threading.Lock()

    def join(self, size: int, work: Callable[[], Outputs]) -> Future[Outputs]:
        with self._counting:
            if self._count and (self._count >= self._most or self._bytes + size > self._most_bytes):
                raise OverloadedError(OVERLOADED)
            self._count, self._bytes = self._count + 1, self._bytes + size
        return self._pool.submit(self._run, size, work)

    def close(self) -> None:
        self._pool.shutdown()

    def _run(self, size: int, work: Callable[[], Outputs]) -> Outputs:
        try:
            return work()
        finally:
            with self._counting:
                self._count, self._bytes = self._count - 1, self._bytes - size

"""Bounded queues, enforced before an image costs anything.

Triton's own bound, `max_queue_size`, is not used. With it the batcher can miss the signal that an
instance is free, and sleeps 500 ms with requests waiting; on a busy CPU most bursts end that way.
So the first step reads the queues' lengths from Triton's metrics port, and refuses for them all.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from boxcar.core.contract import OVERLOADED
from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching
from boxcar.steps.triton_server import Lengths

IDLE_GAP = 0.005  # a longer wait for a request means that the first queue was empty
_READ_WHILE_BUSY = 0.25
_READ_WHILE_PRESSED = 0.03
_READ_WHILE_BLIND = 1.0
_PAUSE_FOR_READING = 4  # times what it took, which grows with the detectors and their classes


class Admission:
    def __init__(
        self,
        batching: Batching,
        read_lengths: Callable[[], Lengths | None],
        clock: Callable[[], float] = time.monotonic,
        input_bytes: int = 1,
    ) -> None:
        """`input_bytes` is what a request holds in the later queues."""
        self._limit = batching.max_queue
        self._later_limit = max(1, min(self._limit, batching.max_queue_bytes // input_bytes))
        self._instances = batching.preprocess_instances
        self._read_lengths = read_lengths
        self._clock = clock
        self._to_refuse = 0
        self._may_admit: float = 0
        self._was_full = self._was_pressed = False
        self._soonest = _READ_WHILE_PRESSED
        self._read_at = self._idle_since = -math.inf

    def __enter__(self) -> None:
        """Around each request that the step is handed. Raises if there is no room for it."""
        if not self._admits():
            self._idle_since = self._clock()
            raise OverloadedError(OVERLOADED)

    def __exit__(self, *_: object) -> None:
        self._idle_since = self._clock()

    def _admits(self) -> bool:
        now = self._clock()
        if now - self._idle_since > IDLE_GAP:
            self._to_refuse = 0
        if not self._to_refuse and self._needs_reading(now):
            self._read(now)
        if self._to_refuse:
            self._to_refuse -= 1
            return False
        if self._may_admit < 1:
            return False
        self._may_admit -= 1
        return True

    def _needs_reading(self, now: float) -> bool:
        age = now - self._read_at
        if self._may_admit == math.inf:
            return age > _READ_WHILE_BLIND
        if self._may_admit < 1:
            return not self._was_full or age > self._soonest
        # Later queues grow only by what is admitted, but the first grows by itself.
        interval = self._soonest if self._was_pressed else _READ_WHILE_BUSY
        return age > interval and now - self._idle_since <= IDLE_GAP

    def _read(self, now: float) -> None:
        self._read_at = now
        lengths = self._read_lengths()
        pause = _PAUSE_FOR_READING * (self._clock() - now)
        self._soonest = min(max(_READ_WHILE_PRESSED, pause), _READ_WHILE_BUSY)
        if lengths is None:
            self._may_admit = math.inf
            return
        first, later = lengths
        self._to_refuse = math.ceil(max(0, first - self._limit) / self._instances)
        self._may_admit = math.ceil(max(0, self._later_limit - later) / self._instances)
        self._was_full = not self._may_admit
        self._was_pressed = 2 * max(first, later) > self._limit

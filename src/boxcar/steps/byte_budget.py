"""The first queue's bound in bytes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from boxcar.core.contract import OVERLOADED
from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching
from boxcar.steps.triton_server import Lengths

_NEWEST_WEIGHT = 0.25
_TRUST_ROOM_SECONDS = 0.25


class ByteBudget:
    def __init__(self, batching: Batching, read_lengths: Callable[[], Lengths | None]) -> None:
        self._batching = batching
        self._read_lengths = read_lengths
        self._usual_size = 0.0
        self._had_room_at = -math.inf

    def admit(self, size: int) -> None:
        # Triton tells how many wait, but not how large they are, so recent images stand for them.
        # Taking the smaller size spares both a small image among large ones and the reverse.
        each = min(size, self._usual_size)
        self._usual_size += _NEWEST_WEIGHT * (size - self._usual_size)
        if self._is_full(each):
            raise OverloadedError(OVERLOADED)

    def _is_full(self, each: float) -> bool:
        budget = self._batching.max_queue_bytes
        if each * self._batching.max_queue <= budget:
            return False  # the bound on the count comes first
        if time.monotonic() - self._had_room_at < _TRUST_ROOM_SECONDS:
            return False
        waiting, _ = self._read_lengths() or (0, 0)
        if 2 * waiting * each <= budget:
            self._had_room_at = time.monotonic()
        return waiting * each > budget

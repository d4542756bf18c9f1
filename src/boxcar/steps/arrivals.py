"""When a request joined the first step's queue, which Triton does not tell the step.

It is estimated by Little's law: with N waiting, a request came about when the step took up the Nth
before it. So a wait that is shorter than one image's decoding is missed.
"""

from __future__ import annotations

import math
from collections import deque

from boxcar.steps.admission import IDLE_GAP

_MOST_REMEMBERED = 4096


class Arrivals:
    def __init__(self, instances: int) -> None:
        self._instances = instances
        self._starts: deque[float] = deque(maxlen=_MOST_REMEMBERED)
        self._sightings: deque[tuple[float, int]] = deque(maxlen=_MOST_REMEMBERED)
        """When the queue was read, and the number of the last request that was in it."""
        self._taken = self._ahead = 0
        self.idle_since = -math.inf

    def take(self, now: float) -> None:
        if now - self.idle_since > IDLE_GAP:
            self._starts.clear()
            self._sightings.clear()
            self._ahead = 0
        self._starts.append(now)
        self._taken += 1

    def saw(self, waiting: int, now: float) -> None:
        self._ahead = round(waiting / self._instances)
        self._sightings.append((now, self._taken + self._ahead))

    def latest(self) -> float:
        """The arrival of the request that was taken last."""
        estimate = self._starts[max(-len(self._starts), -1 - self._ahead)]
        while self._sightings and self._sightings[0][1] < self._taken:
            self._sightings.popleft()
        return min(estimate, self._sightings[0][0]) if self._sightings else estimate

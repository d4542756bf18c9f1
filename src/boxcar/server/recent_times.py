"""Percentiles of the time that a model's latest requests took."""

import time
from collections import deque
from collections.abc import Iterable

import numpy as np

_WINDOW_SECONDS, _MAX_REQUESTS = 60, 10_000
_REFRESH_SECONDS = 1
_PERCENTILES = (50, 95, 99)


class RecentTimes:
    """The durations of the last minute's requests. Their summary is cached for a second."""

    def __init__(self) -> None:
        self._ended = deque[float](maxlen=_MAX_REQUESTS)
        self._seconds = deque[float](maxlen=_MAX_REQUESTS)
        self._summary: dict[str, float] | None = None
        self._summarised_at = 0.0

    def add(self, seconds: Iterable[float]) -> None:
        now = time.monotonic()
        for each in seconds:
            self._ended.append(now)
            self._seconds.append(each)

    def summary(self) -> dict[str, float] | None:
        """The count of the last minute's requests, and their percentiles. None if it had none."""
        if (now := time.monotonic()) - self._summarised_at > _REFRESH_SECONDS:
            while self._ended and self._ended[0] < now - _WINDOW_SECONDS:
                self._ended.popleft()
                self._seconds.popleft()
            self._summary = self._summarise() if self._seconds else None
            self._summarised_at = now
        return self._summary

    def _summarise(self) -> dict[str, float]:
        found = np.percentile(self._seconds, _PERCENTILES, method="inverted_cdf").tolist()
        times = {f"p{p}_ms": round(s * 1e3, 2) for p, s in zip(_PERCENTILES, found, strict=True)}
        return {"requests": len(self._seconds), **times}

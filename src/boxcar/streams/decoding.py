"""The threads that decode and convert all streams' frames, and their budget of CPU time."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil

from boxcar.core.cores import usable_cores

T = TypeVar("T")

_BUSY_SHARE, _SAMPLE_SECONDS = 0.9, 0.5
_MAX_CATCH_UP_SHARE = 0.3
_SHORT_GAP_SECONDS = 2.5


class Decoding:
    """A thread pool for all streams, which also limits the CPU time spent on catching up.

    A camera that is behind catches up by decoding frames that will never be detected.
    """

    def __init__(self) -> None:
        self.streams = 1
        """How many streams are playing."""
        self._cores = usable_cores()
        self._pool = ThreadPoolExecutor(self._cores, "decoding")
        self._catch_up_seconds, self._charged_at = 0.0, time.monotonic()
        self._busy_seconds, self._sampled_at = _busy_seconds(), time.monotonic()
        self._cores_are_busy = False

    async def run(self, job: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._pool, job)

    def charge(self, seconds: float) -> None:
        """Records CPU time spent decoding frames only to reach a later one.

        The total decays, so that it stands for about the last second.
        """
        now = time.monotonic()
        self._catch_up_seconds = self._catch_up_seconds * math.exp(self._charged_at - now) + seconds
        self._charged_at = now

    def may_catch_up(self, keyframe_gap: float) -> bool:
        """Whether a camera that is behind may decode all the frames up to its newest.

        On busy cores that takes time from the detector, so it is limited to a share, which shrinks
        as cameras are added. It does not shrink for a camera whose keyframes are far apart.
        """
        self.charge(0)
        divisor = 1 if keyframe_gap > _SHORT_GAP_SECONDS else max(1, self.streams / 2)
        within_share = self._catch_up_seconds < _MAX_CATCH_UP_SHARE * self._cores / divisor
        return within_share or not self._are_cores_busy()

    def _are_cores_busy(self) -> bool:
        if (elapsed := time.monotonic() - self._sampled_at) > _SAMPLE_SECONDS:
            before, self._busy_seconds = self._busy_seconds, _busy_seconds()
            self._cores_are_busy = self._busy_seconds - before > _BUSY_SHARE * self._cores * elapsed
            self._sampled_at += elapsed
        return self._cores_are_busy


def _busy_seconds() -> float:
    """The total busy time of the cores that this process may run on. Only differences matter."""
    own, now = os.sched_getaffinity(0), time.monotonic()
    cores = enumerate(psutil.cpu_times(percpu=True))
    return float(sum(now - times.idle - times.iowait for core, times in cores if core in own))

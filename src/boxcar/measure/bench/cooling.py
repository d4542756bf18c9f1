"""Letting a GPU cool, so that a cell is not slowed by the one before it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from boxcar.backends.gpus.gpu import Gpu

log = logging.getLogger(__name__)

_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class Cooling:
    celsius: float = 55
    memory_percent: float = 10
    timeout: float = 120

    def wait(self, read: Callable[[], Gpu | None], unloaded: bool) -> str | None:
        """Waits for the GPU to cool, and returns a note if it did not.

        With `unloaded`, it also waits for its memory to be freed.
        """
        deadline = time.monotonic() + self.timeout
        announced = False
        while gpu := read():
            used = 100 * (gpu.used_mib or 0) / (gpu.total_mib or 1)
            if (gpu.celsius or 0) <= self.celsius and not (unloaded and used > self.memory_percent):
                break
            state = f"{gpu.celsius} °C, with {used:.0f} % of its memory in use"
            if time.monotonic() >= deadline:
                return f"After {self.timeout:g} s, GPU {gpu.number} was still at {state}."
            if not announced:
                log.info("Waiting for GPU %d to cool from %s.", gpu.number, state)
                announced = True
            time.sleep(min(_POLL_SECONDS, self.timeout))
        return None

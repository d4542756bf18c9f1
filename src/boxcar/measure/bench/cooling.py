"""Letting a GPU cool, so that a cell is not slowed by the one before it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from boxcar.backends.gpus.gpu import Gpu

log = logging.getLogger(__name__)

COOLING_SECONDS = 120
_MAX_CELSIUS, _MAX_MEMORY_PERCENT = 55, 10
_POLL_SECONDS = 2.0


def wait_until_cool(read: Callable[[], Gpu | None], unloaded: bool, timeout: float) -> str | None:
    """Waits for the GPU to cool, and returns a note if it did not.

    With `unloaded`, it also waits for its memory to be freed.
    """
    deadline = time.monotonic() + timeout
    announced = False
    while gpu := read():
        used = 100 * (gpu.used_mib or 0) / (gpu.total_mib or 1)
        if (gpu.celsius or 0) <= _MAX_CELSIUS and not (unloaded and used > _MAX_MEMORY_PERCENT):
            break
        state = f"{gpu.celsius} °C, with {used:.0f} % of its memory in use"
        if time.monotonic() >= deadline:
            return f"After {timeout:g} s, GPU {gpu.number} was still at {state}."
        if not announced:
            log.info("Waiting for GPU %d to cool from %s.", gpu.number, state)
            announced = True
        time.sleep(min(_POLL_SECONDS, timeout))
    return None

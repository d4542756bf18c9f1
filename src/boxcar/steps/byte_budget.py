"""The first queue's bound in bytes, and the bound on huge images being decoded at once.

An image counts as its file or as the pixels that it decodes to, whichever is more.
"""

from __future__ import annotations

import fcntl
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from boxcar.core.contract import OVERLOADED
from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Batching
from boxcar.steps.triton_server import Lengths

_HUGE_SHARE = 0.2  # of the budget
_NEWEST_WEIGHT = 0.25
_TRUST_ROOM_SECONDS = 0.25


class ByteBudget:
    def __init__(
        self, batching: Batching, read_lengths: Callable[[], Lengths | None], slots: Slots
    ) -> None:
        self._batching = batching
        self._read_lengths = read_lengths
        self._slots = slots
        self._usual_size = 0.0
        self._had_room_at = -math.inf

    @contextmanager
    def admitted(self, size: int) -> Iterator[None]:
        # Triton tells how many wait, but not how large they are, so recent images stand for them.
        # Taking the smaller size spares both a small image among large ones and the reverse.
        each = min(size, self._usual_size)
        self._usual_size += _NEWEST_WEIGHT * (size - self._usual_size)
        if self._is_full(each):
            raise OverloadedError(OVERLOADED)
        if size > _HUGE_SHARE * self._batching.max_queue_bytes:
            with self._slots.taken():
                yield
        else:
            yield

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


class Slots:
    """Lets huge images have half of a step's instances, so that the rest stay free for others.

    The instances are separate processes. A slot is a lock on one of the files that they share.
    """

    def __init__(self, folder: Path, instances: int) -> None:
        self._files = sorted(folder.rglob("*.py"))[: max(1, instances // 2)]

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Refuses at once when none is free: waiting would hold up the requests behind."""
        for path in self._files:
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                except OSError:
                    pass  # a file system without locks sets no bound
                yield
                return
        raise OverloadedError(OVERLOADED)

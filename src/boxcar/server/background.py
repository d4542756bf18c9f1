"""Running slow work in threads, and returning each outcome to the supervisor's loop."""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from boxcar.core.errors import BoxcarError

T = TypeVar("T")


class Background:
    """Threads for slow work, and the queue of their outcomes, which only the loop takes from."""

    def __init__(self) -> None:
        # Not a SimpleQueue, which waits for ever if the process is held up past the timeout.
        self._outcomes: queue.Queue[Callable[[], None]] = queue.Queue()

    def run(self, work: Callable[[], T], done: Callable[[T | Exception], None]) -> None:
        """Runs `work` in a thread. The loop later calls `done` with its result or its failure."""

        def attempt() -> None:
            try:
                self._outcomes.put(partial(done, work()))
            except (BoxcarError, OSError) as error:
                self._outcomes.put(partial(done, error))
            except Exception as error:  # noqa: BLE001
                self._outcomes.put(partial(_raise, error))

        threading.Thread(target=attempt, daemon=True).start()

    def finish_one(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for an outcome, and calls its `done`."""
        try:
            done = self._outcomes.get(timeout=timeout)
        except queue.Empty:
            return
        done()


def _raise(error: Exception) -> None:
    raise error

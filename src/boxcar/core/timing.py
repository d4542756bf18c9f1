"""Where one request's time goes inside the ensemble, and the buckets that it is counted in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boxcar.core.contract import STEPS

_MILLISECONDS = (1, 2, 3, 5, 7.5, 10, 15, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750)
REQUEST_BUCKETS = (*(ms / 1e3 for ms in _MILLISECONDS), 1, 1.5, 2, 3, 5, 10, 30)
STEP_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64)


class Timing(NamedTuple):
    """One request's seconds in each queue and step.

    Triton's own GPU backends report no times, so the queues around their detector are NaN.
    """

    preprocess_queue: float
    preprocess: float
    detector_queue: float
    detector: float
    postprocess_queue: float
    postprocess: float
    batch: float
    """The size of the detector's batch that held this request."""

    @classmethod
    def of(
        cls, first: Sequence[float], second: Sequence[float] | None, began: float, ended: float
    ) -> Timing:
        """Computes the times from the steps' readings of the monotonic clock.

        `first` is the tensor `PREPROCESS_TIMES`, and `second` is `DETECTOR_TIMES`. The last step
        ran from `began` to `ended`.
        """
        arrived, decoding, decoded = first
        before, last = (decoding - arrived, decoded - decoding), ended - began
        if second is None:
            return cls(*before, math.nan, began - decoded, math.nan, last, math.nan)
        running, ran, batch = second
        return cls(*before, running - decoded, ran - running, began - ran, last, batch)

    def parts(self) -> Iterator[tuple[str, str, float]]:
        """Yields each known time as "queue" or "step", the step's name, and the seconds."""
        for index, seconds in enumerate(self[:-1]):
            if 0 <= seconds < math.inf:
                yield "step" if index % 2 else "queue", STEPS[index // 2], seconds

    def named(self) -> Iterator[tuple[str, float]]:
        """Yields each known time, in order, with the name of its field."""
        for kind, step, seconds in self.parts():
            yield f"{step}_queue" if kind == "queue" else step, seconds

"""How much other work disturbed a run."""

from collections.abc import Iterable

import numpy as np

from boxcar.measure.probe.baseline import QUIET_PERCENTILE
from boxcar.measure.probe.layers import ECHO, JPEG_DECODE, LIVE
from boxcar.measure.probe.run import Report
from boxcar.measure.probe.series import Series

# A round's mean is 1.1 times the lower quartile on a quiet machine, and 2 with no core free.
_DISTURBED_RATIO, _MAX_DISTURBED_SHARE = 1.5, 0.25


def is_noisy(every: Iterable[Series]) -> bool:
    """Whether other work on either machine delayed many of the rounds.

    The echo and the health route are left out. They take microseconds, and vary as much on a quiet
    machine.
    """
    for series in (each for each in every if each.name not in (ECHO, LIVE)):
        usual = np.percentile(series.samples, QUIET_PERCENTILE)
        if series.name == JPEG_DECODE and series.client_cpu_ms:
            # A steady load slows every sample alike, but not the CPU time that they take.
            usual = min(usual, np.median(series.client_cpu_ms) / 1e3)
        # A round's first request finds its processes asleep, on any machine.
        means = np.array([np.mean(block[1:] or block) for block in series.blocks])
        if np.mean(means > _DISTURBED_RATIO * usual) > _MAX_DISTURBED_SHARE:
            return True
    return False


def background_ms(report: Report) -> dict[str, float]:
    """The CPU time that the server spends on other things during one request of each layer."""
    typical = {each.name: np.median([np.mean(b) for b in each.blocks]) for each in report.layers}
    gap_ms = report.condition.gap_ms
    return {name: float(report.idle_cores * (gap_ms + s * 1e3)) for name, s in typical.items()}

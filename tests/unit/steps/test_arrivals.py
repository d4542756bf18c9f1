"""The estimate of a request's arrival, against a simulated queue that knows it."""

import numpy as np
import pytest

from boxcar.steps.arrivals import Arrivals

SERVICE = 0.01


def waits(arrived):
    """True and estimated. As in the step, the queue is read at most four times a second."""
    arrivals, free, read_at, pairs = Arrivals(1), -1.0, -1.0, []
    for number, at in enumerate(arrived):
        now = max(at, free)
        arrivals.take(now)
        if at < free and now - read_at > 0.25:
            read_at = now
            arrivals.saw(int(np.searchsorted(arrived, now, "right")) - number - 1, now)
        pairs.append((now - at, now - arrivals.latest()))
        arrivals.idle_since = free = now + SERVICE
    return np.transpose(pairs)


@pytest.mark.parametrize(
    "arrived",
    [
        np.arange(50) * 0.1,
        np.repeat([0, 5.0], 100),
        np.concatenate([np.zeros(16), 0.005 + np.arange(500) * SERVICE]),
    ],
    ids=["idle", "bursts", "steady queue"],
)
def test_it_is_within_two_images_time(arrived):
    true, estimated = waits(arrived)
    assert abs(np.percentile(true, 99) - np.percentile(estimated, 99)) <= 2 * SERVICE
    assert abs(true.mean() - estimated.mean()) <= 0.2 * true.mean() + 1e-9

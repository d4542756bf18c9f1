"""Latencies in a few figures."""

from collections.abc import Sequence

import numpy as np

MIN_SAMPLES = {"p90": 10, "p95": 20, "p99": 100}


def latency_summary(seconds: Sequence[float]) -> dict[str, float | None]:
    """The mean, percentiles and extremes in milliseconds. Each is None if there are no samples."""
    names = ("mean", "min", "p50", "p90", "p95", "p99", "max")
    if not len(seconds):
        return dict.fromkeys(names)
    figures = (np.mean(seconds), *np.percentile(seconds, (0, 50, 90, 95, 99, 100)))
    return {
        name: round(float(figure) * 1e3, 4) for name, figure in zip(names, figures, strict=True)
    }


def supported_summary(seconds: Sequence[float]) -> dict[str, float | None]:
    """Like `latency_summary`, but a percentile is None if there are too few samples for it."""
    summary = latency_summary(seconds)
    return summary | {name: None for name, minimum in MIN_SAMPLES.items() if len(seconds) < minimum}

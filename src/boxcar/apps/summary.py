"""Latencies in a few figures."""

from collections.abc import Sequence

import numpy as np


def latency_summary(seconds: Sequence[float]) -> dict[str, float | None]:
    """Milliseconds; None for each where there are no samples."""
    names = ("mean", "min", "p50", "p90", "p95", "p99", "max")
    if not len(seconds):
        return dict.fromkeys(names)
    figures = (np.mean(seconds), *np.percentile(seconds, (0, 50, 90, 95, 99, 100)))
    return {
        name: round(float(figure) * 1e3, 4) for name, figure in zip(names, figures, strict=True)
    }

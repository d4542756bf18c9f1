"""The gateway's own histograms."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from boxcar.core.timing import BATCH_BUCKETS, REQUEST_BUCKETS, STEP_BUCKETS, Timing


class Latencies:
    """The Prometheus metrics of the gateway's requests: their outcomes, times and batch sizes."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._replies = Counter(
            "boxcar_gateway_requests", "By outcome", ("route", "status"), registry=self.registry
        )
        # Prometheus sees no increase in a series' first value, so this one starts at 0.
        self._failures = Counter("boxcar_gateway_failures", "5xx replies", registry=self.registry)
        self._request_seconds = self._histogram(
            "request_seconds", "From a request's head to its detections' last byte", REQUEST_BUCKETS
        )
        self._step_seconds = {
            "queue": self._histogram("queue_seconds", "Waiting for a step", STEP_BUCKETS, "step"),
            "step": self._histogram("step_seconds", "Time spent in a step", STEP_BUCKETS, "step"),
        }
        self._batch = self._histogram("batch_size", "The batch each image was in", BATCH_BUCKETS)

    def count_reply(self, route: str, status: int, model: str | None, seconds: float) -> None:
        self._replies.labels(route, status).inc()
        if status >= 500:
            self._failures.inc()
        if model and status == 200:
            self._request_seconds.labels(model).observe(seconds)

    def count_timing(self, model: str, timing: Timing) -> None:
        for kind, step, seconds in timing.parts():
            self._step_seconds[kind].labels(model, step).observe(seconds)
        if timing.batch >= 1:
            self._batch.labels(model).observe(timing.batch)

    def _histogram(
        self, name: str, meaning: str, bounds: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            f"boxcar_gateway_{name}",
            meaning,
            ("model", *labels),
            buckets=bounds,
            registry=self.registry,
        )

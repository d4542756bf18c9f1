"""The streams' tallies, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from boxcar.apps.streams.events import Events
from boxcar.apps.streams.manager import Streams

_SERIES = {
    "up": (GaugeMetricFamily, "up", "1 while its frames arrive and are detected"),
    "fps": (GaugeMetricFamily, "fps", "Frames detected a second, over the last five"),
    "lag_seconds": (GaugeMetricFamily, "lag_seconds", "From the last frame's capture to its event"),
    "pending": (GaugeMetricFamily, "frames_pending", "Read, and not yet published or dropped"),
    "read": (CounterMetricFamily, "frames_read", "Frames read from its source"),
    "published": (CounterMetricFamily, "frames_published", "Frames whose event went out"),
    "reconnects": (CounterMetricFamily, "reconnects", "Times its source was lost or not reached"),
}


class _Snapshot:
    def __init__(self, streams: Streams, events: Events) -> None:
        self._redis = events.redis
        self._statuses: dict[str, dict[str, Any]] = {
            name: runner.tally.to_dict() | {"up": runner.tally.up}
            for name, runner in streams.runners.items()
        }

    def collect(self) -> Iterator[Metric]:
        for key, (kind, name, meaning) in _SERIES.items():
            family = kind(f"boxcar_stream_{name}", meaning, labels=["stream"])
            for stream, status in self._statuses.items():
                if status[key] is not None:
                    family.add_metric([stream], float(status[key]))
            yield family
        dropped = CounterMetricFamily(
            "boxcar_stream_frames_dropped", "Frames with no event", labels=["stream", "cause"]
        )
        for stream, status in self._statuses.items():
            for cause, count in status["dropped"].items():
                dropped.add_metric([stream, cause], count)
        yield dropped
        if redis := self._redis:
            yield GaugeMetricFamily("boxcar_redis_up", "1 while it answers", redis.error is None)
            yield GaugeMetricFamily("boxcar_redis_buffered", "Events waiting", redis.buffered)


def metrics_reply(streams: Streams, events: Events) -> Response:
    text = generate_latest(_Snapshot(streams, events))
    return Response(text, media_type="text/plain; version=0.0.4")

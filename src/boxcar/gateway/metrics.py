"""The streams' tallies, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from boxcar.streams.manager import Streams
from boxcar.streams.publisher import Publisher

_SERIES = {
    "up": (GaugeMetricFamily, "up", "1 while its frames arrive and are detected"),
    "fps": (GaugeMetricFamily, "fps", "Frames detected a second, over the last five"),
    "lag_seconds": (GaugeMetricFamily, "lag_seconds", "From the last frame's capture to its event"),
    "pending": (GaugeMetricFamily, "frames_pending", "Read, and not yet published or dropped"),
    "read": (CounterMetricFamily, "frames_read", "Frames read from its source"),
    "published": (CounterMetricFamily, "frames_published", "Frames whose event went out"),
    "still": (CounterMetricFamily, "frames_still", "Frames that kept an earlier frame's objects"),
    "reconnects": (CounterMetricFamily, "reconnects", "Times its source was lost or not reached"),
}


class _Snapshot:
    def __init__(self, streams: Streams, publisher: Publisher) -> None:
        self._outboxes = publisher.outboxes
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
        for outbox in self._outboxes:
            prefix = f"boxcar_{outbox.sink.name}"
            yield GaugeMetricFamily(f"{prefix}_up", "1 while it answers", outbox.error is None)
            yield GaugeMetricFamily(f"{prefix}_buffered", "Events waiting", outbox.buffered)


def metrics_reply(streams: Streams, publisher: Publisher) -> Response:
    text = generate_latest(_Snapshot(streams, publisher))
    return Response(text, media_type="text/plain; version=0.0.4")

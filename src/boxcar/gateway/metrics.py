"""The streams' tallies, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response

from boxcar.gateway.latencies import Latencies
from boxcar.streams.manager import Streams
from boxcar.streams.stages.counts import ZONE_EVENTS

_SERIES = {
    "up": (GaugeMetricFamily, "up", "1 while its frames arrive and are detected"),
    "fps": (GaugeMetricFamily, "fps", "Frames detected a second, over the last five"),
    "lag_seconds": (GaugeMetricFamily, "lag_seconds", "From the last frame's capture to its event"),
    "idle_seconds": (GaugeMetricFamily, "idle_seconds", "Since a frame was last detected"),
    "pending": (GaugeMetricFamily, "frames_pending", "Read, and not yet published or dropped"),
    "read": (CounterMetricFamily, "frames_read", "Frames read from its source"),
    "published": (CounterMetricFamily, "frames_published", "Frames whose event went out"),
    "quiet": (CounterMetricFamily, "frames_quiet", "Frames not published, as nothing happened"),
    "still": (CounterMetricFamily, "frames_still", "Frames that kept an earlier frame's objects"),
    "failed_crops": (CounterMetricFamily, "crops_failed", "Crops of tracks that got no answer"),
    "reconnects": (CounterMetricFamily, "reconnects", "Times its source was lost or not reached"),
}


class _StreamCollector:
    """A Prometheus collector over the streams' statuses, as they are when it is made."""

    def __init__(self, streams: Streams) -> None:
        self._outboxes = streams.outputs.publisher.outboxes
        self._store = streams.outputs.publisher.store
        self._statuses: dict[str, dict[str, Any]] = {
            name: runner.reporter.status() | {"up": runner.tally.up}
            for name, runner in streams.runners.items()
        }

    def collect(self) -> Iterator[Metric]:
        for key, (kind, name, meaning) in _SERIES.items():
            family = kind(f"boxcar_stream_{name}", meaning, labels=["stream"])
            for stream, status in self._statuses.items():
                if status[key] is not None:
                    family.add_metric([stream], float(status[key]))
            yield family
        yield from self._by_cause()
        yield from self._by_place()
        yield from self._of_store()
        for outbox in self._outboxes:
            prefix = f"boxcar_{outbox.sink.name}"
            yield GaugeMetricFamily(f"{prefix}_up", "1 while it answers", outbox.error is None)
            yield GaugeMetricFamily(f"{prefix}_buffered", "Events waiting", outbox.cursor.waiting)
            yield CounterMetricFamily(f"{prefix}_delivered", "Events taken", outbox.delivered)
            yield CounterMetricFamily(f"{prefix}_dropped", "Events lost", outbox.cursor.dropped)

    def _of_store(self) -> Iterator[Metric]:
        store = self._store
        yield GaugeMetricFamily("boxcar_store_up", "1 while it is written", store.error is None)
        yield GaugeMetricFamily("boxcar_store_bytes", "The event store's size", store.used)
        labels = ["what", "cause"]
        dropped = CounterMetricFamily("boxcar_store_dropped", "Rows given up", labels=labels)
        for key, count in store.dropped.items():
            dropped.add_metric(key, count)
        yield dropped

    def _by_cause(self) -> Iterator[Metric]:
        dropped = _counter("stream_frames_dropped", "Frames with no event", "cause")
        stored = _counter("stream_frames_stored", "Frames given to a store", "store", "outcome")
        for stream, status in self._statuses.items():
            for cause, count in status["dropped"].items():
                dropped.add_metric([stream, cause], count)
            for store, outcomes in status["stored"].items():
                for outcome, count in outcomes.items():
                    stored.add_metric([stream, store, outcome], count)
        yield from (dropped, stored)

    def _by_place(self) -> Iterator[Metric]:
        inside = GaugeMetricFamily("boxcar_zone_occupancy", "Now inside", labels=["stream", "zone"])
        events = _counter("zone_events", "Visits that began, lasted and ended", "zone", "type")
        crossings = _counter("line_crossings", "Objects that crossed", "line", "direction")
        for stream, status in self._statuses.items():
            for zone, counts in status["zones"].items():
                inside.add_metric([stream, zone], counts["occupancy"])
                for kind in ZONE_EVENTS:
                    events.add_metric([stream, zone, kind], counts[kind])
            for line, counts in status["lines"].items():
                for direction, count in counts.items():
                    crossings.add_metric([stream, line, direction], count)
        yield from (inside, events, crossings)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"boxcar_{name}", meaning, labels=["stream", *labels])


def metrics_reply(streams: Streams, latencies: Latencies) -> Response:
    text = generate_latest(_StreamCollector(streams)) + generate_latest(latencies.registry)
    return Response(text, media_type="text/plain; version=0.0.4")

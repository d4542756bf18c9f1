"""boxcar's own counters and histograms, on Triton's metrics port."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import threading
import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate

import triton_python_backend_utils as pb_utils

from boxcar.core.timing import BATCH_BUCKETS, REQUEST_BUCKETS, STEP_BUCKETS, Timing

_COUNTERS = {
    "boxcar_decode_seconds_total": "Time spent decoding and resizing accepted images",
    "boxcar_images_total": "Images accepted",
    "boxcar_refusals_total": "Requests refused, by cause",
    "boxcar_cut_images_total": "Images that had more candidates than the graph can give",
    "boxcar_crops_total": "Crops that a pipeline's models were sent, by stage",
    "boxcar_left_out_total": "Objects that were past a pipeline's limit on crops",
    "boxcar_detections_total": "Objects returned",
    "boxcar_class_detections_total": "Objects returned, by class",
    "boxcar_class_score_total": "The sum of their scores, by class",
}
_HISTOGRAMS: dict[str, tuple[str, Sequence[float]]] = {
    "boxcar_request_seconds": ("From the first queue to the end of the last step", REQUEST_BUCKETS),
    "boxcar_queue_seconds": ("Time spent waiting for a step", STEP_BUCKETS),
    "boxcar_step_seconds": ("Time spent in a step", STEP_BUCKETS),
    "boxcar_batch_size": ("The batch that each image was in", BATCH_BUCKETS),
    "boxcar_score": ("Scores of the objects returned", [tenth / 10 for tenth in range(1, 10)]),
}
_FLUSH_SECONDS = 1.0
_MAX_CLASSES, _OTHER_CLASSES = 100, b"(others)"

_Labels = tuple[tuple[str, str], ...]
_Key = tuple[str, _Labels]
# Prometheus sees no increase in a series' first value, so those that alerts watch start at 0.
_WATCHED: tuple[_Key, ...] = (("boxcar_images_total", ()), ("boxcar_cut_images_total", ()))


class StepMetrics:
    """A step's metrics. It counts locally, and a thread sends the counts to Triton once a second.

    Each update is a round trip to Triton, and Triton's own histograms would take one for every
    value. So a histogram is sent as the counters that make it up, which Prometheus queries in the
    same way.
    """

    def __init__(self, model: str, classes: Collection[str] | None = None) -> None:
        """If `classes` are given, only those are counted by name."""
        self._model = model
        self._named = None if classes is None else {each.encode() for each in classes}
        self._totals: dict[_Key, float] = {}
        self._histograms: dict[_Key, list[float]] = {}
        """The count in each bucket alone, then the sum."""
        self._classes: dict[bytes, list[float]] = {}
        self._counting = threading.Lock()
        self._sent: dict[_Key, float] = {}
        self._families: dict[str, pb_utils.MetricFamily] = {}
        self._metrics: dict[_Key, pb_utils.Metric] = {}
        self._closing = threading.Event()
        self._flusher = threading.Thread(target=self._flush_regularly, daemon=True)
        try:
            for key in _WATCHED:
                self._metric(key)
        except pb_utils.TritonModelException:
            return  # this Triton runs with metrics off
        self._flusher.start()

    def count_refusal(self, cause: str) -> None:
        self._add("boxcar_refusals_total", 1, ("cause", cause))

    def count_image(self, seconds: float) -> None:
        self._add("boxcar_decode_seconds_total", seconds)
        self._add("boxcar_images_total", 1)

    def count_cut(self) -> None:
        self._add("boxcar_cut_images_total", 1)

    def count_crops(self, stage: str, crops: int) -> None:
        self._add("boxcar_crops_total", crops, ("stage", stage))

    def count_left_out(self, objects: int) -> None:
        self._add("boxcar_left_out_total", objects)

    def count_detections(self, labels: Iterable[bytes], scores: Sequence[float]) -> None:
        self._add("boxcar_detections_total", len(scores))
        with self._counting:
            for label, score in zip(labels, scores, strict=True):
                fits = label in self._classes or len(self._classes) < _MAX_CLASSES
                fits = fits and (self._named is None or label in self._named)
                own = self._classes.setdefault(label if fits else _OTHER_CLASSES, [0, 0])
                own[0] += 1
                own[1] += score
                self._observe("boxcar_score", score)

    def count_timing(self, timing: Timing) -> None:
        whole = 0.0
        with self._counting:
            for kind, step, seconds in timing.parts():
                self._observe(f"boxcar_{kind}_seconds", seconds, ("step", step))
                whole += seconds
            self._observe("boxcar_request_seconds", whole)
            if timing.batch >= 1:
                self._observe("boxcar_batch_size", timing.batch)

    def close(self) -> None:
        self._closing.set()
        if self._flusher.is_alive():
            self._flusher.join()
        self._metrics.clear()  # Triton wants each metric gone before its family

    def _add(self, name: str, amount: float, *labels: tuple[str, str]) -> None:
        with self._counting:
            self._totals[name, labels] = self._totals.get((name, labels), 0) + amount

    def _observe(self, name: str, value: float, *labels: tuple[str, str]) -> None:
        bounds = _HISTOGRAMS[name][1]
        if (counts := self._histograms.get((name, labels))) is None:
            counts = self._histograms[name, labels] = [0] * (len(bounds) + 2)
        counts[bisect_left(bounds, value)] += 1
        counts[-1] += value

    def _series(self) -> Iterator[tuple[_Key, float]]:
        yield from self._totals.items()
        for label, (count, scores) in self._classes.items():
            own = (("class", label.decode()),)
            yield ("boxcar_class_detections_total", own), count
            yield ("boxcar_class_score_total", own), scores
        for (name, labels), counts in self._histograms.items():
            bounds = [*(f"{bound:g}" for bound in _HISTOGRAMS[name][1]), "+Inf"]
            for bound, count in zip(bounds, accumulate(counts[:-1]), strict=True):
                yield (f"{name}_bucket", (*labels, ("le", bound))), count
            yield (f"{name}_count", labels), sum(counts[:-1])
            yield (f"{name}_sum", labels), counts[-1]

    def _flush_regularly(self) -> None:
        while not self._closing.wait(_FLUSH_SECONDS):
            with self._counting:
                series = list(self._series())
            for key, total in series:
                if total > self._sent.get(key, -1):
                    self._metric(key).increment(total - self._sent.get(key, 0))
                    self._sent[key] = total
                    time.sleep(0)  # a round trip holds Python's lock, which a request may want

    def _metric(self, key: _Key) -> pb_utils.Metric:
        name, labels = key
        if name not in self._families:
            meaning = _COUNTERS.get(name) or _HISTOGRAMS[name.rpartition("_")[0]][0]
            family = pb_utils.MetricFamily
            self._families[name] = family(name=name, description=meaning, kind=family.COUNTER)
        if key not in self._metrics:
            own = {"model": self._model, **dict(labels)}
            self._metrics[key] = self._families[name].Metric(labels=own)
        return self._metrics[key]

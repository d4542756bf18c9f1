"""boxcar's own counters, on Triton's metrics port."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import os
import threading

import triton_python_backend_utils as pb_utils

from boxcar.core.contract import RESTARTS_VARIABLE
from boxcar.core.errors import AbandonedError, OverloadedError, RequestError

_DESCRIPTIONS = {
    "boxcar_decode_seconds_total": "Time spent decoding and resizing accepted images",
    "boxcar_images_total": "Images accepted",
    "boxcar_refusals_total": "Requests refused, by cause",
    "boxcar_detections_total": "Objects returned",
}
_CAUSES = ((RequestError, "option"), (OverloadedError, "overload"), (AbandonedError, "abandoned"))
_FLUSH_SECONDS = 1.0

_Key = tuple[str, str]  # a family's name, and a cause or nothing


class StepMetrics:
    """Each update is a round trip to Triton, so counts gather here and go over once a second."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._totals: dict[_Key, float] = {}
        self._counting = threading.Lock()
        self._sent: dict[_Key, float] = {}
        self._metrics: dict[_Key, pb_utils.Metric] = {}
        self._closing = threading.Event()
        self._flusher = threading.Thread(target=self._flush_regularly, daemon=True)
        family = pb_utils.MetricFamily
        try:
            self._families = {
                name: family(name=name, description=description, kind=family.COUNTER)
                for name, description in _DESCRIPTIONS.items()
            }
            self._restart_family = family(
                name="boxcar_restarts", description="Times Triton was restarted", kind=family.GAUGE
            )
            self._restarts = self._restart_family.Metric(labels={})
            self._restarts.set(int(os.environ.get(RESTARTS_VARIABLE, 0)))
        except pb_utils.TritonModelException:
            return  # this Triton runs with metrics off
        self._flusher.start()

    def count_refusal(self, error: BaseException) -> None:
        cause = next((cause for kind, cause in _CAUSES if isinstance(error, kind)), None)
        if cause:
            self._add(("boxcar_refusals_total", getattr(error, "cause", cause)), 1)

    def count_image(self, seconds: float) -> None:
        self._add(("boxcar_decode_seconds_total", ""), seconds)
        self._add(("boxcar_images_total", ""), 1)

    def count_detections(self, count: int) -> None:
        self._add(("boxcar_detections_total", ""), count)

    def close(self) -> None:
        self._closing.set()
        if self._flusher.is_alive():
            self._flusher.join()
        self._metrics.clear()  # Triton wants each metric gone before its family
        self.__dict__.pop("_restarts", None)

    def _add(self, key: _Key, amount: float) -> None:
        with self._counting:
            self._totals[key] = self._totals.get(key, 0) + amount

    def _flush_regularly(self) -> None:
        while not self._closing.wait(_FLUSH_SECONDS):
            for key, total in self._totals.copy().items():
                if key not in self._metrics:
                    name, cause = key
                    labels = {"model": self._model} | ({"cause": cause} if cause else {})
                    self._metrics[key] = self._families[name].Metric(labels=labels)
                if unsent := total - self._sent.get(key, 0):
                    self._metrics[key].increment(unsent)
                    self._sent[key] = total

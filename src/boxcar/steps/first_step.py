"""What becomes of an image that reaches the first step: refused, decoded now, or put in a line."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxcar.core.arrays import Outputs
from boxcar.core.contract import PREPROCESS_TIMES
from boxcar.core.errors import BoxcarError
from boxcar.core.manifest import Manifest
from boxcar.steps.abandonment import Abandonment
from boxcar.steps.admission import Admission
from boxcar.steps.apart import preprocess_apart
from boxcar.steps.arrivals import Arrivals
from boxcar.steps.byte_budget import ByteBudget
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.slow_images import HUGE_SECONDS, SLOW_SECONDS, SlowImages
from boxcar.steps.triton_server import Lengths, queue_lengths, served_name
from boxcar.steps.vitals import Outage

T = TypeVar("T")


class FirstStep:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        batching = manifest.batching
        self._folder, self._name = folder, served_name(folder)
        self._preprocess = Preprocessor(manifest)
        self._admission = Admission(batching, self._lengths, input_bytes=manifest.queued_bytes)
        self._budget = ByteBudget(batching, self._lengths)
        self._arrivals = Arrivals(batching.preprocess_instances)
        self._slow = SlowImages(batching, folder)
        self._abandonment = Abandonment()
        self._outage = Outage(self._name, folder.name)
        self._metrics = StepMetrics(self._name)

    def __call__(self, read_payload: Callable[[], bytes]) -> Outputs | Future[Outputs]:
        self._arrivals.take(time.monotonic())
        try:
            return self._counting_refusals(partial(self._admit, read_payload))
        finally:
            self._arrivals.idle_since = time.monotonic()

    def close(self) -> None:
        self._slow.close()
        self._metrics.close()

    def _admit(self, read_payload: Callable[[], bytes]) -> Outputs | Future[Outputs]:
        self._outage.check()
        with self._admission:
            payload = read_payload()
            image, size = self._preprocess.open(payload), len(payload)
            decode = partial(self._decode, size, self._arrivals.latest())
            usual = partial(decode, partial(self._preprocess.finish, image))
            if image.seconds <= SLOW_SECONDS:
                self._budget.admit(max(size, 3 * image.pixels))
                return usual()
            if image.seconds <= HUGE_SECONDS:
                return self._slow.large.join(size, partial(self._counting_refusals, usual))
            apart = partial(decode, partial(preprocess_apart, self._folder, payload))
            return self._slow.huge.join(size, partial(self._in_a_slot, apart))

    def _in_a_slot(self, work: Callable[[], Outputs]) -> Outputs:
        with self._slow.huge_slot():
            return self._counting_refusals(work)

    def _counting_refusals(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except BoxcarError as error:
            self._metrics.count_refusal(error)
            raise

    def _decode(self, size: int, arrived: float, work: Callable[[], Outputs]) -> Outputs:
        self._abandonment.check(size)
        started = time.monotonic()
        outputs = work()
        ended = time.monotonic()
        self._metrics.count_image(ended - started)
        return {**outputs, PREPROCESS_TIMES: np.array([arrived, started, ended])}

    def _lengths(self) -> Lengths | None:
        if lengths := queue_lengths(self._name):
            self._arrivals.saw(lengths[0], time.monotonic())
        return lengths

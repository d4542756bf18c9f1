"""What becomes of an image that reaches the first step: refused, decoded now, or put in a line."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from boxcar.core.arrays import Outputs
from boxcar.core.errors import BoxcarError
from boxcar.core.manifest import Manifest
from boxcar.steps.abandonment import Abandonment
from boxcar.steps.admission import Admission
from boxcar.steps.apart import preprocess_apart
from boxcar.steps.byte_budget import ByteBudget
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.slow_images import HUGE_SECONDS, SLOW_SECONDS, SlowImages
from boxcar.steps.triton_server import queue_lengths


class FirstStep:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        batching, lengths = manifest.batching, partial(queue_lengths, manifest.name)
        self._folder = folder
        self._preprocess = Preprocessor(manifest)
        self._admission = Admission(batching, lengths, input_bytes=manifest.queued_bytes)
        self._budget = ByteBudget(batching, lengths)
        self._slow = SlowImages(batching, folder)
        self._abandonment = Abandonment()
        self._metrics = StepMetrics(manifest.name)

    def __call__(self, read_payload: Callable[[], bytes]) -> Outputs | Future[Outputs]:
        try:
            with self._admission:
                payload = read_payload()
                image = self._preprocess.open(payload)
                size = len(payload)
                if image.seconds <= SLOW_SECONDS:
                    self._budget.admit(max(size, 3 * image.pixels))
                    return self._decode(size, partial(self._preprocess.finish, image))
                if image.seconds <= HUGE_SECONDS:
                    work = partial(self._in_line, size, partial(self._preprocess.finish, image))
                    return self._slow.large.join(size, work)
                return self._slow.huge.join(size, partial(self._huge, payload))
        except BoxcarError as error:
            self._metrics.count_refusal(error)
            raise

    def close(self) -> None:
        self._slow.close()
        self._metrics.close()

    def _huge(self, payload: bytes) -> Outputs:
        with self._slow.huge_slot():
            return self._in_line(len(payload), partial(preprocess_apart, self._folder, payload))

    def _in_line(self, size: int, work: Callable[[], Outputs]) -> Outputs:
        try:
            return self._decode(size, work)
        except BoxcarError as error:
            self._metrics.count_refusal(error)
            raise

    def _decode(self, size: int, work: Callable[[], Outputs]) -> Outputs:
        self._abandonment.check(size)
        started = time.perf_counter()
        outputs = work()
        self._metrics.count_image(time.perf_counter() - started)
        return outputs

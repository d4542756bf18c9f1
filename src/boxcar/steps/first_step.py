"""Decoding each image at once or aside, so that slow ones hold up no quick one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from boxcar.core.arrays import Outputs
from boxcar.core.contract import PREPROCESS_TIMES
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ImageError, RequestError
from boxcar.core.geometry import Region
from boxcar.core.manifest import Manifest
from boxcar.steps.apart import preprocess_apart
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor

_MAX_SECONDS_AT_ONCE, MAX_SECONDS_IN_A_THREAD = 0.015, 0.4


class FirstStep:
    def __init__(self, folder: Path, manifest: Manifest, name: str) -> None:
        cores, instances = usable_cores(), manifest.batching.preprocess_instances
        self._folder, self._preprocess = folder, Preprocessor(manifest)
        # It takes twice its share of the cores, as Triton does not hand requests to instances
        # evenly.
        self._large = ThreadPoolExecutor(min(cores, 2 * math.ceil(cores / instances)), "large")
        self._huge = ThreadPoolExecutor(1, "huge")
        self._metrics = StepMetrics(name)

    def __call__(
        self, read: Callable[[], tuple[bytes, Region, float]]
    ) -> Outputs | Future[Outputs]:
        """`read` gives the image, the part to detect in, and when its request arrived."""
        with self._counting_refusals():
            payload, region, arrived = read()
            image = self._preprocess.open(payload, region)
        if image.seconds > MAX_SECONDS_IN_A_THREAD:
            apart = partial(preprocess_apart, self._folder, payload, region)
            return self._huge.submit(self._decode, apart, arrived)
        finish = partial(self._preprocess.finish, image, region)
        if image.seconds > _MAX_SECONDS_AT_ONCE:
            return self._large.submit(self._decode, finish, arrived)
        return self._decode(finish, arrived)

    def close(self) -> None:
        self._large.shutdown()
        self._huge.shutdown()
        self._metrics.close()

    def _decode(self, work: Callable[[], Outputs], arrived: float) -> Outputs:
        started = time.monotonic()
        with self._counting_refusals():
            outputs = work()
        ended = time.monotonic()
        self._metrics.count_image(ended - started)
        return {**outputs, PREPROCESS_TIMES: np.array([[arrived, started, ended]])}

    @contextmanager
    def _counting_refusals(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            self._metrics.count_refusal(error.cause if isinstance(error, ImageError) else "option")
            raise

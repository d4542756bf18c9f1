"""The first step's threads, which keep a costly image from delaying a cheaper one."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxcar.core.arrays import Outputs
from boxcar.core.contract import PREPROCESS_TIMES
from boxcar.core.cores import usable_cores
from boxcar.core.errors import ImageError, RequestError
from boxcar.core.geometry import Bounds, Region
from boxcar.core.manifest import Manifest
from boxcar.steps.decode_process import preprocess_in_new_process
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor
from boxcar.vision.cost import Cost


class ImageRequest(NamedTuple):
    """What the first step reads from a request."""

    payload: bytes
    region: Region
    arrived: float
    window: Bounds | None = None


class FirstStep:
    """Decodes and resizes each request's image, and counts it. `preprocess/model.py` calls it.

    A small image is decoded in the caller's thread. Each higher `Cost` has a thread pool of its
    own, so an image waits only behind its like. A huge image's thread starts a process for it.
    """

    def __init__(self, folder: Path, manifest: Manifest, name: str) -> None:
        cores, instances = usable_cores(), manifest.batching.preprocess_instances
        self._folder, self._preprocess = folder, Preprocessor(manifest)
        # Twice its share of the cores, as Triton does not spread requests over instances evenly.
        threads = min(cores, 2 * math.ceil(cores / instances))
        self._pools = {
            Cost.MEDIUM: ThreadPoolExecutor(threads, "medium"),
            Cost.LARGE: ThreadPoolExecutor(threads, "large"),
            Cost.HUGE: ThreadPoolExecutor(1, "huge"),
        }
        self._metrics = StepMetrics(name)

    def __call__(self, read: Callable[[], ImageRequest]) -> Outputs | Future[Outputs]:
        with self._counting_refusals():
            payload, region, arrived, window = read()
            image = self._preprocess.open(payload, region)
        work = partial(self._preprocess.finish, image, region)
        if image.cost is Cost.SMALL:
            return self._decode(work, arrived, window)
        if image.cost is Cost.HUGE:
            work = partial(preprocess_in_new_process, self._folder, payload, region)
        return self._pools[image.cost].submit(self._decode, work, arrived, window)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown()
        self._metrics.close()

    def _decode(
        self, work: Callable[[], Outputs], arrived: float, window: Bounds | None
    ) -> Outputs:
        started = time.monotonic()
        with self._counting_refusals():
            outputs = self._preprocess.within(work(), window)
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

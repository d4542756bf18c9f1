"""What a pipeline's last step does with a request, once the first detector's objects are known."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import cv2
import numpy as np

from boxcar.core.arrays import Outputs, Pixels
from boxcar.core.contract import OVERLOADED
from boxcar.core.detections import detections_from, tensors_of
from boxcar.core.errors import OverloadedError
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import NOTHING, TEST_CROPS, GivenObject
from boxcar.steps.calls import Calls
from boxcar.steps.first_step import MAX_SECONDS_IN_A_THREAD
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.second_stages import SecondStages
from boxcar.vision.decode import open_image
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.tasks.registry import outputs_of

_REQUESTS_AT_ONCE = 32


class PipelineStep:
    """Each request has a thread, so that one which waits for many crops holds up no other."""

    def __init__(self, name: str, version: int, manifest: Manifest, metrics: StepMetrics) -> None:
        cv2.setNumThreads(1)
        lift_pillow_limit()
        self._manifest, self._metrics = manifest, metrics
        self._has_masks = any(spec.name == "masks" for spec in outputs_of(manifest))
        self._calls = Calls(name, version, manifest, metrics.count_crops)
        self._stages = SecondStages(manifest, self._calls)
        self._threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "request")
        self._room = threading.Semaphore(_REQUESTS_AT_ONCE + manifest.batching.max_queue)
        self._huge = threading.Lock()  # one huge image is held at a time

    def start(self, work: Callable[[], Outputs]) -> Future[Outputs]:
        if not self._room.acquire(blocking=False):
            raise OverloadedError(OVERLOADED)
        future = self._threads.submit(work)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def __call__(self, first: Outputs, payload: bytes, look_at: str, masks: bool) -> Outputs:
        """From the first detector's outputs to the pipeline's."""
        given = None if look_at in ("", NOTHING, TEST_CROPS) else GivenObject.parse(look_at)
        if look_at == TEST_CROPS:
            self._stages.try_models()
        with ExitStack() as held:

            @cache
            def image() -> Pixels:
                opened = open_image(payload, self._manifest.limits, stretch=True)
                if opened.seconds > MAX_SECONDS_IN_A_THREAD:
                    held.enter_context(self._huge)
                picture = opened.decode()
                if picture.is_shrunk and opened.seconds <= MAX_SECONDS_IN_A_THREAD:
                    held.enter_context(self._huge)  # a few bytes may stand for any size
                return picture.whole_pixels()

            found = detections_from(first, self._manifest.name)
            found = self._stages(found, None if look_at == NOTHING else image, masks, given)
        if found.left_out is not None and found.left_out.any():
            self._metrics.count_left_out(int(found.left_out.sum()))
        unmasked = {"masks": np.full(len(found), b"", object)} if self._has_masks else {}
        return unmasked | tensors_of(found)

    def close(self) -> None:
        self._calls.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

"""What a pipeline does with a request, once the first detector's objects are known."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cache

import cv2
import numpy as np

from boxcar.core.arrays import Outputs, Pixels
from boxcar.core.detections import Detections, detections_from, tensors_of
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import SKIP_STAGES, TEST_STAGES
from boxcar.steps.calls import Calls
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.request_threads import RequestThreads
from boxcar.steps.second_stages import SecondStages
from boxcar.vision.cost import Cost
from boxcar.vision.crop_request import CropRequest
from boxcar.vision.decode import open_image
from boxcar.vision.other_formats import lift_pillow_limit
from boxcar.vision.tasks.registry import outputs_of


class PipelineStep:
    """Runs a pipeline's second stages, for the last step and for the step that takes crops.

    Each request has a thread, so that one which waits for many crops delays no other. The number of
    requests is bounded, and only one huge image is decoded at a time.
    """

    def __init__(self, name: str, version: int, manifest: Manifest, metrics: StepMetrics) -> None:
        cv2.setNumThreads(1)
        lift_pillow_limit()
        self._manifest, self._metrics = manifest, metrics
        self._has_masks = any(spec.name == "masks" for spec in outputs_of(manifest))
        self._calls = Calls(name, version, manifest, metrics.count_crops)
        self._stages = SecondStages(manifest, self._calls)
        self._threads = RequestThreads(manifest.batching.max_queue)
        self._huge = threading.Lock()  # one huge image is held at a time

    def start(self, work: Callable[[], Outputs]) -> Future[Outputs]:
        return self._threads.start(work)

    def on_image(
        self, first: Outputs, payload: bytes, stages: str, masks: bool, manifest: Manifest
    ) -> Outputs:
        """Adds the stages' outputs to the first detector's.

        `stages` is the request's parameter, and `manifest` has the request's phrases, if any.
        """
        if stages == TEST_STAGES:
            self._stages.try_models()
        with ExitStack() as held:

            @cache
            def image() -> Pixels:
                opened = open_image(payload, self._manifest.limits, stretch=True)
                if opened.cost is Cost.HUGE:
                    held.enter_context(self._huge)
                picture = opened.decode()
                if picture.is_shrunk and opened.cost is not Cost.HUGE:
                    held.enter_context(self._huge)  # a small shrunk frame may enlarge to any size
                return picture.whole_pixels()

            found = detections_from(first, self._manifest.name)
            found = self._stages_of(manifest)(
                found, image, masks, {} if stages == SKIP_STAGES else None
            )
        return self._outputs_of(found)

    def on_crops(self, payload: bytes) -> Outputs:
        """The outputs for a `CropRequest`. Its objects are the first rows."""
        (objects, due, phrases), frame = CropRequest.decode(payload, self._manifest)
        stages = self._stages_of(self._manifest.with_phrases(phrases))
        return self._outputs_of(stages(objects, lambda: frame, masks=False, due=due))

    def _stages_of(self, manifest: Manifest) -> SecondStages:
        return self._stages if manifest is self._manifest else SecondStages(manifest, self._calls)

    def _outputs_of(self, found: Detections) -> Outputs:
        if found.left_out is not None and found.left_out.any():
            self._metrics.count_left_out(int(found.left_out.sum()))
        unmasked = {"masks": np.full(len(found), b"", object)} if self._has_masks else {}
        return unmasked | tensors_of(found)

    def close(self) -> None:
        self._calls.close()
        self._threads.close()

"""Triton's entry for the last step: filter, suppress and label one image's candidates.

In a pipeline, it then runs the second stages on the objects. A model that looks at the whole image
gets one row.
"""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import json
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Outputs
from boxcar.core.candidates import Candidates, Prototypes
from boxcar.core.contract import (
    CANDIDATES,
    DETECTOR_TIMES,
    GEOMETRY,
    IMAGE,
    PHRASE_VECTORS,
    PREPROCESS_TIMES,
    PROTOTYPES,
    TIMING,
    WANTS_TIMING_PARAMETER,
)
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.second_stage import STAGES_PARAMETER
from boxcar.core.timing import Timing
from boxcar.core.timing_file import TimingWriter
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.postprocess import CROWD, Postprocess, Postprocessor, passing_count
from boxcar.steps.requests import (
    RequestOptions,
    respond,
    served_name,
    tensor,
    times,
    version_directory,
)
from boxcar.steps.text_encoder import scored


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._manifest = manifest = Manifest.read(version_directory(args))
        self._options = RequestOptions(manifest)
        self._postprocess = Postprocessor(manifest.task, manifest.nms, manifest.labels)
        # Clients choose the phrases, so only the default ones get metrics of their own.
        named = manifest.every_label if manifest.text_encoder_sha256 else None
        self._metrics = StepMetrics(served_name(args), named)
        self._timings = TimingWriter()
        self._candidate_limit = manifest.candidate_limit
        self._prototype_strides = manifest.prototype_strides
        self._crowds = ThreadPoolExecutor(1)
        self._pipeline = self._whole_image = None
        version = int(args["model_version"])
        if manifest.whole_image:
            from boxcar.steps.whole_image_step import WholeImageStep

            self._whole_image = WholeImageStep(served_name(args), version, manifest)
        if manifest.then:
            from boxcar.steps.pipeline_step import PipelineStep

            self._pipeline = PipelineStep(served_name(args), version, manifest, self._metrics)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        return [respond(request, partial(self._answer, request)) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> Outputs | Future[Outputs]:
        began, options = time.monotonic(), self._options.of(request)
        geometry = Geometry.from_array(tensor(request, GEOMETRY)[0])
        candidates, manifest, usual = self._candidates(request), self._manifest, self._postprocess
        if manifest.text_encoder_sha256:
            candidates = Candidates(scored(candidates.rows, tensor(request, PHRASE_VECTORS)[0]))
            manifest = manifest.with_phrases(self._options.labels_of(request))
            usual = Postprocessor(manifest.task, manifest.nms, manifest.labels)
        preprocess_times = times(request, PREPROCESS_TIMES)
        detector_times = times(request, DETECTOR_TIMES)
        wants_timing = f'"{WANTS_TIMING_PARAMETER}":' in request.parameters()
        if pipeline := self._pipeline:
            payload = tensor(request, IMAGE).item()
            stages = str(json.loads(request.parameters() or "{}").get(STAGES_PARAMETER, ""))

        def finish(candidates: Candidates, postprocess: Postprocess = usual) -> Outputs:
            found = postprocess(candidates, geometry, options)
            if pipeline:
                found = pipeline.on_image(found, payload, stages, options.masks, manifest)
            self._metrics.count_detections(found["labels"], found["scores"].tolist())
            if preprocess_times:
                timing = Timing.of(preprocess_times, detector_times, began, time.monotonic())
                self._metrics.count_timing(timing)
                self._timings.write(preprocess_times[0], timing)
                if wants_timing:
                    found[TIMING] = np.array(timing, np.float32)
            return {name: values[None] for name, values in found.items()}  # a batch of one

        if self._whole_image:
            return self._whole_image.answer(request, candidates, finish)
        passing = passing_count(candidates.rows, options)
        if passing == self._candidate_limit:
            self._metrics.count_cut()
        if passing < CROWD and not pipeline:
            return finish(candidates)
        # A copy, because the request's own memory is freed when `execute` returns.
        work = partial(finish, deepcopy(candidates))
        return pipeline.start(work) if pipeline else self._crowds.submit(work)

    def _candidates(self, request: pb_utils.InferenceRequest) -> Candidates:
        rows, strides = tensor(request, CANDIDATES)[0], self._prototype_strides
        return Candidates(rows, strides and Prototypes(tensor(request, PROTOTYPES)[0], *strides))

    def finalize(self) -> None:
        self._crowds.shutdown()
        if self._pipeline:
            self._pipeline.close()
        if self._whole_image:
            self._whole_image.close()
        self._metrics.close()

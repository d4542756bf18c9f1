"""Triton's entry for a pipeline's crops: the second stages, on objects that were found earlier."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Outputs
from boxcar.core.contract import IMAGE
from boxcar.core.manifest import Manifest
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.pipeline_step import PipelineStep
from boxcar.steps.requests import respond, tensor, version_directory


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        manifest = Manifest.read(version_directory(args))
        self._metrics = StepMetrics(manifest.name)
        version = int(args["model_version"])
        self._pipeline = PipelineStep(manifest.name, version, manifest, self._metrics)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        return [respond(request, partial(self._answer, request)) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> Future[Outputs]:
        payload = tensor(request, IMAGE).item()
        return self._pipeline.start(partial(self._pipeline.on_crops, payload))

    def finalize(self) -> None:
        self._pipeline.close()
        self._metrics.close()

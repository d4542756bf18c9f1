"""Triton's entry for the first step: decode, orient and resize one image."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Array
from boxcar.core.contract import IMAGE
from boxcar.core.manifest import Manifest
from boxcar.steps.admission import Admission, queue_lengths
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.requests import RequestOptions, respond, tensor, version_directory


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        manifest = Manifest.read(version_directory(args))
        self._options = RequestOptions(manifest)
        self._preprocess = Preprocessor(manifest)
        self._admission = Admission(manifest.batching, lambda: queue_lengths(manifest.name))
        self._metrics = StepMetrics(manifest.name)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [respond(self._answer, request) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> dict[str, Array]:
        with self._metrics.decoding(), self._admission.admitted():
            self._options.of(request)  # a bad option is refused before the image costs anything
            return self._preprocess(tensor(request, IMAGE)[0])

    def finalize(self) -> None:
        self._metrics.close()

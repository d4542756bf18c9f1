"""Triton's entry for the first step: decode, orient and resize one image."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from functools import partial
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Array
from boxcar.core.contract import IMAGE
from boxcar.core.manifest import Manifest
from boxcar.steps.abandonment import Abandonment
from boxcar.steps.admission import Admission
from boxcar.steps.byte_budget import ByteBudget, Slots
from boxcar.steps.metrics import StepMetrics
from boxcar.steps.preprocess import Preprocessor
from boxcar.steps.requests import RequestOptions, respond, tensor, version_directory
from boxcar.steps.triton_server import queue_lengths


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = version_directory(args)
        manifest = Manifest.read(folder)
        batching, lengths = manifest.batching, partial(queue_lengths, manifest.name)
        budget = ByteBudget(batching, lengths, Slots(folder, batching.preprocess_instances))
        self._options = RequestOptions(manifest)
        self._preprocess = Preprocessor(manifest, budget.admitted)
        self._admission = Admission(batching, lengths, input_bytes=manifest.queued_bytes)
        self._abandonment = Abandonment()
        self._metrics = StepMetrics(manifest.name)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [respond(self._answer, request) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> dict[str, Array]:
        with self._metrics.decoding(), self._admission.admitted():
            self._options.of(request)  # a bad option is refused before the image costs anything
            payload = tensor(request, IMAGE)[0]
            self._abandonment.check(len(payload))
            return self._preprocess(payload)

    def finalize(self) -> None:
        self._metrics.close()

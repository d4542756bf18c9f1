"""Triton's entry for a detector on the CPU."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.contract import PIXELS
from boxcar.steps.cpu_detector import CpuDetector
from boxcar.steps.requests import respond, tensor, version_directory


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._detector = CpuDetector(version_directory(args))

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        with self._detector.running([tensor(request, PIXELS) for request in requests]) as answers:
            return [respond(answer) for answer in answers]

    def finalize(self) -> None:
        self._detector.close()

"""Triton's entry for a detector that boxcar's own code runs."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from functools import partial
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Array
from boxcar.core.contract import PIXELS
from boxcar.core.manifest import Manifest
from boxcar.core.options import Options
from boxcar.steps.cpu_detector import CpuDetector
from boxcar.steps.gpu_detector import GpuDetector
from boxcar.steps.requests import (
    RequestOptions,
    respond_when_done,
    tensor,
    version_directory,
)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        directory = version_directory(args)
        manifest = Manifest.read(directory)
        self._detector = (
            GpuDetector(directory, args["model_instance_name"])
            if manifest.device == "gpu"
            else CpuDetector(directory)
        )
        self._options = RequestOptions(manifest)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        answers = self._detector.start([partial(self._job, each) for each in requests])
        return list(map(respond_when_done, requests, answers))

    def _job(self, request: pb_utils.InferenceRequest) -> tuple[Array, Options]:
        return tensor(request, PIXELS), self._options.of(request)

    def finalize(self) -> None:
        self._detector.close()

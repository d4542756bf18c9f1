"""Triton's entry for the first step: decode, orient and resize one image."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from functools import partial
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.contract import IMAGE
from boxcar.core.manifest import Manifest
from boxcar.steps.first_step import FirstStep, ImageRequest
from boxcar.steps.requests import (
    RequestOptions,
    arrival_of,
    respond,
    served_name,
    tensor,
    version_directory,
    window_of,
)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        folder = version_directory(args)
        manifest = Manifest.read(folder)
        self._options = RequestOptions(manifest)
        self._step = FirstStep(folder, manifest, served_name(args))

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        return [respond(each, partial(self._step, partial(self._image, each))) for each in requests]

    def _image(self, request: pb_utils.InferenceRequest) -> ImageRequest:
        options = self._options.of(request)  # a bad one is refused before the image costs anything
        payload = tensor(request, IMAGE).item()
        return ImageRequest(payload, options.region, arrival_of(request), window_of(request))

    def finalize(self) -> None:
        self._step.close()

"""Triton's entry for a text encoder: a request's phrases become vectors."""

from __future__ import annotations  # Triton adds its classes to pb_utils only after this import

import sys
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import triton_python_backend_utils as pb_utils

# The copy of boxcar beside this file is the one it was built with, so it goes first.
sys.path.insert(0, str(Path(__file__).parent))

from boxcar.core.arrays import Outputs
from boxcar.core.manifest import GRAPH_FILE, Manifest
from boxcar.steps.phrase_cache import PhraseCache
from boxcar.steps.requests import RequestOptions, respond, version_directory
from boxcar.steps.text_encoder import TextEncoder


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        directory = version_directory(args)
        manifest = Manifest.read(directory)
        self._options = RequestOptions(manifest)
        self._cache = PhraseCache(TextEncoder(directory / GRAPH_FILE), manifest.batching.max_queue)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        return [respond(request, partial(self._answer, request)) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> Outputs | Future[Outputs]:
        return self._cache(self._options.labels_of(request))

    def finalize(self) -> None:
        self._cache.close()

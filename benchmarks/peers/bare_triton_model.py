"""Triton's entry for the bare detector: float planes in, the export's whole output out."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import triton_python_backend_utils as pb_utils

from benchmarks.peers.bare import bare_runtime
from boxcar.steps.requests import respond, tensor


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self._run = bare_runtime(*json.loads(parameters["runtime"]["string_value"]))

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse | None]:
        return [respond(request, partial(self._answer, request)) for request in requests]

    def _answer(self, request: pb_utils.InferenceRequest) -> dict[str, Any]:
        return {"output": self._run(tensor(request, "images"))}
